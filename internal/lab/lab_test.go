package lab_test

import (
	"net"
	"os"
	"testing"

	"github.com/goipoib/goipoib/internal/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func TestIsolateLeavesOnlyLoopbackUp(t *testing.T) {
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, i := range interfaces {
		if up := i.Flags&net.FlagUp != 0; up != (i.Name == "lo") {
			t.Errorf("%s: %v", i.Name, i.Flags)
		}
	}
}

func TestHostsTalkAndLeaveNothing(t *testing.T) {
	lab.Require(t)
	var a, b *lab.Host
	var sleeper *lab.Process
	t.Run("lab", func(t *testing.T) {
		a, b = lab.Pair(t)
		a.Reach(lab.Patience, b.Under)
		a.Transfer(b, b.Under6, 1<<20)
		sleeper = a.Spawn("sleep", "600")
		if usage := sleeper.Usage(); usage.Threads != 1 {
			t.Errorf("sleep uses %+v", usage)
		}
	})
	if !sleeper.Exited() {
		t.Error("a process outlived its test")
	}
	if _, err := os.Stat("/run/netns/" + a.Netns); err == nil {
		t.Error("a namespace outlived its test")
	}
}
