package soft

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/goipoib/goipoib/verbs"
)

func (r *rig) neighborState(addr netip.Addr) int {
	r.t.Helper()
	entries, err := netlink.NeighList(r.link.Attrs().Index, netlink.FAMILY_ALL)
	check(r.t, err)
	for _, entry := range entries {
		if entry.IP.Equal(addr.AsSlice()) {
			return entry.State
		}
	}
	return netlink.NUD_NONE
}

func TestAddressHandleHasTheKernelSeekItsNextHop(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig) {
		silent, gateway, beyond := r.remote.Next(), r.remote.Next().Next(), ip("2001:db8:ffff::1")
		if r.a.Is4() {
			beyond = ip("203.0.113.1")
		}
		check(t, netlink.RouteAdd(&netlink.Route{
			LinkIndex: r.link.Attrs().Index, Dst: netlink.NewIPNet(beyond.AsSlice()), Gw: gateway.AsSlice(),
		}))
		d := r.open(verbs.Options{})
		for _, dest := range []netip.Addr{r.remote, silent, beyond} {
			_, err := d.CreateAH(verbs.Route{GID: verbs.GIDOf(dest)})
			check(t, err)
		}
		for addr, want := range map[netip.Addr]int{
			r.remote: netlink.NUD_PERMANENT, silent: netlink.NUD_INCOMPLETE, gateway: netlink.NUD_INCOMPLETE, beyond: netlink.NUD_NONE,
		} {
			if got := r.neighborState(addr); got != want {
				t.Errorf("%v is in state %#x, want %#x", addr, got, want)
			}
		}
	})
}
