package rtnl

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// Address is one address of a link.
type Address struct {
	Prefix    netip.Prefix // the address, with its subnet's length
	Subnet    netip.Prefix // what it puts on the link: its own subnet, or its peer's
	Tentative bool         // duplicate detection has not passed
	Duplicate bool         // duplicate detection has failed
	Invented  bool         // by the kernel, for a link without an address to derive it from
}

// Addresses lists a link's unicast addresses, IPv4 first.
func Addresses(handle *netlink.Handle, ifindex int) ([]Address, error) {
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: ifindex}}
	list, err := handle.AddrList(link, netlink.FAMILY_ALL)
	// A dump that a change interrupts may lack entries. Changes come in bursts, so it soon succeeds.
	for try := 0; errors.Is(err, netlink.ErrDumpInterrupted) && try < 3; try++ {
		list, err = handle.AddrList(link, netlink.FAMILY_ALL)
	}
	if err != nil {
		return nil, fmt.Errorf("list the addresses of interface %d: %w", ifindex, err)
	}
	addresses := make([]Address, 0, len(list))
	for _, a := range list {
		if a.IP.IsMulticast() { // `ip address add … autojoin`
			continue
		}
		subnet := a.IPNet
		if a.Peer != nil {
			subnet = a.Peer
		}
		own, _ := netip.AddrFromSlice(a.IP)
		other, _ := netip.AddrFromSlice(subnet.IP)
		bits, _ := subnet.Mask.Size()
		addresses = append(addresses, Address{
			Prefix:    netip.PrefixFrom(own.Unmap(), bits),
			Subnet:    netip.PrefixFrom(other.Unmap(), bits).Masked(),
			Tentative: a.Flags&unix.IFA_F_TENTATIVE != 0,
			Duplicate: a.Flags&unix.IFA_F_DADFAILED != 0,
			Invented:  a.Flags&unix.IFA_F_STABLE_PRIVACY != 0,
		})
	}
	return addresses, nil
}
