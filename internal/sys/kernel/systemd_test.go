package kernel

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyASystemdThatIsSilentTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, renew, cancel := untilSilence(t.Context())
		defer cancel()
		for range 100 {
			time.Sleep(systemdTimeout / 2)
			renew()
		}
		if ctx.Err() != nil {
			t.Fatal("it has ended while each call was answered in time")
		}
		last := time.Now()
		<-ctx.Done()
		if waited := time.Since(last); waited != systemdTimeout {
			t.Errorf("the last call had %v", waited)
		}
	})
}
