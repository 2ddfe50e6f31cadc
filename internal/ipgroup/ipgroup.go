// Package ipgroup keeps a network interface in IP multicast groups, on behalf of a RoCE port.
package ipgroup

import (
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Set holds counted memberships on spare sockets, because one socket can hold only a few (20 on IPv4).
// It is not safe for concurrent use.
type Set struct {
	ifindex int
	holders []*holder
	groups  map[netip.Addr]*membership
}

type holder struct {
	fd   int
	ipv4 bool
	full bool
}

type membership struct {
	holder *holder
	joins  int
}

// New returns an empty set for an interface.
func New(ifindex int) *Set {
	return &Set{ifindex: ifindex, groups: map[netip.Addr]*membership{}}
}

// Join adds one claim on a group.
func (s *Set) Join(group netip.Addr) error {
	if s.groups[group] == nil {
		h, err := s.hold(group)
		if err != nil {
			return fmt.Errorf("join IP group %v: %w", group, err)
		}
		s.groups[group] = &membership{holder: h}
	}
	s.groups[group].joins++
	return nil
}

func (s *Set) hold(group netip.Addr) (*holder, error) {
	for _, h := range s.holders {
		if h.full || h.ipv4 != group.Is4() {
			continue
		}
		err := s.set(h, group, unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP)
		if h.full = errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENOMEM); !h.full {
			return h, err
		}
	}
	family := unix.AF_INET6
	if group.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	h := &holder{fd: fd, ipv4: group.Is4()}
	if err := s.set(h, group, unix.IP_ADD_MEMBERSHIP, unix.IPV6_JOIN_GROUP); err != nil {
		unix.Close(fd)
		return nil, err
	}
	s.holders = append(s.holders, h)
	return h, nil
}

// Leave gives up one claim, and the group with the last.
func (s *Set) Leave(group netip.Addr) error {
	m := s.groups[group]
	if m == nil {
		return fmt.Errorf("leave IP group %v: not a member", group)
	}
	if m.joins--; m.joins > 0 {
		return nil
	}
	delete(s.groups, group)
	m.holder.full = false
	if err := s.set(m.holder, group, unix.IP_DROP_MEMBERSHIP, unix.IPV6_LEAVE_GROUP); err != nil {
		return fmt.Errorf("leave IP group %v: %w", group, err)
	}
	return nil
}

func (s *Set) set(h *holder, group netip.Addr, option4, option6 int) error {
	if h.ipv4 {
		return unix.SetsockoptIPMreqn(h.fd, unix.IPPROTO_IP, option4, &unix.IPMreqn{Multiaddr: group.As4(), Ifindex: int32(s.ifindex)})
	}
	return unix.SetsockoptIPv6Mreq(h.fd, unix.IPPROTO_IPV6, option6, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(s.ifindex)})
}

// Close leaves every group.
func (s *Set) Close() {
	for _, h := range s.holders {
		unix.Close(h.fd)
	}
	s.holders = nil
	clear(s.groups)
}
