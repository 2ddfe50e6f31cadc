package ipoib

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/goipoib/goipoib/arp"
	"github.com/goipoib/goipoib/internal/rtnl"
)

// Neighbors lists the neighbour table, in order of address.
func (i *Interface) Neighbors() []Neighbor {
	i.mu.Lock()
	defer i.mu.Unlock()
	var list []Neighbor
	for entry := range i.neighbors.table.All() {
		list = append(list, i.describe(entry))
	}
	slices.SortFunc(list, func(a, b Neighbor) int { return a.Address.Compare(b.Address) })
	return list
}

func (i *Interface) describe(entry *arp.Neighbor) Neighbor {
	n := Neighbor{Address: entry.Address, State: entry.State.String()}
	if !entry.Heard.IsZero() {
		n.Age = time.Since(entry.Heard)
	}
	if !entry.Known() {
		return n
	}
	plan := i.recovery.last.planFor(entry, i.cfg.enabled(offloadSteering))
	n.GID, n.QPN, n.Flags, n.MTU, n.Steered = entry.Link.GID(), entry.Link.QPN(), entry.Link.Flags(), plan.mtu, plan.rings > 0
	if h := i.neighbors.hop(entry); h != nil {
		if path := h.path.Load(); path != nil {
			n.MTU = path.mtu
		}
	}
	return n
}

// FlushNeighbors empties the neighbour table. Those in use are resolved again at once.
func (i *Interface) FlushNeighbors() {
	i.locked(func() { i.neighbors.table.Flush(func(*arp.Neighbor) bool { return true }) })
}

// Resolve returns the next hop towards an address, asking the fabric if need be.
func (i *Interface) Resolve(ctx context.Context, ip netip.Addr) (result Resolution, err error) {
	ip = ip.Unmap().WithZone("")
	if !isUnicast(ip) {
		return result, fmt.Errorf("%v is not the address of one host", ip)
	}
	for start := time.Now(); ; {
		var changed <-chan struct{}
		if !i.locked(func() { result, changed, err = i.resolve(ip, start) }) {
			return result, errClosed
		}
		if changed == nil {
			return result, err
		}
		select {
		case <-changed:
		case <-i.ctx.Done():
		case <-ctx.Done():
			return result, fmt.Errorf("resolve %v: %w", ip, ctx.Err())
		}
	}
}

// resolve returns an outcome, or a channel to wait on before asking again.
func (i *Interface) resolve(ip netip.Addr, start time.Time) (_ Resolution, changed <-chan struct{}, _ error) {
	f, n := i.fabric, i.neighbors
	if f == nil {
		return Resolution{}, nil, fmt.Errorf("%s has no carrier: %w", i.cfg.Name, i.recovery.whyNot)
	}
	result := Resolution{Port: f.port, QKey: f.broadcast.qkey}
	if i.local.usable[ip] {
		result.NextHop = Neighbor{
			Address: ip, GID: f.port.GID, QPN: f.link.QPN(), Flags: f.link.Flags(), State: "local", MTU: min(f.mtu, i.local.state.MTU),
		}
		return result, nil, nil
	}
	route, ok := i.link.Route(netip.Addr{}, ip)
	onSubnet := slices.ContainsFunc(i.local.sources, func(a rtnl.Address) bool { return a.Subnet.Contains(ip) })
	if !ok || route.Broadcast || route.Forced && route.NextHop == ip && !onSubnet {
		return Resolution{}, nil, fmt.Errorf("no route leads to host %v through %s; see `ip route get %[1]v`", ip, i.cfg.Name)
	}
	if entry := n.table.Find(route.NextHop); entry != nil && entry.State == arp.Failed && entry.Settled.After(start) {
		return Resolution{}, nil, fmt.Errorf("%v does not answer; check that it is up, with the same P_Key and Q_Key", route.NextHop)
	}
	switch entry := n.table.Use(route.NextHop, time.Now()); {
	case entry == nil:
		return Resolution{}, nil, fmt.Errorf("all %d neighbours are in use; try again later", maxNeighbors)
	case entry.State == arp.Reachable:
		result.NextHop = i.describe(entry)
		return result, nil, nil
	}
	if n.watchers == nil {
		n.watchers = make(chan struct{})
	}
	return Resolution{}, n.watchers, nil
}
