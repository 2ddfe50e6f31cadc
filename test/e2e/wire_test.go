package e2e

// The wire formats, written from their specifications and sharing nothing with goipoib's own code.

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

var be = binary.BigEndian

const (
	rocePort     = 4791
	multicastQPN = 0xFFFFFF
	defaultPKey  = 0xFFFF
	defaultQKey  = 0x0B1B
	flagTSS      = 0x20

	typeIPv4 = 0x0800
	typeARP  = 0x0806
	typeIPv6 = 0x86DD

	arpRequest = 1
	arpReply   = 2
)

var broadcastGroup = ip("239.192.255.255")

// fabricGroup returns the underlay group that carries an IPv6 group in the default partition.
func fabricGroup(group netip.Addr) netip.Addr {
	mgid := append([]byte{0xFF, 0x12, 0x60, 0x1B, 0xFF, 0xFF}, group.AsSlice()[6:]...)
	return netip.AddrFrom4([4]byte{239, 193, 0xFF, byte(crc32.ChecksumIEEE(mgid))})
}

// datagram is an IPoIB packet in a RoCEv2 UD send, on an IPv4 underlay.
type datagram struct {
	from, to            netip.Addr
	pkey                uint16
	qkey, source, dest  uint32
	etherType, reserved uint16
	body                []byte
}

// unsealed returns the UDP payload but for its ICRC.
func (d datagram) unsealed() []byte {
	pad := -len(d.body) & 3
	b := be.AppendUint16([]byte{0x64, byte(pad << 4)}, d.pkey)
	for _, word := range []uint32{d.dest, 0, d.qkey, d.source, uint32(d.etherType)<<16 | uint32(d.reserved)} {
		b = be.AppendUint32(b, word)
	}
	return slices.Concat(b, d.body, make([]byte, pad))
}

// seal appends the ICRC, for an IPv4 header with DF and id 0.
func seal(b []byte, from netip.AddrPort, to netip.Addr) []byte {
	udpLen := uint16(8 + len(b) + 4)
	covered := slices.Concat(
		slices.Repeat([]byte{0xFF}, 8),
		be.AppendUint16([]byte{0x45, 0xFF}, 20+udpLen), []byte{0, 0, 0x40, 0, 0xFF, 17, 0xFF, 0xFF}, from.Addr().AsSlice(), to.AsSlice(),
		be.AppendUint16(be.AppendUint16(be.AppendUint16(nil, from.Port()), rocePort), udpLen), []byte{0xFF, 0xFF},
		b[:4], []byte{0xFF}, b[5:])
	return binary.LittleEndian.AppendUint32(slices.Clone(b), crc32.ChecksumIEEE(covered))
}

func parseDatagram(b []byte) datagram {
	return datagram{
		pkey: be.Uint16(b[2:]), dest: be.Uint32(b[4:]) & 0xFFFFFF, qkey: be.Uint32(b[12:]), source: be.Uint32(b[16:]),
		etherType: be.Uint16(b[20:]), reserved: be.Uint16(b[22:]), body: slices.Clone(b[24 : len(b)-4-int(b[1]>>4&3)]),
	}
}

// linkAddress is the 20-byte address of RFC 4391 §9.1.1.
type linkAddress struct {
	flags uint8
	qpn   uint32
	gid   netip.Addr
}

func (a linkAddress) bytes() []byte {
	gid := a.gid.As16()
	return append(be.AppendUint32(nil, uint32(a.flags)<<24|a.qpn), gid[:]...)
}

func parseLinkAddress(b []byte) linkAddress {
	return linkAddress{flags: b[0], qpn: be.Uint32(b) & 0xFFFFFF, gid: netip.AddrFrom16([16]byte(b[4:])).Unmap()}
}

// option returns the address as an ND option of RFC 4391 §9.3: kind 1 is the source's, 2 the target's.
func (a linkAddress) option(kind byte) []byte { return append([]byte{kind, 3, 0, 0}, a.bytes()...) }

type arpMessage struct {
	op               uint16
	link, targetLink linkAddress
	sender, target   netip.Addr
	trailer          []byte
}

const arpPrefix = "\x00\x20\x08\x00\x14\x04"

func (m arpMessage) bytes() []byte {
	return slices.Concat(be.AppendUint16([]byte(arpPrefix), m.op),
		m.link.bytes(), m.sender.AsSlice(), m.targetLink.bytes(), m.target.AsSlice(), m.trailer)
}

// arp returns the zero message unless the datagram is well-formed ARP.
func (d datagram) arp() arpMessage {
	b := d.body
	if d.etherType != typeARP || len(b) < 56 || string(b[:6]) != arpPrefix {
		return arpMessage{}
	}
	return arpMessage{
		op: be.Uint16(b[6:]), link: parseLinkAddress(b[8:]), sender: netip.AddrFrom4([4]byte(b[28:])),
		targetLink: parseLinkAddress(b[32:]), target: netip.AddrFrom4([4]byte(b[52:])), trailer: b[56:],
	}
}

// advertisement returns what goipoib appends to ARP.
func advertisement(version, rings uint8, mtu uint16, firstQPN uint32) []byte {
	return append(be.AppendUint32(be.AppendUint16(append([]byte("gpib"), version, rings), mtu), firstQPN), 0, 0, 0, 0)
}

// layer returns a layer of the IP packet in a datagram, or nil.
func layer[L gopacket.Layer](d datagram) (found L) {
	for _, l := range gopacket.NewPacket(d.body, layers.EthernetType(d.etherType), gopacket.NoCopy).Layers() {
		if found, ok := l.(L); ok {
			return found
		}
	}
	return found
}

// isTestUDP matches what an outbox sent.
func isTestUDP(d datagram) bool {
	udp := layer[*layers.UDP](d)
	return udp != nil && udp.DstPort == testPort
}

func serialize(parts ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func ipv4Header(from, to netip.Addr, protocol layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
}

// udpPacket returns an IPv4 packet for an inbox.
func udpPacket(from netip.AddrPort, to netip.Addr, text string) []byte {
	header := ipv4Header(from.Addr(), to, layers.IPProtocolUDP)
	udp := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: testPort}
	_ = udp.SetNetworkLayerForChecksum(header) // it accepts IPv4
	return serialize(header, udp, gopacket.Payload(text))
}

// icmpv6Packet returns an IPv6 packet whose ICMPv6 message has these parts after its checksum.
func icmpv6Packet(from, to netip.Addr, kind uint8, parts ...[]byte) []byte {
	header := &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: layers.IPProtocolICMPv6, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, 0)}
	_ = icmp.SetNetworkLayerForChecksum(header) // it accepts IPv6
	return serialize(header, icmp, gopacket.Payload(slices.Concat(parts...)))
}

func solicitation(from, to, target netip.Addr, options ...[]byte) []byte {
	return icmpv6Packet(from, to, layers.ICMPv6TypeNeighborSolicitation, make([]byte, 4), target.AsSlice(), slices.Concat(options...))
}

func solicitedNode(addr netip.Addr) netip.Addr {
	group := ip("ff02::1:ff00:0").As16()
	copy(group[13:], addr.AsSlice()[13:])
	return netip.AddrFrom16(group)
}
