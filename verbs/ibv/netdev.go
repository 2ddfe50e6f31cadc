//go:build cgo

package ibv

import (
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/goipoib/goipoib/internal/rtnl"
	"github.com/goipoib/goipoib/verbs"
)

// netdev is a network interface in our namespace.
type netdev struct {
	*netlink.LinkAttrs
	addresses []rtnl.Address // in the kernel's order
}

// lookUpNetdev returns nil if there is no such interface.
func lookUpNetdev(ifindex int) *netdev {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return nil
	}
	addresses, err := rtnl.Addresses(&netlink.Handle{}, ifindex)
	if err != nil {
		return nil
	}
	return &netdev{link.Attrs(), slices.DeleteFunc(addresses, func(a rtnl.Address) bool { return a.Duplicate })}
}

// owns reports whether a GID was made from this interface. The index in a GID table does not prove
// it, as it may come from another network namespace.
func (n *netdev) owns(gid verbs.GID) bool {
	if mac := n.HardwareAddr; len(mac) == 6 &&
		gid == (verbs.GID{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}) {
		return true
	}
	return slices.ContainsFunc(n.addresses, func(a rtnl.Address) bool { return a.Prefix.Addr() == gid.Addr() })
}

// checkRunning returns an error unless the interface can carry traffic.
func checkRunning(link *netlink.LinkAttrs) error {
	switch {
	case link.Flags&net.FlagUp == 0:
		return fmt.Errorf("%[1]s is down; run `ip link set %[1]s up`", link.Name)
	case link.RawFlags&unix.IFF_LOWER_UP == 0:
		return fmt.Errorf("%s has no carrier; check its cable and its peer", link.Name)
	}
	return nil
}
