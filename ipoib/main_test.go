package ipoib

import (
	"testing"

	"github.com/goipoib/goipoib/internal/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }
