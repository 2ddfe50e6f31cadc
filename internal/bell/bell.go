// Package bell wakes a thread that waits on descriptors.
package bell

import (
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"
)

// Bell is an eventfd: readable from Ring until Silence.
type Bell int

// New returns a silent bell.
func New() (Bell, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, fmt.Errorf("create an eventfd: %w", err)
	}
	return Bell(fd), nil
}

// Ring makes the bell readable. It never blocks.
func (b Bell) Ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(int(b), one[:]) // fails only if the count is full, and so readable
}

// Silence undoes every Ring so far.
func (b Bell) Silence() {
	var count [8]byte
	_, _ = unix.Read(int(b), count[:]) // fails only if it is already silent
}

// Close releases the descriptor.
func (b Bell) Close() { unix.Close(int(b)) }
