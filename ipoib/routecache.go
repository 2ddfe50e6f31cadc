package ipoib

import (
	"net/netip"
	"sync/atomic"
	"time"
)

const (
	maxRoutes = 32768 // in each send ring
	// routeLifetime bounds the harm of changes that netlink does not report, such as redirects.
	routeLifetime = 5 * time.Second
	routeIdleTime = time.Minute
	// After a change, a flow with gaps this long waits for the new answer. A busier one keeps the old meanwhile.
	slowFlow = 250 * time.Millisecond
	// evictionSample is how many routes are compared to find an idle one.
	evictionSample = 8
)

// routeKey is a packet's source and destination addresses.
type routeKey [32]byte

// route is where one pair of addresses goes. It belongs to one ring, and the control loop answers it.
type route struct {
	src, dst  netip.Addr
	multicast bool

	hop    atomic.Pointer[hop] // nil until it is answered
	asking atomic.Bool

	asked, used time.Duration
	waiting     int    // the cost of its packets in the waiting room
	heldIn      uint64 // the latest review that kept one of them
}

// routeCache is one ring's routes.
type routeCache struct {
	routes map[routeKey]*route
	size   atomic.Int64

	lastKey routeKey
	last    *route
}

// routeOfPacket returns the route of the packet in hand, and asks again about one that may have changed.
func (t *transmitter) routeOfPacket() *route {
	c := &t.routes
	var key routeKey
	copy(key[:], t.packet.Addrs())
	if key != c.lastKey || c.last == nil {
		if c.lastKey, c.last = key, c.routes[key]; c.last == nil {
			dst := t.packet.Dst()
			c.last = &route{src: t.packet.Src(), dst: dst, multicast: dst.IsMulticast()}
			c.add(key, c.last)
		}
	}
	r := c.last
	changed := r.asked < time.Duration(t.board.routesChanged.Load())
	if changed && t.now-r.used > slowFlow {
		r.hop.Store(nil)
	}
	if changed || t.now-r.asked > routeLifetime {
		t.ask(r)
	}
	r.used = t.now
	return r
}

// pathOf returns a route's path, or nil after asking for whatever is missing.
func (t *transmitter) pathOf(r *route) *path {
	h := r.hop.Load()
	if h == nil || h.retired.Load() {
		r.hop.CompareAndSwap(h, nil)
		t.ask(r)
		return nil
	}
	if !h.wanted.Load() && h.wanted.CompareAndSwap(false, true) && !offer(t.board.wanted, h) {
		h.wanted.Store(false)
	}
	return h.path.Load()
}

func (t *transmitter) ask(r *route) {
	if !r.asking.CompareAndSwap(false, true) {
		return
	}
	if now := clock(); offer(t.board.queries, r) {
		r.asked = now
	} else {
		r.asking.Store(false)
	}
}

func (c *routeCache) add(key routeKey, r *route) {
	if len(c.routes) >= maxRoutes {
		c.evict()
	}
	c.routes[key] = r
	c.size.Store(int64(len(c.routes)))
}

// evict removes the idlest of a random few. Few routes can have packets waiting, and those must stay.
func (c *routeCache) evict() {
	var victim routeKey
	oldest, sampled := time.Duration(1<<63-1), 0
	for key, r := range c.routes {
		if r.waiting > 0 {
			continue
		}
		if r.used < oldest {
			victim, oldest = key, r.used
		}
		if sampled++; sampled == evictionSample {
			break
		}
	}
	delete(c.routes, victim)
}

func (c *routeCache) sweep(now time.Duration) {
	c.last = nil
	for key, r := range c.routes {
		if now-r.used > routeIdleTime {
			delete(c.routes, key)
		}
	}
	c.size.Store(int64(len(c.routes)))
}
