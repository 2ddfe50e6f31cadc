package ipoib

import (
	"encoding/binary"

	"github.com/goipoib/goipoib/arp"
	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/internal/packet"
	"github.com/goipoib/goipoib/qpg"
	"github.com/goipoib/goipoib/ring"
	"github.com/goipoib/goipoib/verbs"
)

// receiver takes one QP's datagrams to the TUN, to an RSS child or to the control loop. It belongs to one ring.
type receiver struct {
	board    *board
	counters *ring.Counters
	delivery *delivery
	children []*ring.Handoff[struct{}] // the parent's

	gid         verbs.GID
	qpn, parent verbs.QPN
	twins       *twins // nil where there are no copies

	allowed     *allowList
	lastAllowed verbs.GID
	packet      packet.IP
}

func newReceiver(f *fabric, qpn verbs.QPN, counters *ring.Counters, d *delivery) *receiver {
	r := &receiver{board: f.board, counters: counters, delivery: d, gid: f.port.GID, qpn: qpn, parent: f.link.QPN()}
	if qpn == r.parent && f.device.Caps().UnicastCopies {
		r.twins = newTwins()
	}
	return r
}

func (r *receiver) receive(batch []verbs.Datagram) {
	if allowed := r.board.allowed.Load(); allowed != r.allowed {
		r.allowed, r.lastAllowed = allowed, r.gid
	}
	taps := r.board.taps.Load()
	for i := range batch {
		d := &batch[i]
		if !r.screen(d) {
			continue
		}
		if taps != nil {
			record(*taps, r.describe(d), d.Data, nil)
		}
		r.accept(d)
	}
	for _, child := range r.children {
		if n := child.Publish(); n > 0 {
			r.counters.Handoffs.Add(uint64(n))
		}
	}
	r.delivery.flush()
}

// take delivers the packets that the parent has handed to this ring.
func (r *receiver) take(parcels []ring.Parcel[struct{}]) int {
	for i := range parcels {
		r.packet.Parse(parcels[i].Data)
		r.delivery.add(&r.packet)
	}
	r.delivery.flush()
	return len(parcels)
}

// refuse counts a drop, and returns false for its caller to pass on.
func (r *receiver) refuse(reason drop.Reason) bool {
	r.counters.Drops.Add(reason, 1)
	return false
}

func toMany(d *verbs.Datagram) bool { return d.Copy || d.Group != verbs.GID{} }

// screen judges a datagram by where it came from.
func (r *receiver) screen(d *verbs.Datagram) bool {
	if d.Source != r.lastAllowed {
		if !r.allowed.contains(d.Source) {
			return r.refuse(drop.RxNotAllowed)
		}
		r.lastAllowed = d.Source
	}
	switch {
	case !toMany(d):
	case d.Source == r.gid && d.SourceQPN == r.parent:
		return r.refuse(drop.RxOwnEcho)
	case r.twins != nil && r.twins.isSecond(d):
		return r.refuse(drop.RxDuplicate)
	}
	return true
}

func (r *receiver) accept(d *verbs.Datagram) {
	if len(d.Data) < headerLen {
		r.refuse(drop.RxMalformed)
		return
	}
	p, payload := &r.packet, d.Data[headerLen:]
	switch etherType := binary.BigEndian.Uint16(d.Data); {
	case etherType == etherTypeARP:
		r.acceptARP(d)
	case etherType != etherTypeIPv4 && etherType != etherTypeIPv6:
		r.refuse(drop.RxUnknownEtherType)
	case !p.Parse(payload) || etherTypeOf(p.Version) != etherType:
		r.refuse(drop.RxMalformed)
	case toMany(d) && p.Dst().IsMulticast() && !(*r.board.joined.Load())[p.Dst()]:
		r.refuse(drop.RxNotJoined) // groups share fabric addresses, and peers get copies of all
	case arp.IsND(p):
		r.acceptND(d)
	default:
		r.forward()
	}
}

// forward passes on the packet in hand.
func (r *receiver) forward() {
	p := &r.packet
	if len(r.children) == 0 {
		r.delivery.add(p)
	} else if !r.children[qpg.Ring(qpg.Hash(p.Addrs(), p.Ports()), len(r.children))].Put(struct{}{}, p.Data, nil) {
		r.refuse(drop.RxHandoffFull)
	}
}

func (r *receiver) acceptARP(d *verbs.Datagram) {
	if m, err := arp.ParseARP(d.Data[headerLen:]); err != nil {
		r.refuse(drop.RxBadARP)
	} else if r.tell(&m, d) {
		r.delivery.count(1, len(d.Data))
	}
}

// acceptND leaves routers, redirects and duplicate detection to the kernel, and keeps resolution for us.
func (r *receiver) acceptND(d *verbs.Datagram) {
	p := &r.packet
	m, resolves, err := arp.ParseND(p)
	if err != nil {
		r.refuse(drop.RxBadND)
		return
	}
	detectsDuplicates := m.Sender.IsUnspecified() || m.Reply && m.Target.IsMulticast()
	if !resolves {
		m.Target = m.Sender // it asks for nobody's address
	}
	switch {
	case (resolves || m.Link != arp.LinkAddr{}) && !r.tell(&m, d):
	case resolves && !detectsDuplicates:
		r.delivery.count(1, len(d.Data))
	default:
		arp.StripLinkOptions(p)
		r.delivery.add(p)
	}
}

// tell passes a message to the control loop, or counts why not.
func (r *receiver) tell(m *arp.Message, d *verbs.Datagram) bool {
	switch from := (origin{d.Source, d.SourceLID}); {
	case m.Link != arp.LinkAddr{} && !r.allowed.contains(m.Link.GID()):
		return r.refuse(drop.RxNotAllowed)
	case !r.board.admit(from):
		return r.refuse(drop.RxRateLimited)
	case !offer(r.board.heard, heard{*m, from}):
		return r.refuse(drop.RxHandoffFull)
	}
	return true
}

func (r *receiver) describe(d *verbs.Datagram) Frame {
	frame := Frame{Source: d.Source, SourceQPN: d.SourceQPN, Destination: r.gid, DestQPN: r.qpn}
	if toMany(d) {
		frame.DestQPN = verbs.MulticastQPN
	}
	if d.Group != (verbs.GID{}) {
		frame.Destination = d.Group
	}
	return frame
}
