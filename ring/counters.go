package ring

import (
	"sync/atomic"

	"github.com/goipoib/goipoib/drop"
	"github.com/goipoib/goipoib/verbs"
)

// Counters count what one direction of one ring has done. Only that ring writes them.
type Counters struct {
	_              cacheLine
	Packets, Bytes atomic.Uint64
	Batches        atomic.Uint64
	Handoffs       atomic.Uint64
	Drops          drop.Counters
	_              cacheLine
}

// Batch counts a batch of datagrams, unless it is empty.
func (c *Counters) Batch(t verbs.Tally) {
	if t.Packets > 0 {
		c.Packets.Add(uint64(t.Packets))
		c.Bytes.Add(uint64(t.Bytes))
		c.Batches.Add(1)
	}
}
