package ipoib

import (
	"net/netip"
	"testing"

	"github.com/goipoib/goipoib/verbs"
)

func portAt(gid string, infiniBand bool, pkey verbs.PKey) *verbs.Port {
	return &verbs.Port{GID: verbs.GIDOf(netip.MustParseAddr(gid)), InfiniBand: infiniBand, PKey: pkey}
}

func TestFabricGroups(t *testing.T) {
	for _, c := range []struct {
		port        *verbs.Port
		group, want string
	}{
		{portAt("192.0.2.1", false, 0xFFFF), "255.255.255.255", "239.192.255.255"},
		{portAt("192.0.2.1", false, 0x0102), "255.255.255.255", "239.192.129.2"},
		{portAt("192.0.2.1", false, 0xFFFF), "224.0.0.1", "239.193.255.141"},
		{portAt("192.0.2.1", false, 0x8001), "ff02::1:ff12:3456", "239.193.1.69"},
		{portAt("2001:db8::1", false, 0x8001), "239.255.255.250", "ff12:401b:8001::fff:fffa"},
		{portAt("fe80::1", true, 0x7FFF), "255.255.255.255", "ff12:401b:ffff::ffff:ffff"},
	} {
		if got := fabricGroup(c.port, netip.MustParseAddr(c.group)).Addr().String(); got != c.want {
			t.Errorf("%s on %v: got %s, want %s", c.group, c.port.GID, got, c.want)
		}
	}
}

func TestLinkLocalAddresses(t *testing.T) {
	for want, port := range map[string]*verbs.Port{
		"fe80::202:c903:1:2345":   portAt("fe80::2:c903:1:2345", true, 0),
		"fe80::200:ffff:c000:201": portAt("192.0.2.1", false, 0),
	} {
		if got := linkLocalFor(port, "", 0).String(); got != want {
			t.Errorf("%v: got %s, want %s", port.GID, got, want)
		}
	}
	one := portAt("2001:db8:1::1", false, 0)
	distinct := map[netip.Addr]bool{
		linkLocalFor(one, "", 0): true, linkLocalFor(one, "", 1): true, linkLocalFor(one, "red", 0): true,
		linkLocalFor(one, "blue", 0): true, linkLocalFor(portAt("2001:db8:2::1", false, 0), "", 0): true,
	}
	if len(distinct) != 5 {
		t.Errorf("five hosts share the addresses %v", distinct)
	}
}
