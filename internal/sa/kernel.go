package sa

import (
	"encoding/hex"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goipoib/goipoib/verbs"
)

// hasKernelInterface reports whether /sys/class/net shows a kernel IPoIB interface that is up on a port
// and partition. Such an interface does not show the groups that it only sends to, so it may need any.
func hasKernelInterface(interfaces fs.FS, port verbs.GID, pkey verbs.PKey) bool {
	read := func(name, file string) string {
		text, _ := fs.ReadFile(interfaces, path.Join(name, file)) // an interface may go at any time
		return strings.TrimSpace(string(text))
	}
	// An IPoIB link address has 4 bytes of flags and QPN, and then a GID.
	gidIn := func(name, file string) (gid verbs.GID) {
		if address, err := hex.DecodeString(strings.ReplaceAll(read(name, file), ":", "")); err == nil && len(address) == 20 {
			copy(gid[:], address[4:])
		}
		return gid
	}
	withPKey, _ := fs.Glob(interfaces, "*/pkey") // the pattern is well formed
	for _, file := range withPKey {
		name := path.Dir(file)
		gid := gidIn(name, "address")
		flags, _ := strconv.ParseUint(read(name, "flags"), 0, 32)
		sameGUID := be.Uint64(gid[8:]) == be.Uint64(port[8:])
		if sameGUID && flags&unix.IFF_UP != 0 && PartitionOf(gidIn(name, "broadcast")).Full() == pkey.Full() {
			return true
		}
	}
	return false
}
