// Package drop names every reason for which goipoib discards a packet, and counts them.
package drop

import (
	"iter"
	"sync/atomic"
)

// Reason says why a packet was discarded, and which way it was going.
type Reason uint8

// Reasons for discarding what arrives from the fabric.
const (
	RxMalformed        Reason = iota // truncated, or not a UD datagram with an IP packet inside
	RxBadICRC                        // damaged on the way
	RxBadPKey                        // from another partition
	RxBadQKey                        // sent with another Q_Key
	RxUnknownQPN                     // for a QP that does not exist here
	RxUnknownEtherType               // neither IP nor ARP
	RxBadARP                         // a malformed ARP message
	RxBadND                          // a malformed neighbour discovery message or option
	RxNotAllowed                     // from, or naming, an underlay address outside the allowed sources
	RxTooBig                         // larger than a receive buffer
	RxSocketFull                     // discarded by the kernel at one of our sockets
	RxHandoffFull                    // the ring that should take it is behind
	RxRateLimited                    // more ARP or ND than one host may send
	RxCompletionError                // the device completed the receive with an error
	RxTUNError                       // the kernel refused it, as it does while the link is down
	RxStopped                        // still queued when the fabric side was closed
	RxNotJoined                      // for a group that nobody here has joined
	RxOwnEcho                        // our own multicast, looped back
	RxDuplicate                      // already arrived by the other of multicast and --peer

	firstTx
)

// Reasons for discarding what is bound for the fabric.
const (
	TxMalformed       Reason = firstTx + iota // not an IP packet that can be segmented
	TxNoRoute                                 // the kernel names no next hop on this interface
	TxUnresolved                              // the next hop did not answer, or has no path
	TxWaitingFull                             // too much already waits for next hops
	TxTableFull                               // no room for another neighbour, route or group
	TxTooBig                                  // larger than the path carries
	TxLoop                                    // the underlay's own traffic, routed into the interface
	TxTUNFull                                 // discarded by the kernel at a TUN queue
	TxHandoffFull                             // the parent ring is behind
	TxCongested                               // the underlay takes no more for now
	TxRateLimited                             // more ARP or ND than we may send
	TxSendError                               // the underlay refused it
	TxCompletionError                         // the device completed the send with an error
	TxStopped                                 // still queued when the fabric side was closed

	reasonCount
)

var labels = [reasonCount]string{
	RxMalformed: "malformed", RxBadICRC: "bad_icrc", RxBadPKey: "bad_pkey", RxBadQKey: "bad_qkey",
	RxUnknownQPN: "unknown_qpn", RxUnknownEtherType: "unknown_ethertype", RxBadARP: "bad_arp", RxBadND: "bad_nd",
	RxNotAllowed: "not_allowed", RxTooBig: "too_big", RxSocketFull: "socket_full", RxHandoffFull: "handoff_full",
	RxRateLimited: "rate_limited", RxCompletionError: "completion_error", RxTUNError: "tun_error", RxStopped: "stopped",
	RxNotJoined: "not_joined", RxOwnEcho: "own_echo", RxDuplicate: "duplicate",

	TxMalformed: "malformed", TxNoRoute: "no_route", TxUnresolved: "unresolved", TxWaitingFull: "waiting_full",
	TxTableFull: "table_full", TxTooBig: "too_big", TxLoop: "loop", TxTUNFull: "tun_full",
	TxHandoffFull: "handoff_full", TxCongested: "congested", TxRateLimited: "rate_limited", TxSendError: "send_error",
	TxCompletionError: "completion_error", TxStopped: "stopped",
}

// String returns the reason's metric label, which is unique within its direction.
func (r Reason) String() string { return labels[r] }

// Direction returns "rx" or "tx".
func (r Reason) Direction() string {
	if r < firstTx {
		return "rx"
	}
	return "tx"
}

// Reasons yields every reason.
func Reasons() iter.Seq[Reason] {
	return func(yield func(Reason) bool) {
		for r := range reasonCount {
			if !yield(r) {
				return
			}
		}
	}
}

// Counters holds one count for each reason. It is safe for concurrent use.
type Counters struct {
	counts [reasonCount]atomic.Uint64
}

// Add counts n packets.
func (c *Counters) Add(r Reason, n int) { c.counts[r].Add(uint64(n)) }

// Load returns the count so far.
func (c *Counters) Load(r Reason) uint64 { return c.counts[r].Load() }
