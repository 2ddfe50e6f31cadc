package qpg

import "encoding/binary"

// tableSize is the number of entries in the indirection table.
const tableSize = 128

// Key returns the Toeplitz key: the one in Microsoft's RSS specification.
func Key() [40]byte {
	return [40]byte{
		0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0,
		0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c,
		0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
	}
}

// byteHashes holds the hash of each byte value at each position. The hash is linear, so that of a whole
// input is the exclusive or of its bytes'.
var byteHashes [36][256]uint32

func init() {
	key := Key()
	for position := range byteHashes {
		window := uint64(binary.BigEndian.Uint32(key[position:]))<<8 | uint64(key[position+4])
		for value := range 256 {
			for bit := range 8 {
				if value&(0x80>>bit) != 0 {
					byteHashes[position][value] ^= uint32(window >> (8 - bit))
				}
			}
		}
	}
}

// Hash returns the Toeplitz hash of a flow. addrs is the source address and then the destination, 8 or
// 32 bytes in all; ports is the source port and then the destination, or empty.
func Hash(addrs, ports []byte) uint32 {
	var hash uint32
	tables := byteHashes[:]
	for ; len(addrs) >= 8; addrs, tables = addrs[8:], tables[8:] {
		t := (*[8][256]uint32)(tables)
		hash ^= t[0][addrs[0]] ^ t[1][addrs[1]] ^ t[2][addrs[2]] ^ t[3][addrs[3]] ^
			t[4][addrs[4]] ^ t[5][addrs[5]] ^ t[6][addrs[6]] ^ t[7][addrs[7]]
	}
	if len(ports) >= 4 {
		t := (*[4][256]uint32)(tables)
		hash ^= t[0][ports[0]] ^ t[1][ports[1]] ^ t[2][ports[2]] ^ t[3][ports[3]]
	}
	return hash
}

// Ring returns the entry of Table(rings) that a hash selects. rings is a power of two; 0 counts as 1.
func Ring(hash uint32, rings int) int {
	return int(hash%tableSize) & (max(rings, 1) - 1)
}

// Table returns the indirection table, which the low bits of a hash index: entry i is i modulo rings.
func Table(rings int) []int {
	table := make([]int, tableSize)
	for i := range table {
		table[i] = Ring(uint32(i), rings)
	}
	return table
}
