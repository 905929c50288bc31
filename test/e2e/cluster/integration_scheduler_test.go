package cluster

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	daemon "github.com/nri-cpupin/nri-cpupin/test/e2e/internal/process"
)

// schedulerProgram is scheduler-plugins' kube-scheduler, renamed since the control plane has one of that name.
const schedulerProgram = "scheduler-plugins"

// testScheduler needs the exporter. It leaves 4 and 3 CPUs free on the two NUMA nodes, and asks for 5.
func testScheduler(t *testing.T) {
	program, err := exec.LookPath(schedulerProgram)
	if err != nil {
		t.Skipf("SKIPPED: this needs scheduler-plugins' kube-scheduler on PATH, named %s", schedulerProgram)
	}
	startScheduler(t, program)
	if cpuset.use(t).of("resident/app").cpus&cpuRange(8, 15) != 0 {
		remove(t, "resident") // an earlier test has moved it, and a new one goes to the first NUMA node
		cpuset.use(t)
	}
	create(t, guaranteed("holder", "5"))
	awaitTopology(t, cpuset.awaitPins(t, pins{"holder/app": 5}))

	// The control: by their number, the CPUs are enough.
	create(t, guaranteed("counted", "5"))
	cpuset.awaitPins(t, pins{"holder/app": 5, "counted/app": 5})
	remove(t, "counted")
	awaitTopology(t, cpuset.awaitPins(t, pins{"holder/app": 5}))

	aligned := guaranteed("aligned", "5")
	aligned.spec = object{"schedulerName": "numa-scheduler"}
	create(t, aligned)
	waiting := awaitPod(t, "aligned", func(p podInfo) error {
		return contains("its conditions", fmt.Sprint(p.Status.Conditions), "Unschedulable", "cannot align container")
	})
	t.Log(waiting.Status.Conditions)

	remove(t, "holder")
	pinned := cpuset.awaitPins(t, pins{"aligned/app": 5}).of("aligned/app").cpus
	check.OK(t, equal("its CPUs on the first NUMA node", pinned&cpuRange(0, 7), 0))
}

// startScheduler runs the example's configuration on the host, beside the control plane.
func startScheduler(t *testing.T, program string) {
	t.Helper()
	dir := t.TempDir()
	file := filepath.Join(dir, "scheduler.conf")
	config, err := os.ReadFile(filepath.Join(repository, "examples/numa-scheduling/scheduler.conf"))
	config = fmt.Appendf(config, "clientConnection: {kubeconfig: %q}\n", filepath.Join(stateDir, "kubeconfig"))
	check.OK(t, errors.Join(err, os.WriteFile(file, config, 0o600)))

	scheduler := daemon.Start(t, filepath.Join(dir, "log"), program, "--config", file, "--secure-port", "0")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(scheduler.Log())
		}
		if scheduler.Running() {
			scheduler.Stop(syscall.SIGTERM)
		}
	})
}
