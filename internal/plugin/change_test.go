package plugin

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/nritest"
	"github.com/nri-cpupin/nri-cpupin/internal/status"
	"github.com/nri-cpupin/nri-cpupin/internal/sysfstest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

func (n *node) online(list string) {
	cpus, err := cpuset.Parse(list)
	n.must(err)
	sysfstest.SetOnline(n, n.sysfs, cpus)
}

func (n *node) checkpoint() string {
	data, _ := os.ReadFile(checkpointPath(n.dir + "/state"))
	return string(data)
}

func (n *node) keptAside() int {
	files, _ := filepath.Glob(n.dir + "/state/checkpoint.json.invalid-*")
	return len(files)
}

func TestDamagedCheckpoint(t *testing.T) {
	n := serving(t, withCgroups)
	first := n.app("first", 2000)
	db, web := n.app("db", 4000), n.app("web", 500)
	n.endPod(first.Pod, true) // so that db is not where it would be placed afresh
	n.Nudge()
	good := n.checkpoint()
	for i, damaged := range []string{"", good[:len(good)/2], strings.Replace(good, "2-3,6-7", "1-2,5-6", 1), strings.Replace(good, `"version": 1`, `"version": 2`, 1), "[[[["} {
		n.down()
		n.TakeUpdates()
		n.put("state/checkpoint.json", damaged)
		n.put("config.yaml", "onInvalidCheckpoint: fail")
		if _, err := New(n.params()); err == nil || !strings.Contains(err.Error(), "Delete it") || n.checkpoint() != damaged {
			t.Errorf("with fail: %v", err)
		}
		n.put("config.yaml", "")
		n.up()
		n.wantUpdates(0)
		n.want(db, "2-3,6-7", 0)
		n.want(web, "0-1,4-5", 500)
		if n.keptAside() != min(i+1, 3) || !strings.Contains(n.checkpoint(), "2-3,6-7") {
			t.Errorf("%d files are kept aside, and the checkpoint is %s", n.keptAside(), n.checkpoint())
		}
	}
}

func TestSharedContainersCauseNoWrite(t *testing.T) {
	n := serving(t)
	db := n.run(n.pod("db", "", 2500), "app", 2000)
	n.must(os.Remove(checkpointPath(n.dir + "/state")))
	n.finish(n.run(db.Pod, "sidecar", 500))
	web := n.run(n.pod("web", "burstable", 1000), "app", 1000)
	n.must(n.Resize(web, nritest.Resources(2000)))
	n.endPod(web.Pod, true)
	if n.pass(time.Minute); n.checkpoint() != "" {
		t.Error("it was written")
	}
}

func TestABadDiskFailsNoContainer(t *testing.T) {
	n := serving(t)
	n.must(os.RemoveAll(n.dir + "/state"))
	n.want(n.app("db", 2000), "1,5", 0)
	n.want(n.app("cache", 2000), "2,6", 0)
	n.wantLog("cannot be saved")
	n.put("state/.keep", "")
	if n.pass(time.Second); !strings.Contains(n.checkpoint(), `"2,6"`) {
		t.Errorf("it was not saved later: %q", n.checkpoint())
	}
}

func TestHotplug(t *testing.T) {
	for _, whileDown := range []bool{false, true} {
		n := serving(t, withCgroups, func(n *node) { n.put("config.yaml", "reservedCPUs: 0") })
		small, large, web := n.app("small", 2000), n.app("large", 4000), n.app("web", 500)
		plug := func(list string) {
			if !whileDown {
				n.online(list)
				n.pass(time.Second)
				return
			}
			n.down()
			n.online(list)
			n.up()
		}
		plug("0-5,7")
		n.want(small, "1,5", 0)
		n.want(large, "2-4,7", 0)
		n.wantLog("msg=moved", "pod=large")
		plug("0-3") // SMT off
		n.want(small, "1-2", 0)
		n.want(large, "0,3", 4000)
		plug("1-7") // SMT on, and the reserved CPU off
		n.want(small, "1-2", 0)
		n.want(large, "3-5,7", 0)
		n.want(web, "6", 500)
	}
}

func TestNoOfflineCPUIsHandedOutBeforeThePoll(t *testing.T) {
	n := serving(t)
	n.online("0,2-4,6-7")
	db := n.app("db", 2000)
	n.online("0,2,4,6")
	if err := n.Resize(db, nritest.Resources(4000)); err == nil {
		t.Error("it has grown onto offline CPUs")
	}
	n.want(db, "2,6", 0)
}

func TestNewCPUsJoinKubepodsAndWithheldOnesDoNot(t *testing.T) {
	n := serving(t, withCgroups, func(n *node) {
		n.online("0-5")
		n.put("cgroup/kubepods/cpuset.cpus", "0-4")
	})
	web := n.app("web", 500)
	n.want(web, "0-4", 500)
	n.online("0-4")
	n.pass(time.Second)
	n.down()
	n.online("0-7")
	n.up()
	if n.want(web, "0-4,6-7", 500); n.cgroup("/kubepods", "cpuset.cpus") != "0-4,6-7" {
		t.Errorf("kubepods has %s", n.cgroup("/kubepods", "cpuset.cpus"))
	}
}

func TestBadReservation(t *testing.T) {
	n := newNode(t, "1x4x2")
	n.online("0-6")
	for file, want := range map[string]string{
		"reservedCPUs: 7":        "line 1: reservedCPUs: CPU 7 is offline or unknown; choose from the online CPUs, 0-6",
		"reservedCPUs: 0-6":      "leaves nothing to pin",
		"enforcement: partition": "line 1: enforcement: partitions need",
	} {
		n.put("config.yaml", file)
		if _, err := New(n.params()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", file, err, want)
		}
	}
	n.put("config.yaml", "enforcement: auto")
	n.up()
	if r := n.plugin.Report(); r.Enforcement != "cpuset" || !strings.Contains(r.EnforcementReason, "cgroup v2") {
		t.Errorf("auto gave %s: %s", r.Enforcement, r.EnforcementReason)
	}
}

func TestReload(t *testing.T) {
	// A ConfigMap is a link into a directory that the kubelet swaps.
	swap := func(n *node, version, content string) {
		n.put(version+"/config.yaml", content)
		n.must(os.Symlink(version, n.dir+"/..new"))
		n.must(os.Rename(n.dir+"/..new", n.dir+"/..data"))
	}
	n := serving(t, func(n *node) {
		swap(n, "one", "reservedCPUs: 0")
		n.must(os.Symlink("..data/config.yaml", n.dir+"/config.yaml"))
	})
	db := n.app("db", 2000)
	swap(n, "two", "reservedCPUs: 0-1")
	nritest.Eventually(t, "the plugin's own poll", func() bool { return n.plugin.Report().ReservedCPUs.String() == "0-1" })
	swap(n, "three", "reservedCPUs: 0-99")
	n.pass(time.Second)
	n.pass(time.Second)
	n.wantLog("the last good one stays", "line 1")
	n.Nudge()
	n.want(db, "1,5", 0)
	if r := n.plugin.Report(); r.ConfigValid || r.ReservedCPUs.String() != "0-1" || !strings.Contains(r.Containers[0].OutOfLine, "reserved") {
		t.Errorf("the report has %+v", r)
	}
	n.finish(db)
	n.want(n.run(db.Pod, "app", 2000), "2,6", 0)
}

func TestObserve(t *testing.T) {
	n := serving(t, withCgroups, func(n *node) { n.put("config.yaml", "mode: observe") })
	db, tooLarge := n.app("db", 2000), n.app("too-large", 6000)
	n.pass(time.Second)
	n.want(db, "", 2000)
	n.want(tooLarge, "", 6000)
	n.wantUpdates(0)
	n.wantLog("would be pinned", "pod=db")
	n.wantLog("would be refused")
	if r := n.plugin.Report(); r.Containers[0].CPUs.String() != "1,5" || len(r.Waiting) != 1 || n.checkpoint() != "" || !n.plugin.ReaperSnapshot().DryRun {
		t.Errorf("the report has %+v, and the checkpoint %q", r, n.checkpoint())
	}
	n.put("config.yaml", "mode: enforce")
	n.pass(time.Second)
	n.want(db, "1,5", 0)
}

func TestTakeOverFromTheKubelet(t *testing.T) {
	n := serving(t, func(n *node) {
		n.put("kubelet/cpu_manager_state", `{"policyName":"static"}`)
		n.put("kubelet/config.d/10-cpu.conf", "reservedSystemCPUs: 0,4")
	})
	cpus := func(list string) func(*api.Container) {
		return func(c *api.Container) { c.Linux.Resources.Cpu.Cpus = list }
	}
	db, web := n.run(n.pod("db", "", 2000), "app", 2000, cpus("3,6")), n.run(n.pod("web", "burstable", 500), "app", 500, cpus("0-7"))
	n.must(n.Resize(web, &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: "0-2,4-5,7"}}))
	n.wantUpdates(0)
	n.wantLog("mode: standby", "static")
	if r := n.plugin.Report(); r.Mode != status.Standby || r.ReservedCPUs.String() != "0,4" || !strings.Contains(r.ReservedFrom, "10-cpu.conf") {
		t.Errorf("the report has %+v", r)
	}
	n.put("kubelet/cpu_manager_state", `{"policyName":"none"}`)
	n.pass(time.Second)
	n.Nudge()
	n.wantUpdates(1) // the quota
	n.want(db, "3,6", 0)
	n.want(web, "0-2,4-5,7", 500)
}

func TestDrift(t *testing.T) {
	n := newNode(t, "1x4x2")
	withCgroups(n)
	n.up()
	db, web := n.app("db", 2000), n.app("web", 500)
	n.setCgroup(db.Linux.CgroupsPath, "cpu.max", "1000 100000")
	for range maxRepairs {
		n.setCgroup(web.Linux.CgroupsPath, "cpuset.cpus", "0-7")
		n.pass(4 * time.Second)
		n.want(web, "0,2-4,6-7", 500)
	}
	n.want(db, "1,5", 0)
	n.setCgroup(web.Linux.CgroupsPath, "cpuset.cpus", "0-7")
	n.pass(4 * time.Second)
	n.pass(4 * time.Second)
	n.want(web, "0-7", 500)
	n.wantLog("another agent keeps changing")
	if r := n.plugin.Report(); r.Counters.DriftRepairs != maxRepairs+1 || len(r.Contested) != 1 {
		t.Errorf("the report has %+v", r)
	}
	n.pass(backOff)
	n.want(web, "0,2-4,6-7", 500)
}

type panicOn string

func (panicOn) Levels() []logrus.Level { return logrus.AllLevels }

func (pod panicOn) Fire(entry *logrus.Entry) error {
	if entry.Data["pod"] == string(pod) {
		panic("planted")
	}
	return nil
}

func TestAPanicFailsOneRequest(t *testing.T) {
	n := serving(t)
	db, stopped, web := n.app("db", 2000), n.app("stopped", 2000), n.app("web", 500)
	n.finish(stopped)
	n.log.AddHook(panicOn("cursed")) // it fires once the state has changed
	if _, err := n.Create(n.pod("cursed", "", 3000), "app", 3000); err == nil || !strings.Contains(err.Error(), "internal error") {
		t.Fatalf("got %v", err)
	}
	n.want(n.app("next", 3000), "3-4,7", 0)
	n.want(n.run(stopped.Pod, "app", 2000), "2,6", 0)
	n.want(db, "1,5", 0)
	n.want(web, "0", 500)
}

func TestReset(t *testing.T) {
	n := serving(t, withCgroups)
	db, web := n.app("db", 2000), n.app("web", 500)
	n.down()
	params := n.params()
	params.Reset = true
	p, err := New(params)
	n.must(err)
	n.must(p.Undo(t.Context()))
	n.server.AwaitPlugin(t)
	n.want(db, "0-7", 2000)
	n.want(web, "0-7", 500)
	if pod := n.cgroup(db.Pod.Linux.CgroupParent, "cpu.max"); db.CPUs() != "0-7" || pod != "200000 100000" || n.checkpoint() != "" {
		t.Errorf("the spec has %s, the pod %s and the checkpoint %q", db.CPUs(), pod, n.checkpoint())
	}
}

// Nobody refreshes the sandbox's figure, so the budget must come from elsewhere.
func TestResizedBeforeEnforcing(t *testing.T) {
	for _, observing := range []bool{true, false} {
		n := newNode(t, "1x4x2")
		if observing {
			n.put("config.yaml", "mode: observe")
			n.up()
		} else {
			withCgroups(n)
		}
		pod := n.pod("db", "", 2000)
		a, b := n.run(pod, "a", 1000), n.run(pod, "b", 1000)
		n.must(cmp.Or(n.Resize(a, nritest.Resources(2000)), n.Resize(b, nritest.Resources(2000))))
		if n.put("config.yaml", ""); !observing {
			n.setCgroup(pod.Linux.CgroupParent, "cpu.max", "400000 100000")
			n.up()
		}
		n.pass(time.Second)
		n.Nudge()
		n.want(a, "2,6", 0)
		n.want(b, "1,5", 0)
	}
}

func TestRebuildTellsAWaiterFromAPinnedContainer(t *testing.T) {
	n := serving(t)
	early := n.pod("waiter", "", 2000)
	db := n.app("db", 6000)
	n.down()
	waiter := n.run(early, "app", 2000)
	for _, config := range []string{"", "", "policyOptions: {strict-cpu-reservation: true}\nreservedCPUs: 0,4"} {
		n.put("config.yaml", config)
		n.put("state/checkpoint.json", "")
		n.up()
		n.want(db, "1-3,5-7", 0)
		n.want(waiter, "0,4", 2000)
		n.down()
	}
}

func TestCheckpointThatMissedAResize(t *testing.T) {
	n := newNode(t, "1x8x2")
	withCgroups(n)
	n.up()
	db, other := n.app("db", 2000), n.app("other", 2000)
	stale := n.checkpoint()
	n.must(n.Resize(db, nritest.Resources(4000)))
	n.endPod(other.Pod, true)
	n.down()
	n.put("state/checkpoint.json", stale)
	n.up()
	n.check()
	n.want(db, "1,3,9,11", 0)
}

func TestReservedCPUOfflineAndCheckpointDamaged(t *testing.T) {
	n := serving(t, func(n *node) { n.put("config.yaml", "reservedCPUs: 0,4") })
	n.down()
	n.online("0-3")
	n.put("state/checkpoint.json", "{")
	n.up()
	n.want(n.app("db", 2000), "1-2", 0)
}

func TestTheKubeletsResizesAreNoContest(t *testing.T) {
	n := serving(t, withCgroups)
	db := n.app("db", 6000)
	for cpus := 5; cpus > 0; cpus-- {
		n.must(n.Resize(db, nritest.Resources(cpus*1000)))
		n.setCgroup(db.Pod.Linux.CgroupParent, "cpu.max", quotaText(int64(cpus*100_000)))
		if n.pass(4 * time.Second); n.cgroup(db.Pod.Linux.CgroupParent, "cpu.max") != "max 100000" {
			t.Fatalf("at %d CPUs the pod keeps its quota", cpus)
		}
	}
}

func TestResetLeavesTheKubeletsPins(t *testing.T) {
	for _, state := range []string{"kubelet/cpu_manager_state", "out of sight"} {
		n := newNode(t, "1x4x2")
		n.put(state, `{"policyName":"static"}`)
		db := n.run(n.pod("db", "", 2000), "app", 2000, func(c *api.Container) { c.Linux.Resources.Cpu.Cpus = "2,6" })
		params := n.params()
		params.Reset = true
		var err error
		n.plugin, err = New(params)
		n.must(err)
		n.connect()
		n.want(db, "2,6", 2000)
	}
}

// The kubelet's static policy lifts a quota with -1, which crun turns into 1% of a CPU.
func TestMisreadQuotaIsNoResize(t *testing.T) {
	for period, found := range map[int]string{50_000: "1000 100000", 100_000: "1000 100000", 500_000: "5000 500000"} {
		n := newNode(t, "1x4x2")
		crio(n)
		withCgroups(n)
		db := n.run(n.pod("db", "", 2000), "app", 2000, func(c *api.Container) {
			cpu := c.Linux.Resources.Cpu
			cpu.Cpus, cpu.Quota, cpu.Period = "3,7", api.Int64(-1), api.UInt64(period)
		})
		n.setCgroup(db.Linux.CgroupsPath, "cpu.max", found)
		n.up()
		n.pass(4 * time.Second)
		if cpus, quota := n.kernel(db); cpus != "3,7" || db.Quota() != int64(2*period) || !strings.HasPrefix(quota, "max") {
			t.Errorf("with a period of %d it has CPUs %s and quota %s", period, cpus, quota)
		}
	}
}
