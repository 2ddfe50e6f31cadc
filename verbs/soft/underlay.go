package soft

import (
	"errors"
	"fmt"
	"math/bits"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/goipoib/goipoib/internal/rtnl"
	"github.com/goipoib/goipoib/verbs"
)

const (
	minPayload = 256
	// ibOverhead is what Linux allows for headers when it gives a RoCE port its MTU.
	ibOverhead = 96
)

// describe reads the port that opts means from the kernel.
func describe(opts *verbs.Options) (verbs.Port, error) {
	link, err := findLink(opts.Device)
	if err != nil {
		return verbs.Port{}, err
	}
	switch {
	case link.RawFlags&unix.IFF_UP == 0:
		return verbs.Port{}, fmt.Errorf("%w: %s is down; run `ip link set %[2]s up`", verbs.ErrNotReady, link.Name)
	case link.RawFlags&unix.IFF_LOWER_UP == 0:
		return verbs.Port{}, fmt.Errorf("%w: %s has no carrier; check its cable or its peer", verbs.ErrNotReady, link.Name)
	}
	address, err := chooseAddress(link, opts.GID.Unmap().WithZone(""))
	if err != nil {
		return verbs.Port{}, err
	}
	port := verbs.Port{
		Device: link.Name, Number: 1, GID: verbs.GIDOf(address), PKey: opts.PKey,
		MTU: payloadFor(link.MTU, address.Is4()), Ifindex: link.Index,
	}
	if port.PKey == 0 {
		port.PKey = 0xFFFF
	}
	if link.MTU < minPayload+ibOverhead {
		return verbs.Port{}, fmt.Errorf("%w: %s has MTU %d, and RoCE needs at least %d; raise it with `ip link`",
			verbs.ErrNotReady, link.Name, link.MTU, minPayload+ibOverhead)
	}
	port.IBMTU = min(maxPayload, 1<<(bits.Len(uint(link.MTU-ibOverhead))-1))
	return port, nil
}

// payloadFor returns the largest UD payload whose padded datagram fits an IP MTU.
func payloadFor(mtu int, ipv4 bool) int {
	ip := ipv6Len
	if ipv4 {
		ip = ipv4Len
	}
	return min(maxPayload, (mtu-ip-udpLen-datagramLen(0))&^3)
}

func findLink(name string) (*netlink.LinkAttrs, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		return link.Attrs(), nil
	}
	if !errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, fmt.Errorf("look up interface %q: %w", name, err)
	}
	links, _ := net.Interfaces() // only to be helpful
	var names []string
	for _, l := range links {
		names = append(names, l.Name)
	}
	return nil, fmt.Errorf("no network interface is named %q; this host has %s", name, strings.Join(names, ", "))
}

func chooseAddress(link *netlink.LinkAttrs, wanted netip.Addr) (netip.Addr, error) {
	addresses, err := rtnl.Addresses(&netlink.Handle{}, link.Index)
	if err != nil {
		return netip.Addr{}, err
	}
	var usable []netip.Addr
	for _, a := range addresses {
		address := a.Prefix.Addr()
		if a.Tentative {
			continue
		}
		if address == wanted || !wanted.IsValid() && (address.Is4() || !address.IsLinkLocalUnicast()) {
			return address, nil
		}
		usable = append(usable, address)
	}
	if wanted.IsValid() {
		return wanted, fmt.Errorf("%w: %s does not have the address %v, only %v; add it, or change --gid",
			verbs.ErrNotReady, link.Name, wanted, usable)
	}
	return wanted, fmt.Errorf("%w: %s has no address; add one with `ip address add`, or name a link-local one with --gid",
		verbs.ErrNotReady, link.Name)
}
