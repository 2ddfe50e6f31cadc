package ipoib

import "encoding/binary"

// headerLen is the length of the header before every packet (RFC 4391 §6): an EtherType, and two reserved
// bytes, whose top four bits software TSS uses for its mask size.
const headerLen = 4

const (
	etherTypeIPv4 = 0x0800
	etherTypeARP  = 0x0806
	etherTypeIPv6 = 0x86DD
)

type header uint32

func newHeader(etherType uint16, maskSize int) header {
	return header(etherType)<<16 | header(maskSize)<<12
}

func (h header) put(b []byte) { binary.BigEndian.PutUint32(b, uint32(h)) }

func etherTypeOf(ipVersion uint8) uint16 {
	if ipVersion == 4 {
		return etherTypeIPv4
	}
	return etherTypeIPv6
}
