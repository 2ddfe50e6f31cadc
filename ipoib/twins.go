package ipoib

import (
	"hash/maphash"
	"time"

	"github.com/goipoib/goipoib/verbs"
)

// A datagram is remembered for one to two generations.
const (
	generationTime = time.Second
	generationSize = 16384
)

// twins pairs a multicast datagram with the copy that its sender made for us as a peer, so that whichever
// arrives first is the only one delivered. Equal datagrams that were sent twice pair up twice.
type twins struct {
	seed maphash.Seed
	// For each datagram, how many more times it has come by multicast than as a copy.
	young, old map[uint64]int32
	born       time.Duration
}

func newTwins() *twins {
	return &twins{seed: maphash.MakeSeed(), young: map[uint64]int32{}, old: map[uint64]int32{}}
}

func (t *twins) isSecond(d *verbs.Datagram) bool {
	t.age(clock())
	key := maphash.Bytes(t.seed, d.Data) ^ maphash.Comparable(t.seed, d.Source) + uint64(d.SourceQPN)
	balance, recent := t.young[key]
	if !recent {
		balance = t.old[key]
	}
	step := int32(1)
	if d.Copy {
		step = -1
	}
	t.young[key] = balance + step
	return balance*step < 0
}

func (t *twins) age(now time.Duration) {
	age := now - t.born
	if age < generationTime && len(t.young) < generationSize {
		return
	}
	t.young, t.old, t.born = t.old, t.young, now
	clear(t.young)
	if age > 2*generationTime {
		clear(t.old)
	}
}
