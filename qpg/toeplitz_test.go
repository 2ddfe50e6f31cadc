package qpg

import (
	"encoding/binary"
	"net/netip"
	"testing"
)

// Microsoft's "Verifying the RSS Hash Calculation".
var published = []struct {
	source, destination      string
	addressesOnly, withPorts uint32
}{
	{"66.9.149.187:2794", "161.142.100.80:1766", 0x323e8fc2, 0x51ccc178},
	{"199.92.111.2:14230", "65.69.140.83:4739", 0xd718262a, 0xc626b0ea},
	{"24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0a5de, 0x5c2b394a},
	{"38.27.205.30:48228", "209.142.163.6:2217", 0x82989176, 0xafc7327f},
	{"153.39.163.191:44251", "202.188.127.2:1303", 0x5d1809c5, 0x10e828a2},
	{"[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc18cd5, 0x40207d3d},
	{"[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c461c, 0xdde51bbf},
	{"[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024", 0x4b61e985, 0x02d1feef},
}

func flow(source, destination string) (addrs, ports []byte) {
	for _, s := range []string{source, destination} {
		end := netip.MustParseAddrPort(s)
		addrs, ports = append(addrs, end.Addr().AsSlice()...), binary.BigEndian.AppendUint16(ports, end.Port())
	}
	return addrs, ports
}

func TestPublishedHashes(t *testing.T) {
	for _, v := range published {
		addrs, ports := flow(v.source, v.destination)
		if short, long := Hash(addrs, nil), Hash(addrs, ports); short != v.addressesOnly || long != v.withPorts {
			t.Errorf("%s to %s hashes to %#x and %#x, want %#x and %#x", v.source, v.destination, short, long, v.addressesOnly, v.withPorts)
		}
	}
}

// Peers compute this table for each other, so it is part of the wire format.
func TestTable(t *testing.T) {
	for rings := 1; rings <= maxChildren; rings *= 2 {
		table := Table(rings)
		if len(table) != 128 {
			t.Fatalf("%d entries for %d rings", len(table), rings)
		}
		for i, ring := range table {
			if hash := 0xABCDEF80 | uint32(i); ring != i%rings || Ring(hash, rings) != ring {
				t.Errorf("of %d rings, entry %d is %d, and hash %#x selects %d", rings, i, ring, hash, Ring(hash, rings))
			}
		}
	}
	if ring := Ring(0xFFFFFFFF, 0); ring != 0 {
		t.Errorf("with no children, ring %d is selected", ring)
	}
}

// Linux gives a client's connections ports that are two apart.
func TestFlowsBetweenTwoHostsUseEveryRing(t *testing.T) {
	addrs, ports := flow("198.51.100.1:0", "198.51.100.2:5201")
	for first := 32768; first < 61000; first += 101 {
		var used uint8
		for i := range 32 {
			binary.BigEndian.PutUint16(ports, uint16(first+2*i))
			used |= 1 << Ring(Hash(addrs, ports), 4)
		}
		if used != 0b1111 {
			t.Fatalf("32 flows from port %d use the rings %04b", first, used)
		}
	}
}

func BenchmarkToeplitz(b *testing.B) {
	for name, i := range map[string]int{"IPv4": 0, "IPv6": 5} {
		b.Run(name, func(b *testing.B) {
			addrs, ports := flow(published[i].source, published[i].destination)
			for b.Loop() {
				Hash(addrs, ports)
			}
		})
	}
}
