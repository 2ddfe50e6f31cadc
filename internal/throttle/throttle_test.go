package throttle

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestRepeatsAreLimitedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := Logger(slog.New(slog.NewTextHandler(&out, nil)))
		for n := range 100 {
			log.With("n", n).Warn("fault")
		}
		log.Warn("other")
		time.Sleep(interval)
		log.Warn("fault")
		text := out.String()
		if strings.Count(text, "msg=fault") != burst+1 || !strings.Contains(text, "msg=other") || !strings.HasSuffix(text, "suppressed=95\n") {
			t.Errorf("logged:\n%s", text)
		}
	})
}
