package ipoib

import (
	"fmt"
	"math/big"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/goipoib/goipoib/ring"
)

// layout is an interface's threads. Where there are no children of a kind, the parent does their job.
type layout struct {
	rss, tss []*seat
	parent   *seat
}

// seat is a ring's thread and counters, which outlast any one fabric.
type seat struct {
	label  string // "0", "1", … or "parent"
	thread ring.Thread
	rx, tx ring.Counters
	pulse  pulse
}

func newLayout(cfg *Config) (*layout, error) {
	allowed := allowedCPUs()
	for _, cpu := range cfg.CPUs {
		if !slices.Contains(allowed, cpu) {
			return nil, badSetting("cpus", cpu, "this process may run only on CPUs %v", allowed)
		}
	}
	cpus := cfg.CPUs
	if cfg.Unpinned {
		cpus = []int{ring.Unpinned}
	} else if len(cpus) == 0 {
		cpus = nearCPUs(cfg.Device)
	}
	seated := 0
	newSeat := func(kind, label string) *seat {
		s := &seat{label: label}
		s.thread.Name, s.thread.CPU = kind+label, cpus[seated%len(cpus)]
		seated++
		return s
	}
	l := &layout{}
	for n := range cfg.children(cfg.RSS) {
		l.rss = append(l.rss, newSeat("rss", strconv.Itoa(n)))
	}
	for n := range cfg.children(cfg.TSS) {
		l.tss = append(l.tss, newSeat("tss", strconv.Itoa(n)))
	}
	l.parent = newSeat("", "parent")
	return l, nil
}

func (l *layout) seats() []*seat { return slices.Concat(l.rss, l.tss, []*seat{l.parent}) }

// Threads returns how many threads the interface's rings take. Each can keep one of Go's Ps while it
// sleeps, so GOMAXPROCS should be at least two more than their sum.
func (c *Config) Threads() int { return c.children(c.RSS) + c.children(c.TSS) + 1 }

// children returns how many children a ring count asks for.
func (c *Config) children(rings int) int {
	if rings == 0 {
		rings = min(maxDefaultRings, 1<<(bits.Len(uint(len(nearCPUs(c.Device))))-1))
	}
	if rings == 1 {
		return 0
	}
	return rings
}

func allowedCPUs() (cpus []int) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return []int{0} // there are more CPUs than a CPUSet holds
	}
	for cpu := range maxCPU + 1 {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// nearCPUs returns the allowed CPUs of a device's NUMA node, or all of them if there are none.
func nearCPUs(device string) []int {
	name, _, _ := strings.Cut(device, ":")
	files, _ := filepath.Glob(fmt.Sprintf("/sys/class/*/%s/device/local_cpus", name))
	var node big.Int
	for _, file := range files {
		mask, _ := os.ReadFile(file)
		node.SetString(strings.ReplaceAll(strings.TrimSpace(string(mask)), ",", ""), 16)
	}
	if near := slices.DeleteFunc(allowedCPUs(), func(cpu int) bool { return node.Bit(cpu) == 0 }); len(near) > 0 {
		return near
	}
	return allowedCPUs()
}
