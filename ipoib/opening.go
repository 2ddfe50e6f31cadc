package ipoib

import (
	"time"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/verbs"
)

// opening is the outcome of the slow part of opening a station.
type opening struct {
	station    *station
	route      verbs.Route
	handle     verbs.AH // nil if the old one is still right
	limit, mtu int
	err        error
}

// renew opens a station, or opens it again because the port behind it may have moved. Any old handle stays
// in use meanwhile.
func (s *stations) renew(st *station) {
	st.doubted = true
	if st.opening || s.opening == maxOpening || time.Since(st.opened) < renewalInterval {
		return
	}
	st.opening, st.opened = true, time.Now()
	s.opening++
	f, old := s.fabric, st.route
	f.tasks.Go(func() {
		if s.blocking.Acquire(f.ctx, 1) != nil {
			return
		}
		o := f.open(st, old)
		s.blocking.Release(1)
		select {
		case s.opened <- o:
		case <-f.ctx.Done():
			if o.handle != nil {
				_ = o.handle.Close() // the device is about to be closed
			}
		}
	})
}

// open runs away from the control loop.
func (f *fabric) open(st *station, old verbs.Route) opening {
	o := opening{station: st}
	switch group := f.broadcast; {
	case !st.gid.IsMulticast():
		o.route, o.limit, o.err = f.directory.path(f.ctx, st.gid)
	case st.gid != group.route.GID:
		group, o.err = f.directory.join(f.ctx, st.gid, true)
		fallthrough
	default:
		if o.route, o.limit = group.route, group.mtu; o.route == old {
			return o
		}
	}
	// Even for the same route, a port needs a new handle: on RoCE that holds its Ethernet address.
	if o.err == nil {
		o.handle, o.err = f.device.CreateAH(o.route)
	}
	if o.err != nil {
		return opening{station: st, err: o.err}
	}
	o.mtu = o.handle.MTU()
	return o
}

// finish gives what waits for a station its answer.
func (s *stations) finish(o opening) {
	st, letters := o.station, o.station.letters
	s.opening--
	s.letters -= len(letters)
	st.opening, st.doubted, st.letters = false, o.err != nil, nil
	if o.err != nil {
		s.fabric.log.Warn("no path on the fabric", "gid", st.gid, "error", o.err)
	}
	if o.handle != nil {
		s.replaceHandle(st, o.handle)
		st.route, st.limit = o.route, o.limit
		s.setMTU(st, o.mtu)
	}
	if st.mtu > 0 {
		for _, l := range letters {
			s.send(st, l)
		}
		return
	}
	s.drop(drop.TxUnresolved, len(letters))
	for h := range st.hops {
		s.unbind(h)
		h.fail()
	}
	delete(s.all, st.gid)
}

// doubt renews the station of a GID, if it has one.
func (s *stations) doubt(gid verbs.GID) {
	if st := s.all[gid]; st != nil {
		s.renew(st)
	}
}

// confirm notes the LID from which a port has just sent.
func (s *stations) confirm(gid verbs.GID, lid uint16) {
	if st := s.all[gid]; st != nil && st.mtu > 0 && s.fabric.port.InfiniBand && st.route.LID != lid {
		s.renew(st)
	}
}
