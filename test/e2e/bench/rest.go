package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
)

// restWindow spans several periods of each of the plugin's timers.
const restWindow = time.Minute

// rest measures what the plugin costs on a full node where nothing happens.
func (b *bench) rest() {
	b.plugin.Start()
	pod := b.runPod(node.Guaranteed, 1020)
	b.wantPlacement(pod.Run("app", 1000), withPlugin)
	pod.Run("sidecar-0", 10)
	pod.Run("sidecar-1", 10)
	b.runShared(79, 3)
	fmt.Printf("The plugin saw 240 containers start in 80 pods, one pinned, then idled %v.\n\n", restWindow)

	began, before := time.Now(), b.pluginCPUTime()
	time.Sleep(restWindow)
	share := (b.pluginCPUTime() - before).Seconds() / time.Since(began).Seconds()
	fmt.Printf("CPU            %7.3f%% of one CPU (target: under 0.1%%)\n", 100*share)
	fmt.Printf("resident       %7.1f MiB (target: at most 25)\n", b.pluginMiB("VmRSS"))
	fmt.Printf("peak resident  %7.1f MiB\n", b.pluginMiB("VmHWM"))
}

// pluginCPUTime reads the process's CPU clock, since /proc counts only in ticks.
func (b *bench) pluginCPUTime() time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) encodes it
	var now unix.Timespec
	check.OK(b.t, unix.ClockGettime(int32(^b.plugin.PID()<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}

func (b *bench) pluginMiB(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.plugin.PID()))
	check.OK(b.t, err)
	_, value, _ := strings.Cut(string(status), field+":")
	var kib float64
	_, err = fmt.Sscan(value, &kib)
	check.OK(b.t, err)
	return kib / 1024
}
