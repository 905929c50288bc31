// Command probe is the task that the neighbours benchmark runs in a container.
// It prints how late it wakes up (p50, p99 and p99.9, in microseconds), how many
// loops a second it completes when it never sleeps, and the gaps that it sees
// when it polls: microseconds lost in a second, how many are over 100 us and over
// 1 ms, and the longest in microseconds.
//
// With the argument "forever" it only works and sleeps in turn, as a neighbour
// that serves requests.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	wakeUps  = 3000
	slice    = 500 * time.Microsecond
	busyTime = 2 * time.Second
	pollTime = 3 * time.Second
)

// sink keeps the compiler from dropping the work.
var sink uint64

func main() {
	runtime.LockOSThread()
	// By default the kernel may add 50 us to every sleep.
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0); err != nil {
		log.Fatal(err)
	}
	for slices.Contains(os.Args, "forever") {
		work(slice)
		oversleep(slice)
	}
	delays := make([]time.Duration, wakeUps)
	for i := range delays {
		work(slice)
		delays[i] = oversleep(slice)
	}
	slices.Sort(delays)
	permille := func(n int) int64 { return delays[wakeUps*n/1000].Microseconds() }
	throughput := work(busyTime)

	// Go preempts a goroutine every 10 ms. For a locked one that takes two thread switches, which would count as gaps.
	runtime.UnlockOSThread()
	began := time.Now()
	seen := poll(pollTime, func() time.Duration { return time.Since(began) })
	fmt.Println(permille(500), permille(990), permille(999), throughput,
		seen.lostPerSecond().Microseconds(), seen.over100us, seen.over1ms, seen.longest.Microseconds())
}

// work computes for at least d, and returns the loops done in a second.
func work(d time.Duration) int {
	began, loops := time.Now(), 0
	for ; time.Since(began) < d; loops++ {
		for range 1000 {
			sink = sink*6364136223846793005 + 1
		}
	}
	return int(float64(loops) / time.Since(began).Seconds())
}

// oversleep sleeps in the kernel rather than in Go's scheduler, and returns how
// much longer than d that took.
func oversleep(d time.Duration) time.Duration {
	began := time.Now()
	for left := d; left > 0; left = d - time.Since(began) {
		timeout := unix.NsecToTimespec(left.Nanoseconds())
		_ = unix.Nanosleep(&timeout, nil) // if a signal cuts it short, the loop resumes
	}
	return time.Since(began) - d
}
