package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestNoQdiscUntilOneIsAdded(t *testing.T) {
	t.Parallel()
	l := newLab(t, 2, "tc")
	a, b := up(t, l.Hosts[0]), up(t, l.Hosts[1])
	a.IP("link set gib0 down", "link set gib0 up")
	a.Reach(time.Second, b.Over)
	if shown := a.Run("tc qdisc show dev gib0"); !strings.HasPrefix(shown, "qdisc noqueue") {
		t.Errorf("by default:\n%s", shown)
	}

	a.Run("tc qdisc replace dev gib0 root tbf rate 1gbit burst 128k limit 1m")
	a.Transfer(b.Host, b.Over, 1<<20)
	if shown := a.Run("tc -s qdisc show dev gib0"); !strings.HasPrefix(shown, "qdisc tbf") || strings.Contains(shown, "Sent 0 bytes") {
		t.Errorf("after adding one:\n%s", shown)
	}
}
