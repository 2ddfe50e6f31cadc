//go:build cgo

package ibv

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/goipoib/goipoib/verbs"
)

const (
	stateActive = "active"
	roceV2      = "RoCEv2"

	ipoibAddressSize = 20 // flags, QPN and GID
	guidSize         = 8  // a GID is a subnet prefix and then a GUID
)

// port is a PortInfo, and what else it takes to open the port.
type port struct {
	PortInfo
	pkeyTable []verbs.PKey // empty slots included
	netdevs   []*netdev    // those that a RoCEv2 GID names, in the table's order
	needsGRH  bool
}

func (p *port) name() string { return fmt.Sprintf("%s:%d", p.Device, p.Number) }

func (p *port) addPKey(key verbs.PKey) {
	p.pkeyTable = append(p.pkeyTable, key)
	if key.IsValid() {
		p.PKeys = append(p.PKeys, key)
	}
}

// addGID adds an entry. dev is the interface that has the entry's index here, or nil.
func (p *port) addGID(info GIDInfo, dev *netdev) {
	if dev != nil && dev.owns(info.GID) {
		info.Netdev = dev.Name
		if info.Type == roceV2 && !slices.Contains(p.netdevs, dev) {
			p.netdevs = append(p.netdevs, dev)
		}
	}
	p.GIDs = append(p.GIDs, info)
}

// target is a port, and how it was named.
type target struct {
	port
	ifindex int // if not zero, only this interface's GIDs will do
}

// byDeviceName picks among one device's ports. A name without a port means the first.
func byDeviceName(ports []port, name string) (target, error) {
	for _, p := range ports {
		if name == p.Device || name == p.name() {
			return target{port: p}, nil
		}
	}
	return target{}, fmt.Errorf("there is no port %q; choose from %s", name, listPorts(ports))
}

func byInterfaceName(ports []port, name string) (target, bool) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return target{}, false
	}
	return byLink(ports, link)
}

func byLink(ports []port, link netlink.Link) (target, bool) {
	attrs := link.Attrs()
	for _, p := range ports {
		switch link := link.(type) {
		case *netlink.IPoIB:
			if p.InfiniBand && p.hasGUIDOf(attrs.HardwareAddr) {
				p.PKey = verbs.PKey(link.Pkey)
				return target{port: p}, true
			}
		case *netlink.Vlan:
			// A VLAN has no GID until it has an address.
			if p.serves(attrs.Index) || attrs.NetNsID < 0 && p.serves(attrs.ParentIndex) {
				return target{p, attrs.Index}, true
			}
		default:
			if p.serves(attrs.Index) {
				return target{p, attrs.Index}, true
			}
		}
	}
	return target{}, false
}

func (p *port) serves(ifindex int) bool {
	return slices.ContainsFunc(p.netdevs, func(dev *netdev) bool { return dev.Index == ifindex })
}

// hasGUIDOf compares GUIDs alone, because the subnet prefix changes when a subnet manager appears.
func (p *port) hasGUIDOf(linkAddress []byte) bool {
	return len(linkAddress) == ipoibAddressSize && slices.ContainsFunc(p.GIDs, func(entry GIDInfo) bool {
		return bytes.HasSuffix(linkAddress, entry.GID[guidSize:])
	})
}

func noDevice(ports []port, name string, surveyErr error) error {
	deviceName, _, _ := strings.Cut(name, ":")
	var advice string
	switch _, err := os.Stat(filepath.Join("/sys/class/infiniband", deviceName, "ports")); {
	case err == nil:
		advice = "the kernel has it, but libibverbs cannot send datagrams on it: it must be InfiniBand or RoCE, " +
			"with ibverbs-providers installed, ib_uverbs loaded and /dev/infiniband present"
	case surveyErr != nil:
		advice = surveyErr.Error()
	case len(ports) == 0:
		advice = "this host has none; load the adapter's driver, or add Soft-RoCE with rxe-setup.sh"
	default:
		advice = "choose from " + listPorts(ports)
	}
	return fmt.Errorf("%w matches %q: %s", ErrNoDevice, name, advice)
}

func listPorts(ports []port) string {
	var names []string
	for _, p := range ports {
		name := p.name()
		for _, dev := range p.netdevs {
			name += " (" + dev.Name + ")"
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

// binding is everything that QPs and address handles take from a port.
type binding struct {
	verbs.Port
	gidIndex, pkeyIndex int
	netdevMTU           int
	needsGRH            bool
}

// bind chooses a P_Key and a GID.
func (t *target) bind(gid netip.Addr, pkey verbs.PKey) (binding, error) {
	b := binding{
		Port:     verbs.Port{Device: t.Device, Number: t.Number, InfiniBand: t.InfiniBand, LID: t.LID, MTU: t.MTU},
		needsGRH: t.needsGRH,
	}
	// On InfiniBand the tables mean nothing until a subnet manager has filled them.
	if t.InfiniBand && t.State != stateActive {
		return b, fmt.Errorf("%w: port %s is in state %s; check its cable, and that a subnet manager runs",
			verbs.ErrNotReady, t.name(), t.State)
	}
	var err error
	if b.pkeyIndex, err = t.choosePKey(cmp.Or(pkey, t.PKey)); err != nil {
		return b, err
	}
	b.PKey = t.pkeyTable[b.pkeyIndex]

	gid = gid.Unmap().WithZone("")
	if t.InfiniBand {
		err = t.chooseInfiniBandGID(&b, gid)
	} else {
		err = t.chooseRoCEGID(&b, gid)
	}
	return b, err
}

// choosePKey returns the index of a key or, failing that, of the other membership of its partition.
func (p *port) choosePKey(want verbs.PKey) (int, error) {
	if len(p.PKeys) == 0 {
		return 0, fmt.Errorf("%w: port %s is in no partition; add it to one at the subnet manager", verbs.ErrNotReady, p.name())
	}
	want = cmp.Or(want, p.PKeys[0])
	for _, key := range []verbs.PKey{want, want.Full(), want.Full() ^ verbs.PKey(0).Full()} {
		if i := slices.Index(p.pkeyTable, key); i >= 0 {
			return i, nil
		}
	}
	return 0, fmt.Errorf("port %s lacks P_Key %v: its table holds %v; use one of those, or add the port to the partition",
		p.name(), want, p.PKeys)
}

func (p *port) chooseInfiniBandGID(b *binding, want netip.Addr) error {
	var have []verbs.GID
	for _, entry := range p.GIDs {
		if !want.IsValid() || entry.GID == verbs.GIDOf(want) {
			b.GID, b.gidIndex = entry.GID, entry.Index
			return nil
		}
		have = append(have, entry.GID)
	}
	return fmt.Errorf("%w: port %s lacks the GID; its table holds %v", verbs.ErrNotReady, p.name(), have)
}

// chooseRoCEGID starts from the interfaces' addresses. The GID table follows those a moment later, and
// holds a link-local GID even when the interface cannot use it.
func (t *target) chooseRoCEGID(b *binding, want netip.Addr) error {
	notReady := func(format string, args ...any) error {
		return fmt.Errorf("%w: %w", verbs.ErrNotReady, fmt.Errorf(format, args...))
	}
	netdevs := t.netdevs
	if t.ifindex != 0 {
		netdevs = nil
		if dev := lookUpNetdev(t.ifindex); dev != nil {
			netdevs = []*netdev{dev}
		}
	}
	if len(netdevs) == 0 {
		return notReady("no RoCEv2 GID of %s belongs to an interface in this network namespace; "+
			"run in the device's own, and move the IP interface with --netns", t.name())
	}
	dev, addr := bestAddress(netdevs, want)
	if err := checkRunning(dev.LinkAttrs); err != nil {
		return notReady("%w", err)
	}
	i := slices.IndexFunc(t.GIDs, func(entry GIDInfo) bool {
		return entry.Type == roceV2 && entry.Netdev == dev.Name && entry.GID.Addr() == addr.Addr
	})
	switch {
	case t.State != stateActive:
		return notReady("port %s is in state %s; check its cable and its peer", t.name(), t.State)
	case !addr.IsValid() && want.IsValid():
		return notReady("%[1]s lacks the address %[2]v; add it with `ip address add`, or choose another GID", dev.Name, want)
	case !addr.IsValid():
		return notReady("%s has no address; add one with `ip address add`", dev.Name)
	case addr.tentative:
		return notReady("%v on %s awaits duplicate address detection", addr.Addr, dev.Name)
	case i < 0:
		return notReady("%s has no RoCEv2 GID for %v yet", t.name(), addr.Addr)
	}
	b.GID, b.gidIndex, b.Ifindex, b.netdevMTU = t.GIDs[i].GID, t.GIDs[i].Index, dev.Index, dev.MTU
	return nil
}

// bestAddress returns the wanted address, or else the first of the best rank. If there is none, it
// returns the first interface.
func bestAddress(netdevs []*netdev, want netip.Addr) (owner *netdev, best address) {
	owner = netdevs[0]
	for _, dev := range netdevs {
		for _, addr := range dev.addresses {
			if (!want.IsValid() || addr.Addr == want) && rank(addr.Addr) > rank(best.Addr) {
				owner, best = dev, addr
			}
		}
	}
	return owner, best
}

func rank(addr netip.Addr) int {
	switch {
	case !addr.IsValid():
		return 0
	case addr.Is4():
		return 3
	case addr.IsLinkLocalUnicast():
		return 1
	}
	return 2
}

// outdatedBy returns an error if the port has changed in a way that matters. Another address of the
// same rank does not.
func (b *binding) outdatedBy(now *target, wantedGID netip.Addr) error {
	switch {
	case now.State != stateActive:
		return fmt.Errorf("port %s went to state %s", now.name(), now.State)
	case now.MTU != b.MTU:
		return fmt.Errorf("the MTU of %s changed from %d to %d", now.name(), b.MTU, now.MTU)
	case now.LID != b.LID:
		return fmt.Errorf("the LID of %s changed from %#x to %#x", now.name(), b.LID, now.LID)
	case b.pkeyIndex >= len(now.pkeyTable) || now.pkeyTable[b.pkeyIndex] != b.PKey:
		return fmt.Errorf("%s no longer has P_Key %v at index %d", now.name(), b.PKey, b.pkeyIndex)
	case b.InfiniBand || wantedGID.IsValid():
		return nil
	}
	for _, dev := range now.netdevs {
		_, best := bestAddress([]*netdev{dev}, netip.Addr{})
		if (now.ifindex == 0 || now.ifindex == dev.Index) && rank(best.Addr) > rank(b.GID.Addr()) {
			return fmt.Errorf("%s has a better address than %v: %v", dev.Name, b.GID.Addr(), best.Addr)
		}
	}
	return nil
}
