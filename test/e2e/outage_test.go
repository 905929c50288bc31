package e2e

import (
	"syscall"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
)

func TestKillingThePluginMovesNothing(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, f *fixture) {
		f.wantNothingMovedBy(func() { f.plugin.Stop(syscall.SIGKILL) })
	})
}

func TestPluginExitMovesNothing(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, f *fixture) {
		f.wantNothingMovedBy(f.plugin.Quit)
	})
}

func (f *fixture) wantNothingMovedBy(endPlugin func()) {
	pinned := f.runPinned("pinned")
	wantUnmoved := func() {
		f.t.Helper()
		f.wantCPUs(pinned, f.exclusive)
		f.wantCPUs(f.bystander, f.rest)
		f.wantQuotas(pinned, node.NoQuota, node.NoQuota)
		f.wantHolder(pinned)
	}
	endPlugin()
	wantUnmoved()
	f.plugin.Start()
	wantUnmoved()
	f.wantRefused(f.RunPod("rival", node.Guaranteed, 1000))
}

// The runtime does not list stopped containers, so only the checkpoint knows.
func TestStoppedContainerKeepsItsCPUWhileThePluginIsAway(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, f *fixture) {
		crashed := f.runPinned("web")
		crashed.Crash()
		f.plugin.Stop(syscall.SIGKILL)
		f.plugin.Start()
		f.wantRefused(f.RunPod("rival", node.Guaranteed, 1000))
		f.wantBornPinned(crashed.Pod.Run("app", 1000))
	})
}

func TestContainerStartedWhileThePluginIsAwayIsPinnedLate(t *testing.T) {
	onEachRuntime(t, func(t *testing.T, f *fixture) {
		f.plugin.Quit()
		late := f.runGuaranteed("late", 1000)
		f.wantBornOn(late, f.CPUs)

		f.plugin.Start()
		f.awaitCPUs(late, f.exclusive)
		f.awaitCPUs(f.bystander, f.rest)
		f.awaitQuotas(late, node.NoQuota, node.NoQuota)
		if holder := f.wantHolder(late); !holder.Late {
			t.Errorf("the status has %+v, want it marked late", holder)
		}
	})
}

func TestRuntimeRestart(t *testing.T) {
	onEachRuntime(t, func(_ *testing.T, f *fixture) {
		pinned := f.runPinned("before")
		f.StopRuntime()
		f.plugin.AwaitDisconnected()
		f.StartRuntime()
		f.plugin.AwaitSynchronized()

		f.wantCPUs(pinned, f.exclusive)
		f.wantCPUs(f.bystander, f.rest)
		f.wantQuotas(pinned, node.NoQuota, node.NoQuota)
		next := f.RunPod("after", node.Guaranteed, 1000)
		f.wantRefused(next)

		// containerd sends no StopPodSandbox for a pod from before its restart.
		// The end of the pod's cgroup is the only sign.
		pinned.Complete()
		pinned.Pod.Finish()
		f.awaitWholePool()
		f.wantBornPinned(next.Run("app", 1000))
	})
}
