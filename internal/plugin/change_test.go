package plugin

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nodetest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/opentest"
)

func (n *rig) keptAside() int {
	files, _ := filepath.Glob(n.Dir + "/state/checkpoint.json.invalid-*")
	return len(files)
}

func TestDamagedCheckpoint(t *testing.T) {
	n := serving(t, withCgroups)
	first := n.App("first", 2000)
	db, web := n.App("db", 4000), n.App("web", 500)
	n.DeletePod(first.Pod) // so that db is not where it would be placed afresh
	n.Nudge()
	good := n.checkpoint()
	for i, damaged := range []string{"", good[:len(good)/2], strings.Replace(good, "2-3,6-7", "1-2,5-6", 1), strings.Replace(good, `"version": 1`, `"version": 2`, 1), "[[[["} {
		n.down()
		n.TakeUpdates()
		n.Put("state/checkpoint.json", damaged)
		n.Put("config.yaml", "onInvalidCheckpoint: fail")
		if _, err := New(n.params()); err == nil || !strings.Contains(err.Error(), "Delete it") || n.checkpoint() != damaged {
			t.Errorf("with fail: %v", err)
		}
		n.Put("config.yaml", "")
		n.up()
		n.WantUpdates(0)
		n.Want(db, "2-3,6-7", 0)
		n.Want(web, "0-1,4-5", 500)
		if n.keptAside() != min(i+1, 3) || !strings.Contains(n.checkpoint(), "2-3,6-7") {
			t.Errorf("%d files are kept aside, and the checkpoint is %s", n.keptAside(), n.checkpoint())
		}
	}
}

func TestSharedContainersCauseNoWrite(t *testing.T) {
	n := serving(t)
	db := n.Run(n.Pod("db", "", 2500), "app", 2000)
	n.Put("state/checkpoint.json", "")
	n.Finish(n.Run(db.Pod, "sidecar", 500))
	web := n.Run(n.Pod("web", "burstable", 1000), "app", 1000)
	n.Must(n.Resize(web, nritest.Resources(2000)))
	n.DeletePod(web.Pod)
	if n.pass(time.Minute); n.checkpoint() != "" {
		t.Error("it was written")
	}
}

func TestABadDiskFailsNoContainer(t *testing.T) {
	n := serving(t)
	n.Must(os.RemoveAll(n.Dir + "/state"))
	n.Want(n.App("db", 2000), "1,5", 0)
	n.Want(n.App("cache", 2000), "2,6", 0)
	n.wantLog("cannot be saved")
	n.Put("state/.keep", "")
	if n.pass(time.Second); !strings.Contains(n.checkpoint(), `"2,6"`) {
		t.Errorf("it was not saved later: %q", n.checkpoint())
	}
}

func TestHotplug(t *testing.T) {
	for _, whileDown := range []bool{false, true} {
		n := serving(t, withCgroups, configured("reservedCPUs: 0"))
		small, large, web := n.App("small", 2000), n.App("large", 4000), n.App("web", 500)
		plug := func(list string) {
			if !whileDown {
				n.SetOnline(list)
				n.pass(time.Second)
				return
			}
			n.down()
			n.SetOnline(list)
			n.up()
		}
		plug("0-5,7")
		n.Want(small, "1,5", 0)
		n.Want(large, "2-4,7", 0)
		n.wantLog("msg=moved", "pod=large")
		plug("0-3") // SMT off
		n.Want(small, "1-2", 0)
		n.Want(large, "0,3", 4000)
		plug("1-7") // SMT on, and the reserved CPU off
		n.Want(small, "1-2", 0)
		n.Want(large, "3-5,7", 0)
		n.Want(web, "6", 500)
	}
}

func TestNoOfflineCPUIsHandedOutBeforeThePoll(t *testing.T) {
	n := serving(t)
	n.SetOnline("0,2-4,6-7")
	db := n.App("db", 2000)
	n.SetOnline("0,2,4,6")
	if err := n.Resize(db, nritest.Resources(4000)); err == nil {
		t.Error("it has grown onto offline CPUs")
	}
	n.Want(db, "2,6", 0)
}

func TestNewCPUsJoinKubepodsAndWithheldOnesDoNot(t *testing.T) {
	n := serving(t, withCgroups, func(n *rig) {
		n.SetOnline("0-5")
		n.Put("cgroup/kubepods/cpuset.cpus", "0-4")
	})
	web := n.App("web", 500)
	n.Want(web, "0-4", 500)
	n.SetOnline("0-4")
	n.pass(time.Second)
	n.down()
	n.SetOnline("0-7")
	n.up()
	if n.Want(web, "0-4,6-7", 500); n.Cgroup("/kubepods", "cpuset.cpus") != "0-4,6-7" {
		t.Errorf("kubepods has %s", n.Cgroup("/kubepods", "cpuset.cpus"))
	}
}

func TestBadReservation(t *testing.T) {
	n := newRig(t, "1x4x2")
	n.SetOnline("0-6")
	for file, want := range map[string]string{
		"reservedCPUs: 7":        "line 1: reservedCPUs: CPU 7 is offline or unknown; choose from the online CPUs, 0-6",
		"reservedCPUs: 0-6":      "leaves nothing to pin",
		"enforcement: partition": "line 1: enforcement: partitions need",
	} {
		n.Put("config.yaml", file)
		if _, err := New(n.params()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", file, err, want)
		}
	}
	n.Put("config.yaml", "enforcement: auto")
	n.up()
	if r := n.report(); r.Enforcement != "cpuset" || !strings.Contains(r.EnforcementReason, "cgroup v2") {
		t.Errorf("auto gave %s: %s", r.Enforcement, r.EnforcementReason)
	}
}

func TestReload(t *testing.T) {
	// A ConfigMap is a link into a directory that the kubelet swaps.
	swap := func(n *rig, version, content string) {
		n.Put(version+"/config.yaml", content)
		n.Must(os.Symlink(version, n.Dir+"/..new"))
		n.Must(os.Rename(n.Dir+"/..new", n.Dir+"/..data"))
	}
	n := serving(t, func(n *rig) {
		swap(n, "one", "reservedCPUs: 0")
		n.Must(os.Symlink("..data/config.yaml", n.Dir+"/config.yaml"))
	})
	db := n.App("db", 2000)
	swap(n, "two", "reservedCPUs: 0-1")
	n.pass(time.Second)
	swap(n, "three", "reservedCPUs: 0-99")
	n.pass(time.Second)
	n.pass(time.Second)
	n.wantLog("the last good one is used", "line 1")
	n.Nudge()
	n.Want(db, "1,5", 0)
	if r := n.report(); r.ConfigValid || r.ReservedCPUs.String() != "0-1" || !strings.Contains(r.Containers[0].OutOfLine, "reserved") {
		t.Errorf("the report has %+v", r)
	}
	n.Finish(db)
	n.Want(n.Run(db.Pod, "app", 2000), "2,6", 0)
}

func TestObserve(t *testing.T) {
	n := serving(t, withCgroups, configured("mode: observe"))
	db, tooLarge := n.App("db", 2000), n.App("too-large", 6000)
	n.pass(time.Second)
	n.Want(db, "", 2000)
	n.Want(tooLarge, "", 6000)
	n.WantUpdates(0)
	n.wantLog("would be pinned", "pod=db")
	n.wantLog("would be refused")
	if r := n.report(); r.Containers[0].CPUs.String() != "1,5" || len(r.Waiting) != 1 || n.checkpoint() != "" {
		t.Errorf("the report has %+v, and the checkpoint %q", r, n.checkpoint())
	}
	n.Put("config.yaml", "mode: enforce")
	n.pass(time.Second)
	n.Want(db, "1,5", 0)
}

func TestTakeOverFromTheKubelet(t *testing.T) {
	n := serving(t, func(n *rig) {
		n.Put("kubelet/cpu_manager_state", `{"policyName":"static"}`)
		n.Put("kubelet/config.d/10-cpu.conf", "reservedSystemCPUs: 0,4")
	})
	cpus := func(list string) func(*api.Container) {
		return func(c *api.Container) { c.Linux.Resources.Cpu.Cpus = list }
	}
	db, web := n.Run(n.Pod("db", "", 2000), "app", 2000, cpus("3,6")), n.Run(n.Pod("web", "burstable", 500), "app", 500, cpus("0-7"))
	n.Must(n.Resize(web, &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: "0-2,4-5,7"}}))
	n.WantUpdates(0)
	n.wantLog("mode: standby", "static")
	if r := n.report(); r.Mode != node.Standby || r.ReservedCPUs.String() != "0,4" || !strings.Contains(r.ReservedFrom, "10-cpu.conf") {
		t.Errorf("the report has %+v", r)
	}
	n.Put("kubelet/cpu_manager_state", `{"policyName":"none"}`)
	n.pass(time.Second)
	n.Nudge()
	n.WantUpdates(1) // the quota
	n.Want(db, "3,6", 0)
	n.Want(web, "0-2,4-5,7", 500)
}

func TestDrift(t *testing.T) {
	n := newRig(t, "1x4x2")
	withCgroups(n)
	n.up()
	db, web := n.App("db", 2000), n.App("web", 500)
	n.SetCgroup(db.Linux.CgroupsPath, "cpu.max", "1000 100000")
	const edits = 2 * enforce.MaxRepairs
	for range edits {
		n.SetCgroup(web.Linux.CgroupsPath, "cpuset.cpus", "0-7")
		n.pass(4 * time.Second)
		n.Want(web, "0,2-4,6-7", 500)
	}
	n.Want(db, "1,5", 0)
	n.wantLog("another agent keeps changing")
	if r := n.report(); r.Counters.DriftRepairs != edits+1 || len(r.Contested) != 1 {
		t.Errorf("the report has %+v", r)
	}
	if n.pass(enforce.ContestMemory + time.Second); len(n.report().Contested) > 0 {
		t.Error("it is still reported")
	}
}

// At rest, the pods that inotify vouches for are left out of the check.
func TestDriftAfterARest(t *testing.T) {
	n := newRig(t, "1x4x2", withCgroups)
	n.up()
	db, web := n.App("db", 2000), n.App("web", 500)
	rest := func() {
		for range 4 {
			n.Must(n.plugin.engine.Tick(t.Context(), enforce.Drift))
		}
	}
	for _, edit := range []func(){
		func() { n.SetCgroup(web.Linux.CgroupsPath, "cpuset.cpus", "0-7") },
		func() { n.SetCgroup(db.Linux.CgroupsPath, "cpu.max", "1000 100000") },
		func() { n.SetCgroup(db.Pod.Linux.CgroupParent, "cpu.max", "1000 100000") },
		func() { n.SetCgroup(n.App("new", 500).Linux.CgroupsPath, "cpuset.cpus", "0-7") },
	} {
		rest()
		quotas := n.Dir + "/cgroup" + db.Linux.CgroupsPath + "/cpu.cfs_quota_us"
		if opens := opentest.Count(t, []string{quotas}, rest); opens != 0 {
			t.Errorf("a quota was read %d times at rest", opens)
		}
		before := n.report().Counters.DriftRepairs
		edit()
		n.Must(n.plugin.engine.Tick(t.Context(), enforce.Drift))
		if repairs := n.report().Counters.DriftRepairs - before; repairs != 1 {
			t.Errorf("after %d repairs, the next check made %d", before, repairs)
		}
		n.Want(db, "1,5", 0)
		n.Want(web, "0,2-4,6-7", 500)
	}
}

func TestReset(t *testing.T) {
	n := serving(t, withCgroups)
	db, web := n.App("db", 2000), n.App("web", 500)
	n.Must(n.reset())
	n.Server.AwaitPlugin(t)
	n.Want(db, "0-7", 2000)
	n.Want(web, "0-7", 500)
	if pod := n.Cgroup(db.Pod.Linux.CgroupParent, "cpu.max"); db.CPUs() != "0-7" || pod != "200000 100000" || n.checkpoint() != "" {
		t.Errorf("the spec has %s, the pod %s and the checkpoint %q", db.CPUs(), pod, n.checkpoint())
	}
}

// containerd lets no plugin register while it stops that plugin's container.
func TestAnUninstallWithoutTheRuntime(t *testing.T) {
	n := newRig(t, "1x4x2", withV2)
	n.up()
	db, web := n.App("db", 2000), n.App("web", 500)
	last := n.plugin.View()
	n.down()
	signalled, cancel := context.WithCancel(t.Context())
	cancel()
	n.Must(Uninstall(signalled, n.params(), last))
	n.Want(db, "0-7", 2000)
	n.Want(web, "0-7", 500)
	if pod := n.Cgroup(db.Pod.Linux.CgroupParent, "cpu.max"); pod != "200000 100000" || n.checkpoint() != "" {
		t.Errorf("the pod has %s, and the checkpoint is %q", pod, n.checkpoint())
	}
}

// Nobody refreshes the sandbox's figure, so the budget must come from elsewhere.
func TestResizedBeforeEnforcing(t *testing.T) {
	for _, observing := range []bool{true, false} {
		n := newRig(t, "1x4x2")
		if observing {
			n.Put("config.yaml", "mode: observe")
			n.up()
		} else {
			withCgroups(n)
		}
		pod := n.Pod("db", "", 2000)
		a, b := n.Run(pod, "a", 1000), n.Run(pod, "b", 1000)
		n.Must(cmp.Or(n.Resize(a, nritest.Resources(2000)), n.Resize(b, nritest.Resources(2000))))
		n.Put("config.yaml", "mode: enforce")
		if !observing {
			n.SetRequest(pod, 4000)
			n.up()
		}
		n.pass(time.Second)
		n.Nudge()
		n.Want(a, "1,5", 0)
		n.Want(b, "2,6", 0)
	}
}

func TestRebuildTellsAWaiterFromAPinnedContainer(t *testing.T) {
	n := serving(t)
	early := n.Pod("waiter", "", 2000)
	db := n.App("db", 6000)
	n.down()
	waiter := n.Run(early, "app", 2000)
	for _, config := range []string{"", "", "policyOptions: {strict-cpu-reservation: true}\nreservedCPUs: 0,4"} {
		n.Put("config.yaml", config)
		n.Put("state/checkpoint.json", "")
		n.up()
		n.Want(db, "1-3,5-7", 0)
		n.Want(waiter, "0,4", 2000)
		n.down()
	}
}

func TestCheckpointThatMissedAResize(t *testing.T) {
	n := newRig(t, "1x8x2")
	withCgroups(n)
	n.up()
	db, other := n.App("db", 2000), n.App("other", 2000)
	stale := n.checkpoint()
	n.Must(n.Resize(db, nritest.Resources(4000)))
	n.DeletePod(other.Pod)
	n.down()
	n.Put("state/checkpoint.json", stale)
	n.up()
	n.pass(0)
	n.Want(db, "1,3,9,11", 0)
}

func TestReservedCPUOfflineAndCheckpointDamaged(t *testing.T) {
	n := serving(t, configured("reservedCPUs: 0,4"))
	n.down()
	n.SetOnline("0-3")
	n.Put("state/checkpoint.json", "{")
	n.up()
	n.Want(n.App("db", 2000), "1-2", 0)
}

func TestTheKubeletsResizesAreNoContest(t *testing.T) {
	n := serving(t, withCgroups)
	db := n.App("db", 6000)
	for cpus := 5; cpus > 0; cpus-- {
		n.Must(n.Resize(db, nritest.Resources(cpus*1000)))
		n.SetCgroup(db.Pod.Linux.CgroupParent, "cpu.max", nodetest.CPUMax(int64(cpus*100_000)))
		if n.pass(4 * time.Second); n.Cgroup(db.Pod.Linux.CgroupParent, "cpu.max") != "max 100000" {
			t.Fatalf("at %d CPUs the pod keeps its quota", cpus)
		}
	}
}

// CRI-O makes a sandbox's cgroup even with no pause container. Between two containers systemd turns its cpuset off and on.
func TestAnEmptiedCpusetIsDriftOnlyIfSomethingRunsThere(t *testing.T) {
	for runs, want := range map[bool]int{false: 0, true: 1} {
		n := serving(t, withV2)
		pause := nodetest.PauseCgroup(n.App("db", 2000).Pod)
		n.Kernel.SetPopulated(pause, false)
		n.SetCgroup(pause, "cpuset.cpus", "")
		n.Kernel.SetPopulated(pause, runs)
		n.pass(4 * time.Second)
		if cpus, repairs := n.Cgroup(pause, "cpuset.cpus"), n.report().Counters.DriftRepairs; cpus != "0,2-4,6-7" || repairs != want {
			t.Errorf("it has CPUs %q after %d repairs, want %d", cpus, repairs, want)
		}
	}
}

func TestResetLeavesTheKubeletsPins(t *testing.T) {
	n := newRig(t, "1x4x2", withV2)
	n.Serve()
	n.Put("kubelet/cpu_manager_state", `{"policyName":"static"}`)
	db := n.Run(n.Pod("db", "", 2000), "app", 2000, func(c *api.Container) { c.Linux.Resources.Cpu.Cpus = "2,6" })
	n.Must(n.reset())
	n.Want(db, "2,6", 2000)
}

// The kubelet's static policy lifts a quota with -1, which crun turns into 1% of a CPU.
func TestMisreadQuotaIsNoResize(t *testing.T) {
	for period, found := range map[int]string{50_000: "1000 100000", 100_000: "1000 100000", 500_000: "5000 500000"} {
		n := newRig(t, "1x4x2")
		crio(n)
		withCgroups(n)
		db := n.Run(n.Pod("db", "", 2000), "app", 2000, func(c *api.Container) {
			cpu := c.Linux.Resources.Cpu
			cpu.Cpus, cpu.Quota, cpu.Period = "3,7", api.Int64(-1), api.UInt64(period)
		})
		n.SetCgroup(db.Linux.CgroupsPath, "cpu.max", found)
		n.up()
		n.pass(4 * time.Second)
		if cpus, quota := n.Has(db); cpus != "3,7" || db.Quota() != int64(2*period) || !strings.HasPrefix(quota, "max") {
			t.Errorf("with a period of %d it has CPUs %s and quota %s", period, cpus, quota)
		}
	}
}
