//go:build !cgo

package ibv

import (
	"fmt"

	"github.com/goipoib/goipoib/verbs"
)

var errNoCgo = fmt.Errorf("%w: this program was built without cgo; install gcc and build it with CGO_ENABLED=1", ErrUnavailable)

func open(verbs.Options) (verbs.Device, error) { return nil, errNoCgo }
func devices() ([]PortInfo, error)             { return nil, errNoCgo }
func find(string) (PortInfo, error)            { return PortInfo{}, errNoCgo }
