package ipoib

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goipoib/goipoib/internal/host"
	"github.com/goipoib/goipoib/internal/rtnl"
)

const (
	// tick is how often the loop looks for what no event reports.
	tick = 500 * time.Millisecond
	// turn is how many messages of one kind it handles before it looks at the others.
	turn = 64
)

// control is the loop that does everything but move packets.
func (i *Interface) control() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		var opened <-chan opening
		var faults <-chan error
		if f := i.fabric; f != nil {
			opened, faults = f.stations.opened, f.faults
		}
		select {
		case <-i.ctx.Done():
			return
		case h := <-i.board.heard:
			i.locked(func() {
				i.catchUp()
				drain(h, i.board.heard, i.neighbors.hear)
			})
		case r := <-i.board.queries:
			i.locked(func() { drain(r, i.board.queries, i.answer) })
		case h := <-i.board.wanted:
			i.locked(func() { drain(h, i.board.wanted, i.use) })
		case o := <-opened:
			i.locked(func() { drain(o, opened, i.fabric.stations.finish) })
		case <-i.linkChanged:
			i.locked(i.followLink)
		case <-i.board.groupsChanged:
			i.locked(i.followGroups)
		case <-i.underlayChanged:
			i.locked(i.followUnderlay)
		case err := <-faults:
			i.locked(func() { i.lose(err) })
		case a := <-i.connected:
			i.locked(func() { i.conclude(a) })
		case <-ticker.C:
			i.locked(i.tend)
		case <-i.timer.C:
			i.locked(func() {})
		}
	}
}

// drain handles a value, and a turn's worth of those behind it.
func drain[T any](first T, rest <-chan T, handle func(T)) {
	handle(first)
	for range turn {
		select {
		case value := <-rest:
			handle(value)
		default:
			return
		}
	}
}

// locked runs f as an event of the control loop, and then does whatever has come due. After the end it
// does nothing, and returns false.
func (i *Interface) locked(f func()) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.ctx.Err() != nil {
		return false
	}
	f()
	if next := i.neighbors.advance(); !next.IsZero() {
		i.timer.Reset(time.Until(next))
	}
	if f := i.fabric; f != nil && f.stations.news {
		f.stations.news = false
		f.rings.poke()
	}
	return true
}

// catchUp comes before judging a message by our addresses: one that has just moved away is no conflict.
func (i *Interface) catchUp() {
	select {
	case <-i.linkChanged:
		i.followLink()
	default:
	}
}

func (i *Interface) tend() {
	i.checkFabric()
	if i.local.stale {
		i.followLink()
	}
	i.followGroups()
	if f := i.fabric; f != nil {
		now := time.Now()
		f.groups.tend(now)
		f.stations.tend(now)
		f.stations.news = true // so that the rings expire what they hold
		if err := f.rings.checkProgress(); err != nil {
			i.lose(err)
		}
	}
}

// watchKernel turns netlink events into signals: the interface's, and the underlay's, which may be in
// another namespace.
func (i *Interface) watchKernel() (err error) {
	if i.underlay, err = rtnl.Subscribe(unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR); err != nil {
		return err
	}
	sameNamespace := i.cfg.Netns == ""
	i.helpers.Go(func() {
		i.endIf(i.underlay.Follow(func(e rtnl.Event) {
			if e.Type == unix.NLMSG_OVERRUN || !sameNamespace || !e.Concerns(i.tun.Index) {
				i.underlayChanged.raise()
			}
		}))
	})
	i.helpers.Go(func() {
		i.endIf(i.link.Follow(i.linkChanged.raise, func() { i.board.routesChanged.Store(int64(clock())) }))
	})
	return nil
}

func (i *Interface) endIf(err error) {
	if err != nil {
		i.end(err)
	}
}

// followLink catches up with the interface's state and addresses.
func (i *Interface) followLink() {
	fresh, err := i.local.refresh()
	if errors.Is(err, host.ErrGone) {
		i.end(err)
		return
	}
	if err != nil {
		i.log.Warn("cannot follow the interface's settings", "error", err)
	}
	i.neighbors.announce(fresh)
	i.followGroups()
}

// followGroups catches up with the host's multicast memberships.
func (i *Interface) followGroups() {
	changed, err := i.local.refreshGroups()
	if err != nil {
		i.log.Warn("cannot follow the host's multicast groups", "error", err)
	}
	if changed {
		joined := i.local.groups
		i.board.joined.Store(&joined)
		if i.fabric != nil {
			i.fabric.memberships.want(joined)
		}
	}
}

func (i *Interface) followUnderlay() {
	i.checkFabric()
	i.refreshAllowed()
}
