package ipoib

import (
	"bytes"
	"sync/atomic"
	"time"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/ring"
)

const (
	// A waiting packet costs its size plus packetCost, which bounds the number of small ones.
	packetCost     = 1024
	maxRouteCost   = 512 << 10
	maxWaitingCost = 4 << 20 // in each send ring
	// maxWait is a backstop: resolution fails sooner.
	maxWait = 8 * time.Second

	sweepInterval = 10 * time.Second
)

// waitingRoom holds one ring's packets, in order, while their routes and neighbours are found.
type waitingRoom struct {
	packets []waiter
	cost    int
	reviews uint64

	poked    atomic.Bool  // there may be an answer
	occupied atomic.Bool  // so a poke is worth a wake-up
	sweepDue atomic.Int64 // by clock, when it is worth one anyway
}

type waiter struct {
	route    *route
	frame    []byte
	segments int
	since    time.Duration
}

func (w *waiter) cost() int { return len(w.frame) + packetCost }

// hold keeps a copy of the packet in hand. The oldest make way, since they are the likeliest to be for dead hosts.
func (t *transmitter) hold(frame []byte, r *route) {
	room := &t.waiting
	w := waiter{route: r, frame: frame, segments: t.segmenter.Count(), since: t.now}
	if r.waiting+w.cost() > maxRouteCost {
		t.drop(drop.TxWaitingFull, w.segments)
		return
	}
	for room.cost+w.cost() > maxWaitingCost {
		t.drop(drop.TxWaitingFull, room.packets[0].segments)
		room.discharge(&room.packets[0])
		room.packets[0], room.packets = waiter{}, room.packets[1:]
	}
	w.frame = bytes.Clone(frame)
	r.waiting += w.cost()
	room.cost += w.cost()
	room.packets = append(room.packets, w)
	room.occupied.Store(true)
}

func (room *waitingRoom) discharge(w *waiter) {
	w.route.waiting -= w.cost()
	room.cost -= w.cost()
}

// poke is the control loop's way to have the packets reviewed.
func (t *transmitter) poke() {
	room := &t.waiting
	room.poked.Store(true)
	if room.occupied.Load() || t.routes.size.Load() > 0 && clock() > time.Duration(room.sweepDue.Load()) {
		t.loop.Wake()
	}
}

// review sends or drops each packet that has its answer.
func (t *transmitter) review() ring.Progress {
	room := &t.waiting
	room.poked.Store(false)
	if t.now > time.Duration(room.sweepDue.Load()) {
		room.sweepDue.Store(int64(t.now + sweepInterval))
		t.routes.sweep(t.now)
	}
	if len(room.packets) == 0 {
		return ring.Idle
	}
	room.reviews++
	kept := room.packets[:0]
	for _, w := range room.packets {
		if t.settle(&w) {
			room.discharge(&w)
		} else {
			w.route.heldIn = room.reviews
			kept = append(kept, w)
		}
	}
	clear(room.packets[len(kept):])
	room.packets = kept
	room.occupied.Store(len(kept) > 0)
	return ring.Drained
}

// settle reports whether it has disposed of a packet.
func (t *transmitter) settle(w *waiter) bool {
	switch h := w.route.hop.Load(); {
	case h != nil && h.refuses:
		t.drop(h.refusal, w.segments)
		return true
	case h != nil && time.Duration(h.failed.Load()) >= w.since:
		t.load(w.frame)
		t.unreachable(h.address)
		return true
	case t.now-w.since > maxWait:
		t.drop(drop.TxUnresolved, w.segments)
		return true
	case w.route.heldIn == t.waiting.reviews: // an answer that came just now must not let it overtake
		return false
	}
	path := t.pathOf(w.route)
	if path == nil {
		return false
	}
	if !t.Ready() {
		t.waiting.poked.Store(true)
		return false
	}
	frame := t.Claim(len(w.frame))
	copy(frame, w.frame)
	t.load(frame)
	t.transmit(frame, path)
	return true
}

// abandon counts what a stopped ring was holding.
func (t *transmitter) abandon() {
	for _, w := range t.waiting.packets {
		t.drop(drop.TxStopped, w.segments)
	}
}
