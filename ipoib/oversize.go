package ipoib

import (
	"net/netip"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/internal/offload"
	"github.com/goipoib/goipoib/internal/packet"
)

// oversize does what a router does with a packet that is too large for its path.
func (t *transmitter) oversize(path *path) {
	if t.packet.MayFragment() {
		t.fragment(path)
		return
	}
	t.drop(drop.TxTooBig, t.segmenter.Count())
	if t.board.tooBig.Allow() {
		t.complain(packet.TooBig(t.scratch, &t.packet, t.reporter(path.nextHop), path.mtu))
	}
}

func (t *transmitter) fragment(path *path) {
	header, qpn := t.header(path), path.qpnFor(t.packet.Addrs(), nil)
	emit := func(head, body []byte) {
		datagram := t.Claim(headerLen + len(head) + len(body))
		if datagram == nil {
			t.drop(drop.TxCongested, 1)
			return
		}
		header.put(datagram)
		copy(datagram[headerLen+copy(datagram[headerLen:], head):], body)
		t.emit(datagram, nil, path, qpn)
	}
	var segment packet.IP
	var fragmentHeader [packet.MaxIPv4HeaderLen]byte
	for range t.segmenter.Count() {
		body := t.segmenter.Next(t.scratch)
		if segment.Parse(append(t.scratch[:t.segmenter.HeadLen()], body...)) {
			segment.Fragments(path.mtu, fragmentHeader[:], emit)
		}
	}
}

// unreachable drops the packet in hand, and tells its sender.
func (t *transmitter) unreachable(nextHop netip.Addr) {
	t.drop(drop.TxUnresolved, t.segmenter.Count())
	if t.board.unreachable.Allow() {
		t.complain(packet.Unreachable(t.scratch, &t.packet, t.reporter(nextHop)))
	}
}

// reporter returns the source for an ICMP error about the packet in hand. The kernel ignores one from its
// own IPv4 address, and will not forward one from a link-local address.
func (t *transmitter) reporter(nextHop netip.Addr) netip.Addr {
	switch dst := t.packet.Dst(); {
	case dst.IsMulticast():
		return t.packet.Src()
	case nextHop.Is4() == dst.Is4() && nextHop.IsGlobalUnicast():
		return nextHop
	default:
		return dst
	}
}

var noOffload [offload.HeaderLen]byte

// complain gives an ICMP error, if there is one, to the kernel.
func (t *transmitter) complain(message []byte) {
	if message != nil {
		_ = t.errors.Write([][]byte{noOffload[:], message}) // the packet that it is about has been counted
	}
}
