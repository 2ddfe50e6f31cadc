package ipoib

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

const tapFrames = 4096

// tap is one capture's queue.
type tap struct {
	frames chan Frame
	missed atomic.Uint64
}

// record gives every tap that has room a copy of a datagram. It runs on a ring.
func record(taps []*tap, frame Frame, head, body []byte) {
	frame.Time = time.Now()
	for _, t := range taps {
		if len(t.frames) < tapFrames {
			frame.Data = slices.Concat(head, body)
			if offer(t.frames, frame) {
				continue
			}
		}
		t.missed.Add(1)
	}
}

// Capture passes every datagram that crosses the fabric to handle, until that fails, or ctx or the interface
// ends. Traffic never waits for it: missed counts the datagrams that it was too slow for.
func (i *Interface) Capture(ctx context.Context, handle func(Frame) error) (missed uint64, err error) {
	t := &tap{frames: make(chan Frame, tapFrames)}
	i.editTaps(func(taps []*tap) []*tap { return append(taps, t) })
	defer i.editTaps(func(taps []*tap) []*tap { return slices.DeleteFunc(taps, func(other *tap) bool { return other == t }) })
	for err == nil {
		select {
		case frame := <-t.frames:
			err = handle(frame)
		case <-ctx.Done():
			return t.missed.Load(), nil
		case <-i.ctx.Done():
			err = context.Cause(i.ctx)
		}
	}
	return t.missed.Load(), err
}

func (i *Interface) editTaps(edit func([]*tap) []*tap) {
	i.mu.Lock()
	defer i.mu.Unlock()
	var taps []*tap
	if old := i.board.taps.Load(); old != nil {
		taps = slices.Clone(*old)
	}
	if taps = edit(taps); len(taps) > 0 {
		i.board.taps.Store(&taps)
	} else {
		i.board.taps.Store(nil)
	}
}
