//go:build !amd64 && !arm64

package checksum

var hasVector = false

func sumVector([]byte) uint64 { panic("checksum: no vector code for this architecture") }
