package ipoib

import (
	"errors"

	"github.com/goipoib/goipoib/internal/host"
	"github.com/goipoib/goipoib/internal/tun"
	"github.com/goipoib/goipoib/verbs"
)

// recovery is the state of the effort to have a fabric.
type recovery struct {
	whyNot     error // nil while there is a fabric
	connecting bool
	count      uint64
	last       facts // of the latest fabric; zero until there has been one
}

// attempt is the outcome of connecting.
type attempt struct {
	fabric *fabric
	err    error
}

// checkFabric rebuilds the fabric side if it is absent or at fault.
func (i *Interface) checkFabric() {
	if i.fabric == nil {
		i.endIf(i.setCarrier(false))
		i.reconnect(nil)
	} else if err := i.fabric.device.Check(); err != nil {
		i.lose(err)
	}
}

// lose gives up the fabric. The carrier stays for now, because most rebuilds take only milliseconds, and
// the TUN's queues hold the packets meanwhile.
func (i *Interface) lose(cause error) {
	if errors.Is(cause, tun.ErrDeleted) {
		i.end(host.ErrGone)
		return
	}
	i.log.Warn("rebuilding the fabric side", "cause", cause)
	i.recovery.whyNot = cause
	i.reconnect(i.release())
}

// release stops the fabric, if there is one, and returns it to be closed.
func (i *Interface) release() *fabric {
	f := i.fabric
	if f != nil {
		f.stop()
		i.fabric, i.neighbors.fabric = nil, nil
	}
	return f
}

// reconnect closes the old fabric and opens another, away from the loop because both can block.
func (i *Interface) reconnect(old *fabric) {
	if i.recovery.connecting {
		return
	}
	i.recovery.connecting = true
	i.helpers.Go(func() {
		i.discard(old)
		f, err := i.connector.connect(i.ctx)
		select {
		case i.connected <- attempt{f, err}:
		case <-i.ctx.Done():
			i.discard(f)
		}
	})
}

func (i *Interface) discard(f *fabric) {
	if err := f.close(); err != nil {
		i.log.Debug("the fabric side did not close cleanly", "error", err)
	}
}

func (i *Interface) conclude(a attempt) {
	i.recovery.connecting = false
	if a.err != nil {
		i.failed(a.err)
	} else if err := i.adopt(a.fabric); err != nil {
		i.lose(err)
	} else {
		i.followLink()
	}
}

func (i *Interface) failed(cause error) {
	if old := i.recovery.whyNot; old == nil || old.Error() != cause.Error() || i.local.carrier {
		i.log.Warn("no carrier", "reason", cause)
	}
	i.recovery.whyNot = cause
	i.endIf(i.setCarrier(false))
}

// adopt puts a fabric to work. If it fails, the fabric is still the interface's to release.
func (i *Interface) adopt(f *fabric) error {
	i.fabric, i.neighbors.fabric = f, f
	i.refreshAllowed()
	if err := i.cfg.checkPeers(f); err != nil {
		i.log.Warn("some peers are out of reach", "error", err)
	}
	if err := f.start(i.tun, &i.cfg); err != nil {
		return err
	}
	f.memberships.want(i.local.groups)
	if err := errors.Join(i.local.fit(&f.facts), i.setCarrier(true)); err != nil {
		return err
	}
	if i.recovery.last.port != (verbs.Port{}) {
		i.recovery.count++
	}
	i.recovery.whyNot, i.recovery.last = nil, f.facts
	i.neighbors.resume()
	i.log.Info("carrier on", "provider", f.provider, "device", f.port.Device, "gid", f.port.GID, "qpn", f.link.QPN(),
		"pkey", f.port.PKey, "mtu", i.local.state.MTU, "fabric_mtu", f.mtu,
		"rss", max(1, len(f.rss)), "tss", max(1, len(f.tss)))
	return nil
}

func (i *Interface) setCarrier(on bool) error {
	if on == i.local.carrier {
		return nil
	}
	i.local.carrier = on
	return i.tun.SetCarrier(on)
}
