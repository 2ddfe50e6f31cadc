package checksum

import "golang.org/x/sys/cpu"

var hasVector = cpu.ARM64.HasASIMD

// sumVector returns the sum of b's little-endian 32-bit words.
//
//go:noescape
func sumVector(b []byte) uint64
