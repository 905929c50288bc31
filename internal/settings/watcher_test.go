package settings

import (
	"testing"
	"testing/synctest"
)

func TestAReadThatHangsIsWaitedForOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r reader[int]
		disk, reads := make(chan struct{}), 0
		read := func() int {
			<-disk
			reads++
			return reads
		}
		for range 3 {
			if _, finished := r.read(read); finished {
				t.Fatal("it did not hang")
			}
		}
		close(disk)
		for _, want := range []int{1, 2} {
			if got, finished := r.read(read); got != want || !finished {
				t.Errorf("got read %d, finished %t; want read %d", got, finished, want)
			}
		}
	})
}
