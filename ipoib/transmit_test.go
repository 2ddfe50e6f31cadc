package ipoib

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/ring"
	"github.com/goipoib/goipoib/verbs"
)

// idQueue keeps the IPv4 ids of what is sent.
type idQueue struct {
	verbs.SendQueue
	ids []int
}

func (q *idQueue) Reap() (int, error) { return 0, nil }

func (q *idQueue) Post(sends []verbs.Send) (int, verbs.Tally, error) {
	for _, s := range sends {
		q.ids = append(q.ids, int(s.Head[headerLen+4])<<8|int(s.Head[headerLen+5]))
	}
	return len(sends), verbs.Tally{}, nil
}

// rig is a transmitter whose TUN and control loop are the test.
type rig struct {
	*transmitter
	queue  idQueue
	frames [][]byte
}

func newRig() *rig {
	r, s := new(rig), new(seat)
	o := &outlet{Sender: ring.NewSender(nil, &r.queue, make([]byte, ring.SendMemory), &s.tx), seat: s, board: newBoard()}
	r.transmitter = newTransmitter(new(fabric), o, -1, nil)
	o.Feed(r)
	return r
}

func (r *rig) Poll() (ring.Progress, error) {
	r.now = clock()
	for r.review(); len(r.frames) > 0 && r.Ready(); r.frames = r.frames[1:] {
		frame := r.Claim(len(r.frames[0]))
		copy(frame, r.frames[0])
		r.accept(frame)
	}
	return ring.Drained, nil
}

func (r *rig) run(t *testing.T, frames ...[]byte) {
	r.frames = frames
	for more := true; more; more = len(r.frames) > 0 || r.waiting.poked.Load() {
		if _, err := r.Sender.Poll(); err != nil {
			t.Fatal(err)
		}
	}
}

func nthHost(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func frameTo(host, id int) []byte {
	return slices.Concat(noOffload[:], udpDatagram(nthHost(host), uint16(id), "text")[headerLen:])
}

func liveHop() *hop {
	h, st := new(hop), new(station)
	st.address.Replace(new(struct{ verbs.AH }))
	h.path.Store(&path{station: st, qpn: 0x11, mtu: maxMTU})
	h.wanted.Store(true)
	return h
}

func TestWaitingPacketsAreBoundedAndGoFirst(t *testing.T) {
	const offered = 1000
	r, room := newRig(), maxRouteCost/(packetCost+len(frameTo(1, 0)))
	var want []int
	for id := range offered {
		r.run(t, frameTo(1, id))
		want = append(want, id)
	}
	if asked := len(r.board.queries); asked != 1 || len(r.queue.ids) != 0 {
		t.Fatalf("%d queries and %d sends before the answer", asked, len(r.queue.ids))
	}
	(<-r.board.queries).hop.Store(liveHop())
	r.run(t, frameTo(1, offered))
	if want = append(want[:room], offered); !slices.Equal(r.queue.ids, want) {
		t.Errorf("sent %v, want %v", r.queue.ids, want)
	}
	if got := int(r.seat.tx.Drops.Load(drop.TxWaitingFull)); got != offered-room || r.waiting.cost != 0 {
		t.Errorf("%d dropped and %d still charged, want %d and 0", got, r.waiting.cost, offered-room)
	}
}

func TestScanCostsALiveFlowNothing(t *testing.T) {
	r := newRig()
	r.run(t, frameTo(0, 0))
	(<-r.board.queries).hop.Store(liveHop())
	var frames [][]byte
	for host := 1; host < maxRoutes+5000; host++ {
		if frames = append(frames, frameTo(host, 0)); host%1000 == 0 {
			frames = append(frames, frameTo(0, host/1000))
		}
	}
	r.run(t)
	for _, frame := range frames {
		r.now = clock()
		r.accept(frame)
	}
	r.run(t)
	if want := (maxRoutes+5000)/1000 + 1; len(r.queue.ids) != want {
		t.Errorf("%d of the live flow's %d packets were sent", len(r.queue.ids), want)
	}
	if len(r.routes.routes) != maxRoutes || r.waiting.cost > maxWaitingCost {
		t.Errorf("%d routes, and %d bytes waiting", len(r.routes.routes), r.waiting.cost)
	}
	if r.routes.sweep(clock() + 2*routeIdleTime); r.routes.size.Load() != 0 {
		t.Errorf("%d idle routes outlived a sweep", r.routes.size.Load())
	}
}

// BenchmarkNeighborLookup finds the path of packets that go to each neighbour in turn.
func BenchmarkNeighborLookup(b *testing.B) {
	for _, neighbors := range []int{1, 400, 4000, 16384} {
		b.Run(fmt.Sprint(neighbors), func(b *testing.B) {
			r := newRig()
			var frames [][]byte
			for host := range neighbors {
				frames = append(frames, frameTo(host, 0))
				r.load(frames[host])
				r.routeOfPacket().hop.Store(liveHop())
			}
			for n := 0; b.Loop(); n++ {
				if r.load(frames[n%neighbors]); r.pathOf(r.routeOfPacket()) == nil {
					b.Fatal("no path")
				}
			}
		})
	}
}
