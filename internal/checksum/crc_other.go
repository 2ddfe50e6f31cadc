//go:build !amd64

package checksum

import "hash/crc32"

// CRC32 extends an IEEE CRC-32 over b.
func CRC32(crc uint32, b []byte) uint32 { return crc32.Update(crc, crc32.IEEETable, b) }
