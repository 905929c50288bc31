package main

import "time"

// shortestGap is far longer than one turn of the loop, even where reading the clock is a system call.
const shortestGap = 10 * time.Microsecond

// gaps are the times in which a polling loop did not run, and so would have let packets pile up.
type gaps struct {
	polled, lost, longest time.Duration
	over100us, over1ms    int
}

// poll reads the clock without a pause for at least d. It never sleeps, so no hypervisor has to wake its CPU.
func poll(d time.Duration, clock func() time.Duration) gaps {
	var seen gaps
	for last := clock(); seen.polled < d; {
		now := clock()
		seen.add(now - last)
		last = now
	}
	return seen
}

func (g *gaps) add(turn time.Duration) {
	g.polled += turn
	g.longest = max(g.longest, turn)
	if turn > shortestGap {
		g.lost += turn
	}
	if turn > 100*time.Microsecond {
		g.over100us++
	}
	if turn > time.Millisecond {
		g.over1ms++
	}
}

func (g *gaps) lostPerSecond() time.Duration {
	return time.Duration(float64(g.lost) / g.polled.Seconds())
}
