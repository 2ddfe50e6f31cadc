package ring

import "github.com/goipoib/goipoib/verbs"

// Receiver is the Source of a receive queue.
type Receiver struct {
	Queue verbs.RecvQueue
	// Handle may change the datagrams, and must not keep them.
	Handle func([]verbs.Datagram)
}

// Poll handles one batch.
func (r *Receiver) Poll() (Progress, error) {
	batch, more, err := r.Queue.Poll()
	if err != nil {
		return Idle, err
	}
	progress := Idle
	if len(batch) > 0 {
		r.Handle(batch)
		progress, err = Drained, r.Queue.Release()
	}
	if more {
		progress = More
	}
	return progress, err
}

// Arm asks for an event at the next completion.
func (r *Receiver) Arm(waits *Waits) (missed bool, err error) { return arm(r.Queue, waits) }

func arm(cq verbs.CQ, waits *Waits) (missed bool, err error) {
	waits.Add(cq.Descriptors()...)
	return cq.Arm()
}
