//go:build cgo

package ibv

import (
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/goipoib/goipoib/verbs"
)

func gid(text string) verbs.GID { return verbs.GIDOf(netip.MustParseAddr(text)) }

const (
	cleared    = "0000000000000000000000000000000000000000"
	ipv4Header = "450000500000400040118ade" + "c0000201" + "efc0fdfc"
	ipv6Start  = "6000000000341140" + "20010db80001000000000000"
	ipv6Group  = "ff12401bffff000000000000ffffffff"
)

var grhCases = []struct {
	name, area          string
	infiniBand          bool
	source, destination string
}{
	{"IPv4", cleared + ipv4Header, false, "192.0.2.1", "239.192.253.252"},
	{"IPv4 looped back unsummed", cleared + "450000500000400040110000c0000201c0000201", false, "192.0.2.1", "192.0.2.1"},
	{"IPv4 over the remains of IPv6", ipv6Start + ipv4Header, false, "192.0.2.1", "239.192.253.252"},
	{"IPv6", ipv6Start + "00000002" + ipv6Group, false, "2001:db8:1::2", "ff12:401b:ffff::ffff:ffff"},
	{"IPv6 that resembles IPv4", ipv6Start + "45000002" + ipv6Group, false, "2001:db8:1::4500:2", "ff12:401b:ffff::ffff:ffff"},
	{"InfiniBand is never IPv4", ipv6Start + ipv4Header, true, "2001:db8:1::4500:50", "0:4000:4011:8ade:c000:201:efc0:fdfc"},
}

func TestParseGRH(t *testing.T) {
	for _, c := range grhCases {
		area, _ := hex.DecodeString(c.area)
		source, destination := parseGRH((*[grhSize]byte)(area), c.infiniBand)
		if source != gid(c.source) || destination != gid(c.destination) {
			t.Errorf("%s: from %v to %v", c.name, source, destination)
		}
	}
}

// Whatever the bytes, both addresses come from one header, and what earlier datagrams left in front of
// a sound IPv4 header does not matter.
func FuzzParseGRH(f *testing.F) {
	for _, c := range grhCases {
		area, _ := hex.DecodeString(c.area)
		f.Add(area, c.infiniBand)
	}
	f.Fuzz(func(t *testing.T, input []byte, infiniBand bool) {
		var area [grhSize]byte
		copy(area[:], input)
		parse := func() [2]verbs.GID {
			source, destination := parseGRH(&area, infiniBand)
			return [2]verbs.GID{source, destination}
		}
		asIPv6 := [2]verbs.GID{verbs.GID(area[8:]), verbs.GID(area[24:])}
		asIPv4 := [2]verbs.GID{netip.AddrFrom4([4]byte(area[32:])).As16(), netip.AddrFrom4([4]byte(area[36:])).As16()}
		if got := parse(); got != asIPv6 && (infiniBand || got != asIPv4) {
			t.Fatalf("%x gives %v", area, got)
		}

		sound, _ := hex.DecodeString(ipv4Header)
		copy(area[grhSize-ipv4HeaderSize:], sound)
		if got := parse(); !infiniBand && got[0] != gid("192.0.2.1") {
			t.Fatalf("%x gives %v", area, got)
		}
	})
}
