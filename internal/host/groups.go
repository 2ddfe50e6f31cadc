package host

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// groupFiles are the kernel's lists of memberships. Netlink has them for IPv4 only in recent kernels.
type groupFiles struct {
	igmp, igmp6 *os.File
	text        bytes.Buffer
}

func (g *groupFiles) open() (err error) {
	if g.igmp, err = os.Open("/proc/thread-self/net/igmp"); err != nil {
		return fmt.Errorf("follow multicast groups: %w; mount /proc", err)
	}
	if g.igmp6, err = os.Open("/proc/thread-self/net/igmp6"); errors.Is(err, os.ErrNotExist) {
		return nil // the kernel has no IPv6
	}
	return wrap("follow multicast groups", err)
}

func (g *groupFiles) close() {
	g.igmp.Close()
	g.igmp6.Close()
}

func (g *groupFiles) read(file *os.File) (string, error) {
	if file == nil {
		return "", nil
	}
	g.text.Reset()
	_, err := g.text.ReadFrom(io.NewSectionReader(file, 0, 1<<62))
	return g.text.String(), wrap("read multicast groups", err)
}

// Groups lists the multicast groups that the host has joined on the interface.
func (l *Link) Groups() ([]netip.Addr, error) {
	igmp, err := l.groups.read(l.groups.igmp)
	igmp6, err6 := l.groups.read(l.groups.igmp6)
	index := strconv.Itoa(l.index)
	return append(parseIGMP(igmp, index), parseIGMP6(igmp6, index)...), errors.Join(err, err6)
}

// parseIGMP reads a line for each interface, followed by an indented one for each of its groups.
func parseIGMP(text, index string) (groups []netip.Addr) {
	ours := false
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) == 0 {
			continue
		}
		if line[0] != '\t' {
			ours = fields[0] == index
		} else if word, err := strconv.ParseUint(fields[0], 16, 32); ours && err == nil {
			var group [4]byte
			binary.NativeEndian.PutUint32(group[:], uint32(word))
			groups = append(groups, netip.AddrFrom4(group))
		}
	}
	return groups
}

// parseIGMP6 reads lines of index, name and group.
func parseIGMP6(text, index string) (groups []netip.Addr) {
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[0] == index {
			raw, _ := hex.DecodeString(fields[2])
			if group, ok := netip.AddrFromSlice(raw); ok {
				groups = append(groups, group)
			}
		}
	}
	return groups
}
