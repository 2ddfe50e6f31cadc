package ipoib

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/goipoib/goipoib/arp"
	"github.com/goipoib/goipoib/internal/rtnl"
	"github.com/goipoib/goipoib/verbs"
)

// allowList says which underlay addresses may send to us, and be sent to. It never changes.
type allowList struct {
	all     bool // InfiniBand cannot be reached from outside, and has partitions instead
	subnets []netip.Prefix
	hosts   map[verbs.GID]bool
}

func (a *allowList) contains(gid verbs.GID) bool {
	if a.all {
		return true
	}
	address := gid.Addr()
	for _, subnet := range a.subnets {
		if subnet.Contains(address) {
			return true
		}
	}
	return a.hosts[gid]
}

// refreshAllowed publishes the list anew, and forgets the neighbours that are no longer on it.
func (i *Interface) refreshAllowed() {
	f := i.fabric
	if f == nil {
		return
	}
	list := &allowList{all: f.port.InfiniBand, subnets: i.cfg.Allow, hosts: map[verbs.GID]bool{f.port.GID: true}}
	for _, peer := range i.cfg.Peers {
		list.hosts[verbs.GIDOf(peer)] = true
	}
	if !list.all && len(list.subnets) == 0 {
		addresses, err := rtnl.Addresses(&netlink.Handle{}, f.port.Ifindex)
		if err != nil {
			f.fail(err)
			return
		}
		for _, a := range addresses {
			list.subnets = append(list.subnets, a.Subnet)
		}
		list.subnets = slices.Compact(list.subnets)
	}
	i.board.allowed.Store(list)
	i.neighbors.table.Flush(func(n *arp.Neighbor) bool { return n.Known() && !list.contains(n.Link.GID()) })
}
