package ipoib

import (
	"time"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/internal/tun"
	"github.com/goipoib/goipoib/ring"
	"github.com/goipoib/goipoib/verbs"
)

// Sizes of the hand-off queues.
const (
	toChildBytes  = 4 << 20
	toParentBytes = 2 << 20
	outboxBytes   = 512 << 10
)

// rings wires a fabric's QPs to the TUN's queues.
type rings struct {
	fabric *fabric
	tun    *tun.Device

	all          []*ring.Ring // in the order of layout.seats
	outlets      []*outlet
	transmitters []*transmitter
	outbox       *ring.Handoff[destination] // from the control loop to the parent
	closers      []func()                   // of the hand-off queues
}

func (r *rings) start(device *tun.Device, busyPoll time.Duration) error {
	r.tun = device
	for _, s := range r.fabric.layout.seats() {
		loop, err := ring.New(&s.thread, busyPoll)
		if err != nil {
			return err
		}
		r.all = append(r.all, loop)
	}
	if err := r.wireReceiving(); err != nil {
		return err
	}
	if err := r.wireSending(); err != nil {
		return err
	}
	for _, loop := range r.all {
		loop.Start(r.fabric.fail)
	}
	return nil
}

func (r *rings) parent() *ring.Ring { return r.all[len(r.all)-1] }

func (r *rings) wireReceiving() error {
	f := r.fabric
	listen := func(n int, loop *ring.Ring, s *seat, qp verbs.QP) *receiver {
		rx := newReceiver(f, qp.Number(), &s.rx, newDelivery(f, r.tun.Writers[n], r.tun.USO, &s.rx))
		loop.Add(&ring.Receiver{Queue: qp.RecvQueue(), Handle: rx.receive})
		return rx
	}
	parent := listen(len(f.rss), r.parent(), f.layout.parent, f.parent)
	for n, qp := range f.rss {
		child := listen(n, r.all[n], f.layout.rss[n], qp)
		handoff, err := newHandoff(r, toChildBytes, r.all[n], child.take, drop.RxStopped)
		if err != nil {
			return err
		}
		r.all[n].Add(handoff)
		parent.children = append(parent.children, handoff)
	}
	return nil
}

func (r *rings) wireSending() (err error) {
	f := r.fabric
	parent := r.addOutlet(r.parent(), f.layout.parent, f.parent)
	if r.outbox, err = r.relay(outboxBytes, parent); err != nil {
		return err
	}
	if len(f.tss) == 0 {
		r.addTransmitter(parent)
	}
	for n, qp := range f.tss {
		child := r.addOutlet(r.all[len(f.rss)+n], f.layout.tss[n], qp)
		t := r.addTransmitter(child)
		if f.tssMode == softwareTSS {
			child.qpn, t.maskSize = qp.Number(), f.maskSize
			if t.toParent, err = r.relay(toParentBytes, parent); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rings) addOutlet(loop *ring.Ring, s *seat, qp verbs.QP) *outlet {
	f := r.fabric
	memory := f.memory.Bytes()[len(r.outlets)*ring.SendMemory:]
	o := &outlet{
		Sender: ring.NewSender(loop, qp.SendQueue(), memory, &s.tx),
		loop:   loop, seat: s, board: f.board, gid: f.port.GID, qpn: f.link.QPN(),
	}
	loop.Add(o.Sender)
	r.outlets = append(r.outlets, o)
	return o
}

func (r *rings) addTransmitter(o *outlet) *transmitter {
	t := newTransmitter(r.fabric, o, r.tun.Readers[len(r.transmitters)], r.tun.Writers[len(r.tun.Writers)-1].Share())
	o.Feed(t)
	r.transmitters = append(r.transmitters, t)
	return t
}

// relay returns a queue whose datagrams the parent sends.
func (r *rings) relay(size int, parent *outlet) (*ring.Handoff[destination], error) {
	handoff, err := newHandoff(r, size, parent.loop, parent.relay, drop.TxStopped)
	if err == nil {
		parent.Feed(handoff)
	}
	return handoff, err
}

func newHandoff[T any](r *rings, size int, to *ring.Ring, take func([]ring.Parcel[T]) int, left drop.Reason) (*ring.Handoff[T], error) {
	handoff, err := ring.NewHandoff(size, to, take)
	if err == nil {
		r.closers = append(r.closers, func() { r.fabric.board.drops.Add(left, handoff.Close()) })
	}
	return handoff, err
}

// poke tells the send rings that what they are holding may now have an answer.
func (r *rings) poke() {
	for _, t := range r.transmitters {
		t.poke()
	}
}

// fence returns a function that reports when every send posted so far is complete.
func (r *rings) fence() (passed func() bool) {
	var pending []func() bool
	for _, o := range r.outlets {
		pending = append(pending, o.Fence())
	}
	return func() bool {
		for len(pending) > 0 && pending[0]() {
			pending = pending[1:]
		}
		return len(pending) == 0
	}
}

// stop ends the rings, and counts what they still held.
func (r *rings) stop() {
	for _, loop := range r.all {
		loop.Stop()
	}
	for _, loop := range r.all {
		loop.Close()
	}
	for _, closeHandoff := range r.closers {
		closeHandoff()
	}
	for _, o := range r.outlets {
		o.drop(drop.TxStopped, o.Unsent())
	}
	for _, t := range r.transmitters {
		t.abandon()
	}
	for _, s := range r.fabric.layout.seats() {
		s.pulse = pulse{}
	}
}
