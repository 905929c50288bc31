package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/process"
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
	fmt.Printf("The plugin saw 240 containers start in 80 pods, one pinned, then idled twice for %v.\n\n", restWindow)

	fmt.Printf("CPU            %7.3f%% of one CPU while it looks for a kubelet\n", b.percentOfOneCPU())
	b.startIdleKubelet()
	fmt.Printf("CPU            %7.3f%% of one CPU beside one (target: under 0.1%%)\n", b.percentOfOneCPU())
	fmt.Printf("resident       %7.1f MiB (target: at most 25)\n", b.pluginMiB("VmRSS"))
	fmt.Printf("peak resident  %7.1f MiB\n", b.pluginMiB("VmHWM"))
}

// startIdleKubelet starts a process that has only the name of one.
func (b *bench) startIdleKubelet() {
	sleep, err := exec.LookPath("sleep")
	check.OK(b.t, err)
	kubelet := filepath.Join(node.Dir, "kubelet-bin", "kubelet")
	check.OK(b.t, errors.Join(os.Mkdir(filepath.Dir(kubelet), 0o755), os.Symlink(sleep, kubelet)))
	process.Start(b.t, kubelet+".log", kubelet, "infinity")
}

func (b *bench) percentOfOneCPU() float64 {
	began, before := time.Now(), b.pluginCPUTime()
	time.Sleep(restWindow)
	return 100 * (b.pluginCPUTime() - before).Seconds() / time.Since(began).Seconds()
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
