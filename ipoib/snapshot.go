package ipoib

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/ring"
	"github.com/goipoib/goipoib/verbs"
)

// Snapshot returns the interface's state and counters.
func (i *Interface) Snapshot() Snapshot {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.refreshKernelCounts()
	last, n := &i.recovery.last, i.neighbors
	s := Snapshot{
		Name: i.cfg.Name, Netns: i.cfg.Netns, Provider: i.connector.chosen(),
		Port: last.port, QPN: last.link.QPN(), QKey: last.broadcast.qkey, MTU: i.local.state.MTU, FabricMTU: last.mtu,
		Carrier: i.fabric != nil, Up: i.local.state.Up, TSSMode: cmp.Or(last.tssMode, noTSS), MaskSize: last.maskSize,
		Offloads: map[verbs.Offload]bool{}, Fallbacks: map[verbs.Offload]uint64{},
		Rings: i.reportRings(), Drops: i.reportDrops(), Neighbors: n.table.Census(),
		Recoveries: i.recovery.count, AddressConflicts: n.conflicts, Resolutions: n.resolutions,
	}
	s.Port.Device = cmp.Or(s.Port.Device, i.cfg.Device)
	s.Resolutions.Buckets = maps.Clone(s.Resolutions.Buckets)
	s.Unanswered = n.asked && !slices.ContainsFunc(s.Rings, func(r Ring) bool { return r.Direction == "rx" && r.Packets > 0 })
	for _, a := range i.local.addresses {
		s.Addresses = append(s.Addresses, a.Prefix)
	}
	for offload, count := range i.board.fallbacks {
		s.Offloads[offload], s.Fallbacks[offload] = false, count.Load()
	}
	if i.fabric != nil {
		i.reportFabric(&s)
	} else {
		s.WhyNot = cmp.Or(i.recovery.whyNot, errClosed).Error()
	}
	return s
}

// refreshKernelCounts brings in the drops at our sockets and TUN queues. Faults are left to the control loop.
func (i *Interface) refreshKernelCounts() {
	if i.ctx.Err() != nil {
		return
	}
	if i.fabric != nil {
		if err := i.fabric.device.Check(); err != nil {
			i.fabric.fail(err)
		}
	}
	if state, err := i.link.State(); err == nil {
		i.local.state.Dropped = state.Dropped
	}
}

func (i *Interface) reportFabric(s *Snapshot) {
	f := i.fabric
	for _, offload := range f.device.Caps().Offloads {
		s.Offloads[offload] = true
	}
	s.Offloads[offloadTSO] = i.tun.TSO && i.cfg.enabled(offloadTSO)
	s.Offloads[offloadGRO] = i.board.coalesce.Load()
	s.Offloads[offloadSteering] = f.steer
	s.Offloads[offloadHardwareTSS] = f.tssMode == hardwareTSS
	switch {
	case f.provider == providerSoft:
		s.CQMode = "socket"
	case s.Offloads[verbs.ExtendedCQ]:
		s.CQMode = "extended"
	default:
		s.CQMode = "classic"
	}
	s.Groups, s.AddressHandles = f.memberships.report(), f.stations.handles()
	for _, t := range f.rings.transmitters {
		s.CachedRoutes += int(t.routes.size.Load())
	}
	for n, qp := range append(f.qps(), f.parent) {
		s.Rings[n].QPN = qp.Number()
	}
}

func (i *Interface) reportRings() (rings []Ring) {
	add := func(s *seat, direction string, c *ring.Counters, ownsThread bool) {
		r := Ring{
			Direction: direction, Name: s.label, CPU: s.thread.CPU,
			Packets: c.Packets.Load(), Bytes: c.Bytes.Load(), Handoffs: c.Handoffs.Load(), Batches: c.Batches.Load(),
		}
		if ownsThread {
			r.Wakeups, r.CPUTime, r.Stalled = s.thread.Wakeups(), s.thread.CPUTime(), s.pulse.loop.stalled()
		}
		rings = append(rings, r)
	}
	for _, s := range i.layout.rss {
		add(s, "rx", &s.rx, true)
	}
	for _, s := range i.layout.tss {
		add(s, "tx", &s.tx, true)
	}
	parent := i.layout.parent
	add(parent, "rx", &parent.rx, true)
	add(parent, "tx", &parent.tx, false)
	return rings
}

func (i *Interface) reportDrops() (drops []Drop) {
	seats := i.layout.seats()
	for reason := range drop.Reasons() {
		packets := i.board.drops.Load(reason)
		for _, s := range seats {
			packets += s.rx.Drops.Load(reason) + s.tx.Drops.Load(reason)
		}
		if reason == drop.TxTUNFull {
			packets += i.local.state.Dropped
		}
		drops = append(drops, Drop{Direction: reason.Direction(), Reason: reason.String(), Packets: packets})
	}
	return drops
}

func newResolutionHistogram() Histogram {
	h := Histogram{Buckets: map[float64]uint64{}}
	for _, bound := range []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1, 3} {
		h.Buckets[bound] = 0
	}
	return h
}

func (h *Histogram) observe(d time.Duration) {
	h.Count++
	h.Sum += d.Seconds()
	for bound := range h.Buckets {
		if d.Seconds() <= bound {
			h.Buckets[bound]++
		}
	}
}
