package ibv

/*
#cgo LDFLAGS: -ldl
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

var library struct {
	sync.Mutex
	loaded bool
}

// load loads libibverbs. Failure is not remembered: the library may be installed while we run.
func load() error {
	library.Lock()
	defer library.Unlock()
	if library.loaded {
		return nil
	}
	runtime.LockOSThread() // the complaint belongs to the thread
	defer runtime.UnlockOSThread()
	if complaint := C.shim_load(); complaint != nil {
		return fmt.Errorf("%w (%s): install rdma-core 32 or later; on Debian, libibverbs1 and ibverbs-providers",
			ErrUnavailable, C.GoString(complaint))
	}
	library.loaded = true
	return nil
}

// withDevices calls use with the devices that speak InfiniBand's transport, which iWARP does not. One
// that is not opened by the time use returns is no longer valid.
func withDevices(use func([]*C.struct_abi_device) error) error {
	if err := load(); err != nil {
		return err
	}
	var count C.int
	list, err := C.abi_get_device_list(&count)
	if list == nil {
		if errors.Is(err, unix.ENOSYS) { // the kernel has no RDMA
			return use(nil)
		}
		return failure("list RDMA devices", err)
	}
	defer C.abi_free_device_list(list)
	var usable []*C.struct_abi_device
	for _, dev := range unsafe.Slice(list, count) {
		if dev.transport_type == C.ABI_TRANSPORT_IB {
			usable = append(usable, dev)
		}
	}
	return use(usable)
}

// failure explains a call that returned no object and left its reason in errno.
func failure(action string, errno error) error {
	if errno == nil {
		errno = unix.EIO
	}
	return fmt.Errorf("%s: %w", action, errno)
}

// status explains a call that returns zero or an errno, to which some providers give a minus sign.
func status(action string, code C.int) error {
	if code == 0 {
		return nil
	}
	return failure(action, unix.Errno(max(code, -code)))
}

// pinFailure is failure for a call that pins memory.
func pinFailure(action string, errno error) error {
	err := failure(action, errno)
	var limit unix.Rlimit
	if (errors.Is(err, unix.ENOMEM) || errors.Is(err, unix.EPERM)) &&
		unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur != unix.RLIM_INFINITY {
		return fmt.Errorf("%w: RLIMIT_MEMLOCK is %d KiB; raise it (`ulimit -l unlimited`, or LimitMEMLOCK=infinity "+
			"under systemd), grant CAP_IPC_LOCK, or use fewer or shallower rings", err, limit.Cur>>10)
	}
	return err
}
