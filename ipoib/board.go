package ipoib

import (
	"hash/maphash"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/goipoib/goipoib/arp"
	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/verbs"
)

const (
	inboxSize = 8192

	// ARP and ND messages taken from one host. One with 16,384 addresses in use needs 3,300 a second.
	admissionRate    = 5000
	admissionBurst   = inboxSize
	admissionBuckets = 256

	// ICMP errors of each kind.
	icmpRate  = 200
	icmpBurst = 500
)

// board is all that passes between the rings and the control loop. What the loop publishes is never
// changed, only replaced. The rings never wait for room in a channel.
type board struct {
	allowed       atomic.Pointer[allowList]
	joined        atomic.Pointer[map[netip.Addr]bool]
	taps          atomic.Pointer[[]*tap]
	routesChanged atomic.Int64 // by clock
	coalesce      atomic.Bool

	heard         chan heard
	queries       chan *route
	wanted        chan *hop
	groupsChanged signal

	seed                maphash.Seed
	admissions          [admissionBuckets]*rate.Limiter
	unreachable, tooBig *rate.Limiter

	drops     drop.Counters // those that belong to no ring
	fallbacks map[verbs.Offload]*atomic.Uint64
}

// heard is an ARP or ND message, and where it came from.
type heard struct {
	arp.Message
	from origin
}

type origin struct {
	gid verbs.GID
	lid uint16
}

func newBoard() *board {
	b := &board{
		heard: make(chan heard, inboxSize), queries: make(chan *route, inboxSize), wanted: make(chan *hop, inboxSize),
		groupsChanged: newSignal(), seed: maphash.MakeSeed(),
		unreachable: rate.NewLimiter(icmpRate, icmpBurst), tooBig: rate.NewLimiter(icmpRate, icmpBurst),
		fallbacks: map[verbs.Offload]*atomic.Uint64{},
	}
	b.allowed.Store(&allowList{})
	b.joined.Store(&map[netip.Addr]bool{})
	for i := range b.admissions {
		b.admissions[i] = rate.NewLimiter(admissionRate, admissionBurst)
	}
	for _, offload := range Offloads() {
		b.fallbacks[offload] = new(atomic.Uint64)
	}
	return b
}

// admit keeps one host's flood from crowding out the others' messages.
func (b *board) admit(from origin) bool {
	return b.admissions[maphash.Comparable(b.seed, from)%admissionBuckets].Allow()
}

// offer sends without waiting, and reports whether there was room.
func offer[T any](to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}

// signal says that something has happened, once or more, since it was last received.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }
func (s signal) raise() { offer(s, struct{}{}) }

var epoch = time.Now()

// clock is monotonic time that fits an atomic word.
func clock() time.Duration { return time.Since(epoch) }
