package qpg

import (
	"errors"
	"testing"

	"github.com/goipoib/goipoib/verbs"
)

var errFull, errGone = errors.New("no more QPs"), errors.New("the device is gone")

// fakeDevice hands out QP numbers, and does nothing else. By default it counts upward, as rxe does.
type fakeDevice struct {
	verbs.Device
	sourceQPN bool
	reuse     bool                     // give the lowest free number
	foreign   func(qpn verbs.QPN) bool // another program gets this number first
	limit     int                      // of open QPs, unless zero
	gone      bool                     // closing fails

	last    verbs.QPN
	open    map[verbs.QPN]*fakeQP
	created int
}

type fakeQP struct {
	verbs.QP
	device  *fakeDevice
	qpn     verbs.QPN
	config  verbs.QPConfig
	started *verbs.Activation
}

// use readies a device, and requires that the test leave no QP open.
func (d *fakeDevice) use(t *testing.T) *fakeDevice {
	d.open, d.last = map[verbs.QPN]*fakeQP{}, max(d.last, 0x10)
	t.Cleanup(func() {
		if len(d.open) > 0 {
			t.Errorf("%d QPs were left open", len(d.open))
		}
	})
	return d
}

func (d *fakeDevice) Caps() verbs.Caps { return verbs.Caps{SourceQPN: d.sourceQPN} }

func (d *fakeDevice) CreateQP(cfg verbs.QPConfig) (verbs.QP, error) {
	if d.limit > 0 && len(d.open) == d.limit {
		return nil, errFull
	}
	qpn := d.last + 1
	for d.open[qpn] != nil || d.foreign != nil && d.foreign(qpn) {
		qpn++
	}
	if !d.reuse {
		d.last = qpn
	}
	d.created++
	d.open[qpn] = &fakeQP{device: d, qpn: qpn, config: cfg}
	return d.open[qpn], nil
}

func (q *fakeQP) Number() verbs.QPN { return q.qpn }

func (q *fakeQP) Start(a verbs.Activation) error {
	q.started = &a
	return nil
}

func (q *fakeQP) Close() error {
	if q.device.open[q.qpn] != q {
		panic("a QP was closed twice")
	}
	if delete(q.device.open, q.qpn); q.device.gone {
		return errGone
	}
	return nil
}
