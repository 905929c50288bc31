package plugin

import (
	"fmt"
	"syscall"
	"testing"
	"time"
)

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// The verdict is renewed every 30 s at rest, so each 3 ms of it cost 0.01% of a CPU.
func BenchmarkVerdict(b *testing.B) {
	n := newRig(b, "2x32x2", withCgroups)
	n.up()
	for i := range 20 {
		n.App(fmt.Sprint("pinned", i), 4000)
	}
	for i := range 90 {
		n.Burstable(fmt.Sprint("shared", i), 100)
	}
	start := cpuTime(b)
	for b.Loop() {
		n.clock.Add(time.Minute.Milliseconds())
		n.plugin.verifier.Reconcile(b.Context(), n.plugin.engine.View())
	}
	b.ReportMetric((cpuTime(b)-start).Seconds()*1000/float64(b.N), "cpu-ms/pass")
	if verdict := n.plugin.verifier.Verdict(); verdict == nil || !verdict.OK {
		b.Errorf("the verdict is %+v", verdict)
	}
}
