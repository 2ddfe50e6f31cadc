package ipoib

import (
	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/ring"
	"github.com/goipoib/goipoib/verbs"
)

// destination is a QP somewhere on the fabric.
type destination struct {
	station *station
	qpn     verbs.QPN
}

// outlet is the sending side of one ring.
type outlet struct {
	*ring.Sender
	loop  *ring.Ring
	seat  *seat
	board *board
	gid   verbs.GID
	qpn   verbs.QPN // the source that its datagrams show
}

func (o *outlet) send(head, body []byte, to destination) {
	if taps := o.board.taps.Load(); taps != nil {
		record(*taps, Frame{Outbound: true, Source: o.gid, SourceQPN: o.qpn, Destination: to.station.gid, DestQPN: to.qpn}, head, body)
	}
	o.Add(head, body, &to.station.address, to.qpn)
}

// relay sends datagrams that were made elsewhere.
func (o *outlet) relay(parcels []ring.Parcel[destination]) (taken int) {
	for ; taken < len(parcels) && o.Ready(); taken++ {
		p := &parcels[taken]
		datagram := o.Claim(len(p.Data))
		copy(datagram, p.Data)
		o.send(datagram, nil, p.Label)
	}
	return taken
}

func (o *outlet) drop(reason drop.Reason, packets int) { o.seat.tx.Drops.Add(reason, packets) }
