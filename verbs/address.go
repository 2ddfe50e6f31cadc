package verbs

import (
	"fmt"
	"net/netip"
)

// GID is the address of a port or of a multicast group. On RoCEv2 it is an IP address.
type GID [16]byte

// GIDOf returns the GID for an IP address, mapping IPv4 to ::ffff:a.b.c.d.
func GIDOf(addr netip.Addr) GID { return addr.As16() }

// Addr returns the GID as an IP address: IPv4 if it is IPv4-mapped.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

// IsMulticast reports whether the GID names a group.
func (g GID) IsMulticast() bool { return g.Addr().IsMulticast() }

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// QPN is a 24-bit queue pair number.
type QPN uint32

// MulticastQPN is the destination of every datagram that is sent to a group.
const MulticastQPN QPN = 0xFFFFFF

// IsUnicast reports whether an ordinary QP can have this number. QPs 0 and 1 belong to management.
func (q QPN) IsUnicast() bool { return q > 1 && q < MulticastQPN }

func (q QPN) String() string { return fmt.Sprintf("0x%06x", uint32(q)) }

// PKey is a partition key: 15 bits name the partition, and the top bit marks a full member.
type PKey uint16

const fullMember PKey = 0x8000

// Full returns the key of a full member of the same partition.
func (k PKey) Full() PKey { return k | fullMember }

// IsValid reports whether the key names a partition.
func (k PKey) IsValid() bool { return k&^fullMember != 0 }

// Admits reports whether the holders of two keys may talk: one partition, and at least one full member.
func (k PKey) Admits(other PKey) bool {
	return k.IsValid() && k.Full() == other.Full() && (k|other)&fullMember != 0
}

func (k PKey) String() string { return fmt.Sprintf("0x%04x", uint16(k)) }

// Route is what an address handle is made from.
type Route struct {
	GID          GID
	TrafficClass uint8
	HopLimit     uint8
	SL           uint8
	FlowLabel    uint32
	LID          uint16 // InfiniBand only: the destination's LID, or the group's MLID
	Rate         uint8  // InfiniBand only: the static rate code
}
