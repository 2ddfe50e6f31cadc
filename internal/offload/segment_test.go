package offload

import (
	"bytes"
	"flag"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/goipoib/goipoib/internal/checksum"
	"github.com/goipoib/goipoib/internal/packet"
)

// The properties are seeded, unless -rapid.seed says otherwise.
func init() { _ = flag.Set("rapid.seed", "1") }

// drawPayload returns a payload of up to 150 segments, and their size.
func drawPayload(t *rapid.T) (payload []byte, size int) {
	size = rapid.IntRange(1, 4060).Draw(t, "segment size")
	whole := rapid.IntRange(0, min(150, 65000/size-1)).Draw(t, "whole segments")
	return pattern(whole*size + rapid.IntRange(1, size).Draw(t, "last segment")), size
}

func TestSegmentsAreThoseBuiltOneByOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f := anyFlow.Draw(t, "flow")
		f.ipExtra = rapid.IntRange(0, 5).Draw(t, "options or extensions")
		if f.proto == packet.TCP {
			f.flags = rapid.Uint8().Draw(t, "flags")
		}
		payload, size := drawPayload(t)
		large, want := f.large(payload, size), f.segments(payload, size)
		if rapid.Bool().Draw(t, "checksum already complete") {
			large[vnetFlags] = 0
			seal(large[HeaderLen:])
		}
		for _, attempt := range []string{"first", "second"} {
			if got := cut(large); !equal(got, want) {
				t.Fatalf("the %s time: got %.100x, want %.100x", attempt, got, want)
			}
		}
	})
}

func TestChecksumIsCompletedOnce(t *testing.T) {
	for name, f := range flows {
		for size := range 4 {
			b, want := f.large(pattern(size), 0), [][]byte{f.packet(pattern(size))}
			for range 2 {
				if got := cut(b); !equal(got, want) {
					t.Errorf("%s: got %x, want %x", name, got, want)
				}
			}
		}
	}
}

func TestChecksumInsideATunnel(t *testing.T) {
	const vxlan = "\x08\x00\x00\x00\x00\x00\x01\x00" + "dstMACsrcMAC\x86\xdd"
	inner := tcp6.large(pattern(99), 0)
	outer := udp4.packet(append([]byte(vxlan), inner[HeaderLen:]...))
	start := len(outer) - len(inner[HeaderLen:])
	native.PutUint16(inner[vnetCsumStart:], uint16(start+packet.IPv6HeaderLen))
	want := slices.Concat(outer[:start], tcp6.packet(pattern(99)))
	if got := cut(slices.Concat(inner[:HeaderLen], outer)); !equal(got, [][]byte{want}) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestChecksumThatComesToZero(t *testing.T) {
	for name, f := range flows {
		// A payload that holds the checksum which it would otherwise have makes that zero.
		p := parse(f.packet([]byte{0, 0}))
		_, field := gsoKind(p.Version, p.Proto)
		payload, want := p.Payload()[field:][:2], uint16(0)
		if f.proto == packet.UDP {
			want = 0xFFFF
		}
		for _, b := range [][]byte{f.large(payload, 0), f.large(slices.Repeat(payload, 2), 2)} {
			if got := be.Uint16(cut(b)[0][p.Transport+field:]); got != want {
				t.Errorf("%s: checksum %#x, want %#x", name, got, want)
			}
		}
	}
}

func TestSegmenterRefuses(t *testing.T) {
	const ip = HeaderLen
	for name, c := range map[string]struct {
		size, offset int
		value        byte
	}{
		"the other family":         {100, vnetGSOType, gsoTCPv6},
		"the other protocol":       {100, vnetGSOType, gsoUDP},
		"UDP fragmentation":        {100, vnetGSOType, 3},
		"no segment size":          {0, vnetGSOType, gsoTCPv4},
		"a checksum elsewhere":     {100, vnetCsumStart, 50},
		"another checksum field":   {100, vnetCsumOffset, udpChecksum},
		"a fragment":               {100, ip + 6, 0x20},
		"a short TCP header":       {100, ip + 20 + tcpDataOffset, 4 << 4},
		"a checksum past the end":  {0, vnetCsumStart, 255},
		"a checksum in the header": {0, vnetCsumStart, 0},
	} {
		b := tcp4.large(pattern(150), c.size)
		if b[c.offset] = c.value; cut(b) != nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func FuzzSegmenter(f *testing.F) {
	for _, flow := range flows {
		f.Add(flow.large(pattern(50), 0))
		flow.ipExtra = 1
		f.Add(flow.large(pattern(50), 16))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		packets := cut(slices.Clone(b))
		if packets == nil || b[vnetGSOType] == gsoNone {
			return
		}
		large := parse(b[HeaderLen:])
		headLen := headersLen(large)
		_, field := gsoKind(large.Version, large.Proto)
		// The pseudo-header's sum is taken on trust.
		trusted := b[vnetFlags]&needsChecksum == 0 || be.Uint16(large.Payload()[field:]) == large.PseudoSum()
		var payload []byte
		for _, segment := range packets {
			p := parse(segment)
			if len(p.Data) != len(segment) || p.Version == 4 && checksum.Sum(segment[:p.Transport], 0) != checksum.Valid ||
				trusted && checksum.Sum(p.Payload(), p.PseudoSum()) != checksum.Valid {
				t.Fatalf("unsound segment %x", segment)
			}
			payload = append(payload, segment[headLen:]...)
		}
		if !bytes.Equal(payload, large.Data[headLen:]) {
			t.Errorf("the segments carry %x", payload)
		}
	})
}

// segmenting returns a function that cuts one large packet.
func segmenting(f flow, payload []byte, size int) func() {
	b, head := f.large(payload, size), make([]byte, 128)
	var s Segmenter
	var p packet.IP
	return func() {
		if !p.Parse(b[HeaderLen:]) || !s.Reset(b, &p) {
			panic("refused")
		}
		for range s.Count() {
			s.Next(head)
		}
	}
}

func benchmark(b *testing.B, prepare func(f flow, payload []byte, size int) func()) {
	for _, name := range []string{"TCP4", "TCP6", "UDP4"} {
		for _, size := range []int{64, 1372, 4020} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				count := min(64, 65000/size)
				once := prepare(flows[name], pattern(count*size), size)
				b.SetBytes(int64(count * size))
				for b.Loop() {
					once()
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/segment")
			})
		}
	}
}

func BenchmarkSegment(b *testing.B) { benchmark(b, segmenting) }
