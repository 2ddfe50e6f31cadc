//go:build cgo

package ibv

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/goipoib/goipoib/verbs"
)

// netdev is a network interface in our namespace.
type netdev struct {
	*netlink.LinkAttrs
	addresses []address // in the kernel's order
}

type address struct {
	netip.Addr
	tentative bool // duplicate detection has not finished
}

// lookUpNetdev returns nil if there is no such interface.
func lookUpNetdev(ifindex int) *netdev {
	link, err := netlink.LinkByIndex(ifindex)
	if err != nil {
		return nil
	}
	list, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	for errors.Is(err, netlink.ErrDumpInterrupted) {
		list, err = netlink.AddrList(link, netlink.FAMILY_ALL)
	}
	if err != nil {
		return nil
	}
	dev := &netdev{LinkAttrs: link.Attrs()}
	for _, entry := range list {
		if addr, ok := netip.AddrFromSlice(entry.IP); ok && entry.Flags&unix.IFA_F_DADFAILED == 0 {
			dev.addresses = append(dev.addresses, address{addr.Unmap(), entry.Flags&unix.IFA_F_TENTATIVE != 0})
		}
	}
	return dev
}

// owns reports whether a GID was made from this interface. The index in a GID table does not prove
// it, as it may come from another network namespace.
func (n *netdev) owns(gid verbs.GID) bool {
	if mac := n.HardwareAddr; len(mac) == 6 &&
		gid == (verbs.GID{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}) {
		return true
	}
	return slices.ContainsFunc(n.addresses, func(a address) bool { return a.Addr == gid.Addr() })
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
