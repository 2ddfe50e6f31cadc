package arp

import (
	"net/netip"
	"testing"

	"github.com/goipoib/goipoib/verbs"
)

func TestLinkAddr(t *testing.T) {
	a := theirsLink
	if a.Flags() != 0x80 || a.QPN() != 0x404 || a.GID().String() != "fe80::2:c903:1:2345" ||
		a.String() != "80:00:04:04:fe:80:00:00:00:00:00:00:00:02:c9:03:00:01:23:45" {
		t.Errorf("%v has flags %#x, QPN %v and GID %v", a, a.Flags(), a.QPN(), a.GID())
	}
}

func TestMGID(t *testing.T) {
	for _, c := range []struct {
		group string
		pkey  verbs.PKey
		want  string
	}{
		{"255.255.255.255", 0xFFFF, "ff12:401b:ffff::ffff:ffff"},
		{"224.0.0.1", 0xFFFF, "ff12:401b:ffff::1"},
		{"224.0.0.2", 0x8000, "ff12:401b:8000::2"},
		{"239.255.255.250", 0x0001, "ff12:401b:8001::fff:fffa"},
		{"ff02::1", 0xFFFF, "ff12:601b:ffff::1"},
		{"ff02::1:ff12:3456", 0xFFFF, "ff12:601b:ffff::1:ff12:3456"},
		{"ff05::1:3", 0xFFFF, "ff12:601b:ffff::1:3"},
		{"ff3e:1:2:3:4:5:6:7", 0xFFFF, "ff12:601b:ffff:3:4:5:6:7"},
	} {
		if got := MGID(netip.MustParseAddr(c.group), c.pkey); got.String() != c.want {
			t.Errorf("%s in partition %v is %v, want %s", c.group, c.pkey, got, c.want)
		}
	}
}

func TestSolicitedNode(t *testing.T) {
	if got := SolicitedNode(netip.MustParseAddr("4037::1:800:200e:8c6c")); got.String() != "ff02::1:ff0e:8c6c" {
		t.Errorf("the example of RFC 4291 gives %v", got)
	}
}
