package ipoib

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/goipoib/goipoib/arp"
	"github.com/goipoib/goipoib/internal/tun"
	"github.com/goipoib/goipoib/verbs"
)

const directoryCheckInterval = 2 * time.Second

// The values of Snapshot.TSSMode.
const (
	noTSS       = "none"
	hardwareTSS = "hardware"
	softwareTSS = "software"
)

// facts describe a fabric, and never change.
type facts struct {
	provider  string
	port      verbs.Port
	link      arp.LinkAddr // ours
	broadcast membership
	mtu       int // of an IP packet
	tssMode   string
	maskSize  int
	// advertisement lacks the MTU, which is the interface's.
	advertisement arp.Advertisement
}

// fabric is everything that depends on the device. It is connected, started, stopped and closed, once.
type fabric struct {
	facts
	layout *layout
	board  *board
	log    *slog.Logger

	device    verbs.Device
	directory directory
	memory    verbs.Memory
	parent    verbs.QP
	rss, tss  []verbs.QP

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup // whatever blocks on the device or the directory
	faults chan error

	rings       *rings
	stations    *stations
	groups      *groups
	memberships *memberships
	hops        map[netip.Addr]*hop // of the neighbours that have been sent to
	steer       bool
}

func newFabric(ctx context.Context, layout *layout, board *board, log *slog.Logger) *fabric {
	f := &fabric{layout: layout, board: board, log: log, faults: make(chan error, 1), hops: map[netip.Addr]*hop{}}
	f.ctx, f.cancel = context.WithCancel(ctx)
	f.rings, f.stations, f.groups, f.memberships = &rings{fabric: f}, newStations(f), newGroups(f), newMemberships(f)
	return f
}

// qps returns the QPs in the order of layout.seats: the parent, which must be closed last, is last.
func (f *fabric) qps() []verbs.QP { return slices.Concat(f.rss, f.tss, []verbs.QP{f.parent}) }

// start sets the rings and the background tasks going.
func (f *fabric) start(device *tun.Device, cfg *Config) error {
	f.steer = cfg.enabled(offloadSteering)
	if err := f.rings.start(device, cfg.BusyPoll); err != nil {
		return err
	}
	f.groups.setPeers(cfg.Peers)
	f.tasks.Go(f.memberships.maintain)
	if f.port.InfiniBand {
		f.tasks.Go(f.watchDirectory)
	}
	return nil
}

func (f *fabric) watchDirectory() {
	ticker := time.NewTicker(directoryCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-ticker.C:
			if err := f.directory.check(f.ctx); err != nil {
				f.fail(err)
				return
			}
		}
	}
}

// fail asks the control loop for a rebuild. Any goroutine may call it.
func (f *fabric) fail(cause error) { offer(f.faults, cause) }

// fellBack notes an offload that failed in use. Any goroutine may call it.
func (f *fabric) fellBack(offload verbs.Offload, cause error) {
	f.board.fallbacks[offload].Add(1)
	f.log.Warn("an offload failed: carrying on without it", "offload", offload, "error", cause)
}

// stop is quick, and after it nothing touches the TUN.
func (f *fabric) stop() {
	f.cancel()
	f.rings.stop()
}

// close releases a fabric that is stopped or was never started, however far it was built. It can block.
func (f *fabric) close() error {
	if f == nil {
		return nil
	}
	f.cancel()
	f.tasks.Wait()
	var errs []error
	for _, qp := range f.qps() {
		if qp != nil {
			errs = append(errs, qp.Close())
		}
	}
	errs = append(errs, f.stations.close())
	if f.memory != nil {
		errs = append(errs, f.memory.Close())
	}
	if f.directory != nil {
		errs = append(errs, f.directory.close())
	}
	if f.device != nil {
		errs = append(errs, f.device.Close())
	}
	return errors.Join(errs...)
}
