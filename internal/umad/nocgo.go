//go:build !cgo

package umad

import (
	"errors"
	"time"
)

var errNoCgo = errors.New("this goipoib was built with CGO_ENABLED=0, so it cannot load libibumad; rebuild it with cgo")

// Port is never open in a build without cgo.
type Port struct{}

// Query fails: it needs cgo.
func Query(string, int) (Attributes, error) { return Attributes{}, errNoCgo }

// Open fails: it needs cgo.
func Open(string, int) (*Port, error) { return nil, errNoCgo }

// Send fails: it needs cgo.
func (*Port) Send(*Request) error { return errNoCgo }

// Receive fails: it needs cgo.
func (*Port) Receive(time.Duration) (*Message, error) { return nil, errNoCgo }

// Close does nothing.
func (*Port) Close() {}
