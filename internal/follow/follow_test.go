package follow

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestPeriodsEndTogetherHoweverLongARunTook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := epoch
		t.Cleanup(func() { epoch = before })
		epoch = time.Now()

		short, long := Every(2*time.Second), Every(4*time.Second)
		if got := short(nil); got != 2*time.Second {
			t.Errorf("on a tick the pause is %v, want a whole period", got)
		}
		time.Sleep(2300 * time.Millisecond) // on the test's own clock
		if want := 1700 * time.Millisecond; short(nil) != want || long(nil) != want {
			t.Errorf("the pauses are %v and %v, want %v for both", short(nil), long(nil), want)
		}
	})
}
