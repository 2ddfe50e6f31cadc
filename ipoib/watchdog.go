package ipoib

import (
	"fmt"
	"time"
)

// A ring is stalled after this long without progress. It is counted in ticks, so that a process that was
// stopped as a whole does not blame its rings.
const stallTicks = int(5 * time.Second / tick)

// pulse is what the watchdog last saw of a ring.
type pulse struct {
	loop, queue standstill
}

// standstill counts the looks at which there was work, and a measure of progress had not moved.
type standstill struct {
	mark  uint64
	ticks int
}

func (s *standstill) look(mark uint64, busy bool) {
	if s.ticks++; !busy || mark != s.mark {
		s.mark, s.ticks = mark, 0
	}
}

func (s *standstill) stalled() bool { return s.ticks >= stallTicks }

// checkProgress fails if a send queue has stopped completing, which a rebuild cures. A thread that is stuck
// cannot be stopped, so that is only reported, in the Snapshot, for a supervisor to act on.
func (r *rings) checkProgress() error {
	for n, s := range r.fabric.layout.seats() {
		s.pulse.loop.look(r.all[n].Pulse())
	}
	for _, o := range r.outlets {
		p := &o.seat.pulse
		completed, busy := o.Pulse()
		if p.queue.look(completed, busy && p.loop.ticks == 0); p.queue.stalled() {
			return fmt.Errorf("the sends of ring %s have stopped completing", o.seat.thread.Name)
		}
	}
	return nil
}
