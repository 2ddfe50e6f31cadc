//go:build cgo

package ibv

import (
	"encoding/binary"
	"net/netip"

	"github.com/goipoib/goipoib/verbs"
)

const (
	grhSize        = 40
	ipv4HeaderSize = 20
	plainIPv4      = 0x45 // version 4, no options
)

// parseGRH reads the area in front of a received payload. It holds a GRH, which is laid out as an
// IPv6 header is, or on RoCE it may end with an IPv4 header, after bytes left by earlier datagrams.
func parseGRH(area *[grhSize]byte, infiniBand bool) (source, destination verbs.GID) {
	ipv4 := (*[ipv4HeaderSize]byte)(area[grhSize-ipv4HeaderSize:])
	if infiniBand || ipv4[0] != plainIPv4 || area[0]>>4 == 6 && !checksumHolds(ipv4) {
		return verbs.GID(area[8:24]), verbs.GID(area[24:])
	}
	return verbs.GIDOf(netip.AddrFrom4([4]byte(ipv4[12:]))), verbs.GIDOf(netip.AddrFrom4([4]byte(ipv4[16:])))
}

func checksumHolds(header *[ipv4HeaderSize]byte) bool {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(header[i:]))
	}
	return sum%0xffff == 0
}
