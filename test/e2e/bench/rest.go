package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/process"
)

const (
	// restWindow is a whole number of periods of each of the plugin's timers, and of Go's collection when idle.
	restWindow = 2 * time.Minute
	// settleTime is how long the plugin can take to get to know new pods or processes, which is not rest.
	settleTime = 35 * time.Second

	crowdSize = 50_000
	// crowdKiB is more than one idle busybox takes, with the kernel's share.
	crowdKiB = 200
	// usualPIDMax is the kernel's default. A PID namespace is bound by the host's limit, and cannot read it.
	usualPIDMax = "32768"
)

// rest measures what the plugin costs on a full node where nothing happens.
func (b *bench) rest() {
	b.plugin.Start()
	b.fillNode()
	fmt.Printf("The plugin saw 240 containers start in 80 pods, one pinned, then idled for %v in each case.\n\n", restWindow)

	alone := b.percentOfOneCPU()
	fmt.Printf("CPU, no kubelet  %7.3f%% of one CPU (target: at most 0.1%%)\n", alone)
	kubelet := b.startIdleKubelet()
	beside := b.percentOfOneCPU()
	fmt.Printf("CPU, a kubelet   %7.3f%% of one CPU (target: at most 0.1%%)\n", beside)
	fmt.Printf("resident         %7.1f MiB (target: at most 25)\n", b.pluginMiB("VmRSS"))
	fmt.Printf("peak resident    %7.1f MiB\n", b.pluginMiB("VmHWM"))

	size := b.roomForCrowd()
	fmt.Printf("\nBeside %d more host processes, all idle (target: at most 1%% beside %d):\n\n", size, crowdSize)
	if size < crowdSize {
		fmt.Printf("--- SKIP: %d processes would take over half of the free PIDs or memory.\n\n", crowdSize)
	}
	defer b.startCrowd(size)()
	report := func(name string, without float64) {
		with := b.percentOfOneCPU()
		fmt.Printf("CPU, %-11s %7.3f%% of one CPU", name, with)
		if size < crowdSize {
			fmt.Printf(", which extrapolates to %.2f%%", without+(with-without)*crowdSize/float64(size))
		}
		fmt.Println()
	}
	report("a kubelet", beside)
	kubelet.Stop(syscall.SIGKILL)
	report("no kubelet", alone)
	fmt.Printf("resident         %7.1f MiB\n", b.pluginMiB("VmRSS"))
}

func (b *bench) fillNode() {
	pod := b.runPod(node.Guaranteed, 1020)
	b.wantPlacement(pod.Run("app", 1000), withPlugin)
	pod.Run("sidecar-0", 10)
	pod.Run("sidecar-1", 10)
	b.runShared(79, 3)
}

// startIdleKubelet starts a process that has only the name of one.
func (b *bench) startIdleKubelet() *process.Daemon {
	sleep, err := exec.LookPath("sleep")
	check.OK(b.t, err)
	kubelet := filepath.Join(node.Dir, "kubelet-bin", "kubelet")
	check.OK(b.t, errors.Join(os.Mkdir(filepath.Dir(kubelet), 0o755), os.Symlink(sleep, kubelet)))
	return process.Start(b.t, kubelet+".log", kubelet, "infinity")
}

// roomForCrowd leaves half of the machine's free PIDs and memory to others.
func (b *bench) roomForCrowd() int {
	pidMax, err := strconv.Atoi(cmp.Or(os.Getenv("E2E_PID_MAX"), usualPIDMax))
	check.OK(b.t, err)
	pidMax = min(pidMax, b.numberAfter("/proc/sys/kernel/pid_max", ""), b.numberAfter("/proc/sys/kernel/threads-max", ""))
	freePIDs := pidMax - b.numberAfter("/proc/loadavg", "/")
	return max(1, min(crowdSize, freePIDs/2, b.numberAfter("/proc/meminfo", "MemAvailable:")/crowdKiB/2))
}

// startCrowd starts processes that sleep. If stop is never called, they end with the node's PID namespace.
func (b *bench) startCrowd(size int) (stop func()) {
	busybox, err := exec.LookPath("busybox")
	check.OK(b.t, err)
	pids := make([]int, size)
	for i := range pids {
		// Unlike os/exec, this keeps no descriptor for each.
		pids[i], err = syscall.ForkExec(busybox, []string{"sleep", "1d"}, nil)
		check.OK(b.t, err)
	}
	return func() {
		for _, pid := range pids {
			check.OK(b.t, unix.Kill(pid, unix.SIGKILL))
			_, err := unix.Wait4(pid, nil, 0, nil)
			check.OK(b.t, err)
		}
	}
}

func (b *bench) percentOfOneCPU() float64 {
	time.Sleep(settleTime)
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
	return float64(b.numberAfter(fmt.Sprintf("/proc/%d/status", b.plugin.PID()), field+":")) / 1024
}

// numberAfter returns the number that follows a label in a file.
func (b *bench) numberAfter(file, label string) (number int) {
	text, err := os.ReadFile(file)
	check.OK(b.t, err)
	_, value, _ := strings.Cut(string(text), label)
	_, err = fmt.Sscan(value, &number)
	check.OK(b.t, err)
	return number
}
