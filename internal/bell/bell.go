// Package bell wakes a thread that waits on descriptors.
package bell

import (
	"fmt"
	"unsafe"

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

// Ring makes the bell readable.
func (b Bell) Ring() { b.transfer(unix.SYS_WRITE) }

// Silence undoes every Ring so far.
func (b Bell) Silence() { b.transfer(unix.SYS_READ) }

// transfer never blocks, and fails only if the bell is already as wanted.
func (b Bell) transfer(call uintptr) {
	count := uint64(1)
	_, _, _ = unix.RawSyscall(call, uintptr(b), uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count))
}

// Close releases the descriptor.
func (b Bell) Close() { unix.Close(int(b)) }
