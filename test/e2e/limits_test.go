package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/goipoib/goipoib/internal/lab"
)

// The limits that the manual states.
const (
	maxNeighbors    = 32768
	maxCachedRoutes = 32768 // in each send ring
	maxResident     = 150   // MB
)

// vast is a second subnet on gib0, with room for every address that a test invents.
const vast = "198.18.0.1/15"

var firstInvented = ip("198.18.1.0")

// underFlood runs a flood against a host while a flow to a known neighbour, which must lose nothing, outlasts a probe.
func underFlood(t *testing.T, flood func(a *node, p *peer)) {
	t.Helper()
	l, a, b := pair(t)
	p := newPeer(t, l.AddHost())
	a.IP("addr add " + vast + " dev gib0")
	// The flow has a send ring to itself only by luck, so floods are paced: a full TUN queue is not eviction.
	a.IP("link set gib0 txqueuelen 20000")
	flow := a.Flow(b.Host, b.Over, lab.FlowOptions{Ports: 4})
	stop := flow.Start()
	probed := time.After(6 * time.Second)
	flood(a, p)
	<-probed
	stop()
	flow.RequirePerfect()
	a.requireResidentBelow(maxResident)
	m := a.Metrics()
	t.Logf("neighbours %v, %v address handles, dropped %v and %v",
		m.Select("goipoib_neighbors").By("state"), m.Sum("goipoib_address_handles"), a.drops("rx"), a.drops("tx"))
	if m.Sum("goipoib_neighbors") > maxNeighbors || m.Sum("goipoib_address_handles") > maxNeighbors {
		t.Errorf("want at most %d of each", maxNeighbors)
	}
	newcomer := up(t, l.AddHost())
	newcomer.Reach(lab.Patience/4, a.Over)
}

func TestFloodOfInventedARPSenders(t *testing.T) {
	t.Parallel()
	underFlood(t, func(a *node, p *peer) {
		// One host may send 5,000 messages a second. This sends up to four times that, until the table has turned over.
		const perSecond, burst = 5000, 8192
		since, sender := time.Now(), firstInvented
		stop := lab.Repeat(t, 10*time.Millisecond, func() {
			for i := range uint32(200) {
				p.ask(linkAddress{qpn: 0x1000 + i, gid: p.Under}, sender, a.Over)
				sender = sender.Next()
			}
		})
		replies := func() float64 {
			return a.Metrics().Sum("goipoib_ring_packets_total", "direction", "tx", "ring", "parent")
		}
		lab.Eventually(t, 2*lab.Patience, "the table overflows", func() bool { return replies() > maxNeighbors+5000 })
		stop()
		if got := replies(); got > burst+perSecond*time.Since(since).Seconds() {
			t.Errorf("%v replies in %v", got, time.Since(since))
		}
	})
}

func TestFloodToUnusedAddresses(t *testing.T) {
	t.Parallel()
	underFlood(t, func(a *node, p *peer) {
		const unused = 10000
		out := newOutbox(t, a.Host, netip.IPv4Unspecified(), 0)
		out.sendPaced(addresses(firstInvented, unused), string(make([]byte, 4000)))
		lab.Eventually(t, lab.Patience, "every packet is given up on", func() bool {
			m := a.Metrics()
			return m.Dropped("tx", "waiting_full")+m.Dropped("tx", "unresolved") == unused
		})
		requests := len(p.heard(1, func(d datagram) bool { return d.arp().op == arpRequest }))
		errors := counter(t, a.Host, "IcmpInDestUnreachs")
		t.Logf("%d ARP requests and %d ICMP errors", requests, errors)
		if requests > 2*unused || errors == 0 || errors > unused/2 { // with no limit, 4 requests and 1 error each
			t.Error("want both limited")
		}
	})
}

func TestDeadHostsDoNotDelayALiveOne(t *testing.T) {
	t.Parallel()
	l, a, _ := pair(t)
	p, live := newPeer(t, l.AddHost()), up(t, l.AddHost())
	out := newOutbox(t, a.Host, a.Over, 0)
	for i, dead := range addresses(ip("198.51.100.100"), 8) {
		p.ask(linkAddress{qpn: peerQPN, gid: ip(fmt.Sprint("192.0.2.", 100+i))}, dead, a.Over) // not even the underlay answers
		out.sendPaced(slices.Repeat([]netip.Addr{dead, ip("198.51.100.200")}, 50), string(make([]byte, 4000)))
	}
	a.Reach(time.Second, live.Over)
	a.Transfer(live.Host, live.Over, 1<<20)
}

func TestRouteCacheIsBoundedAndExpires(t *testing.T) {
	_, a, b := pair(t, "--tss", "1")
	a.Run("ip route add 198.18.0.0/15 via %v", b.Over)
	cached := func() float64 { return a.Metrics().Sum("goipoib_cached_routes") }
	out, most := newOutbox(t, a.Host, a.Over, 0), 0.0
	for batch := range slices.Chunk(addresses(firstInvented, maxCachedRoutes+10000), 5000) {
		out.sendPaced(batch, "")
		most = max(most, cached())
	}
	if t.Logf("at most %v routes were cached", most); most < 1000 || most > maxCachedRoutes {
		t.Errorf("want up to %d", maxCachedRoutes)
	}
	a.requireResidentBelow(maxResident)
	a.Reach(2*time.Second, b.Over)
	t.Parallel() // only now, so that the minute until they expire passes during other tests
	lab.Eventually(t, 2*lab.Patience, "the cache empties", func() bool { return cached() < 10 })
}
