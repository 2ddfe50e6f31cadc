// Package ipoib runs an IP interface over RDMA datagrams (RFC 4391): a multi-queue TUN, bridged to a group
// of UD queue pairs.
//
// Packets move on rings, which share no lock and never wait. Everything else happens in one control loop,
// which answers the rings' questions by publishing pointers. The TUN, the neighbours and the counters last
// as long as the Interface; the fabric side is rebuilt whole whenever anything is wrong with it.
package ipoib

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/goipoib/goipoib/internal/host"
	"github.com/goipoib/goipoib/internal/rtnl"
	"github.com/goipoib/goipoib/internal/throttle"
	"github.com/goipoib/goipoib/internal/tun"
	"github.com/goipoib/goipoib/verbs"
)

var errClosed = errors.New("the interface is closed")

// Interface is a running interface. Its methods are safe for concurrent use.
type Interface struct {
	log       *slog.Logger
	layout    *layout
	board     *board
	connector *connector
	namespace *host.Namespace
	tun       *tun.Device
	link      *host.Link
	underlay  *rtnl.Events

	ctx     context.Context
	end     context.CancelCauseFunc
	loop    sync.WaitGroup // the control loop
	helpers sync.WaitGroup // what waits or blocks on its behalf
	closing sync.Once
	timer   *time.Timer

	linkChanged, underlayChanged signal
	connected                    chan attempt

	mu        sync.Mutex // held by the control loop while it handles an event, and guards the rest
	cfg       Config
	local     *local
	neighbors *neighbors
	fabric    *fabric // nil without carrier; only the control loop changes it
	recovery  recovery
}

// Open creates an interface and brings it up. If the device exists but is not ready, it starts without carrier.
func Open(cfg Config) (*Interface, error) { return open(cfg, nil) }

// open takes the provider from cfg, unless given one.
func open(cfg Config, provider func(verbs.Options) (verbs.Device, error)) (*Interface, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg = cfg.clone()
	layout, err := newLayout(&cfg)
	if err != nil {
		return nil, err
	}
	i := &Interface{
		cfg: cfg, layout: layout, board: newBoard(),
		log:         throttle.Logger(cmp.Or(cfg.Log, slog.Default())).With("interface", cfg.Name),
		linkChanged: newSignal(), underlayChanged: newSignal(), connected: make(chan attempt),
		timer: time.NewTimer(0),
	}
	i.ctx, i.end = context.WithCancelCause(context.Background())
	i.connector = &connector{
		cfg: cfg, layout: layout, board: i.board, log: i.log, provider: provider,
		pace: rate.NewLimiter(connectRate, connectBurst),
	}
	if err := i.start(); err != nil {
		return nil, errors.Join(err, i.Close())
	}
	return i, nil
}

func (i *Interface) start() error {
	if err := i.createLink(); err != nil {
		return err
	}
	if err := i.watchKernel(); err != nil {
		return err
	}
	if err := i.connectFirst(); err != nil {
		return err
	}
	if err := i.local.start(); err != nil {
		return err
	}
	i.locked(i.followLink)
	i.loop.Go(i.control)
	return nil
}

// connectFirst fails for whatever waiting would not cure. Later attempts never give up.
func (i *Interface) connectFirst() error {
	f, err := i.connector.connect(i.ctx)
	if errors.Is(err, verbs.ErrNotReady) {
		i.failed(err)
		return nil
	}
	if err != nil {
		return err
	}
	if err := i.cfg.suits(f); err != nil {
		i.discard(f)
		return err
	}
	return i.adopt(f)
}

func (i *Interface) createLink() (err error) {
	if i.namespace, err = host.OpenNamespace(i.cfg.Netns); err != nil {
		return err
	}
	err = i.namespace.Do(func() (err error) {
		i.tun, err = tun.Create(i.cfg.Name, max(1, len(i.layout.tss)), len(i.layout.rss)+1, i.cfg.enabled(offloadTSO))
		return err
	})
	if err != nil {
		return err
	}
	if i.link, err = host.OpenLink(i.namespace, i.tun.Index); err != nil {
		return err
	}
	i.board.coalesce.Store(i.cfg.enabled(offloadGRO) && i.tun.TSO)
	i.local = &local{link: i.link, log: i.log, cfg: &i.cfg}
	i.neighbors = newNeighbors(i.local, i.board, i.log)
	return i.tun.SetCarrier(false)
}

// Done is closed when the interface ends, by Close or by itself.
func (i *Interface) Done() <-chan struct{} { return i.ctx.Done() }

// Err says why the interface ended by itself, and is nil otherwise. It must still be closed.
func (i *Interface) Err() error {
	if err := context.Cause(i.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// Close deletes the interface, and returns once nothing of it is running.
func (i *Interface) Close() (err error) {
	i.closing.Do(func() {
		i.end(errClosed)
		i.loop.Wait()

		i.mu.Lock()
		f := i.release()
		i.timer.Stop()
		if i.link != nil {
			i.link.Close()
		}
		if i.underlay != nil {
			err = i.underlay.Close()
		}
		if i.tun != nil {
			i.tun.Close()
		}
		if i.namespace != nil {
			i.namespace.Close()
		}
		i.mu.Unlock()

		err = errors.Join(err, f.close())
		i.helpers.Wait()
	})
	return err
}
