package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/nri"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/dirlock"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// These tests replay what runtimes really do, through NRI's own runtime side.

func TestPinAndShare(t *testing.T) {
	n := serving(t)
	web := n.Run(n.Pod("web", "burstable", 2000), "app", 2000)
	n.Want(web, "0-7", 2000)
	db := n.App("db", 2000)
	n.Want(db, "1,5", 0)
	n.Want(web, "0,2-4,6-7", 2000)
	if !slices.Contains(db.Env, nri.CPUsVariable+"=1,5") || len(web.Env) > 0 {
		t.Errorf("the environments are %q and %q", db.Env, web.Env)
	}
	n.wantLog("msg=pinned", "namespace=default", "pod=db", "container=app", `cpus="1,5"`, "why=")
	n.wantLog("no cgroup tree")
	n.WantUpdates(1)

	// Each update re-applies device rules, so none is sent that changes nothing.
	n.Finish(n.App("fraction", 1500))
	n.Finish(db)
	n.Want(n.Run(db.Pod, "app", 2000), "1,5", 0)
	n.Remove(db)
	n.restartRuntime()
	n.WantUpdates(0)

	// A stopped sandbox has no reply, and no update is sent unasked.
	n.DeletePod(db.Pod)
	n.WantUpdates(0)
	n.Nudge()
	n.Want(web, "0-7", 2000)
}

func TestRefusal(t *testing.T) {
	n := serving(t)
	first, pod := n.App("first", 6000), n.Pod("second", "", 2000)
	_, err := n.Create(pod, "app", 2000)
	if want := "cannot pin default/second/app: it asks for 2 CPUs and 1 is free (4); stop a pinned pod"; err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %s", err, want)
	}
	if r := n.report(); len(r.Refusals) != 1 || r.Counters.Refusals[policy.NoRoom] != 1 {
		t.Errorf("the report has %+v", r)
	}
	n.DeletePod(first.Pod)
	n.Want(n.Run(pod, "app", 2000), "1,5", 0)
	if r := n.report(); len(r.Refusals) != 0 {
		t.Errorf("the refusal has not cleared: %+v", r.Refusals)
	}
}

func TestWhoIsPinned(t *testing.T) {
	parent := func(path string) func(*api.PodSandbox) {
		return func(p *api.PodSandbox) { p.Linux.CgroupParent = path }
	}
	cpu := func(edit func(*api.LinuxCPU)) func(*api.Container) {
		return func(c *api.Container) { edit(c.Linux.Resources.Cpu) }
	}
	n := newRig(t, "2x80x2")
	n.up()
	for _, tc := range []struct {
		name             string
		milliCPU, pinned int
		quota            int64
		pod              func(*api.PodSandbox)
		container        func(*api.Container)
	}{
		{name: "systemd", milliCPU: 1000, pinned: 1, quota: -1, pod: parent("/kubepods.slice/kubepods-pod1_2.slice")},
		{name: "CRI-O's last slice", milliCPU: 1000, pinned: 1, quota: -1, pod: parent("kubelet-kubepods-pod1_2.slice")},
		{name: "CRI-O's last slice, Burstable", milliCPU: 1000, quota: 100_000, pod: parent("kubepods-burstable-pod1_2.slice")},
		{name: "a cgroupRoot", milliCPU: 1000, pinned: 1, quota: -1, pod: parent("/burstable/kubepods/pod1")},
		{name: "not the kubelet's", milliCPU: 1000, quota: 100_000, pod: parent("/system.slice")},
		{name: "a hair over", milliCPU: 2001, quota: 200_100},
		{name: "a hair under", milliCPU: 1999, quota: 199_900},
		{name: "no CFS quota", milliCPU: 3000, pinned: 3, container: cpu(func(c *api.LinuxCPU) { c.Quota = nil })},
		{name: "another period", milliCPU: 3000, pinned: 3, quota: -1, container: cpu(func(c *api.LinuxCPU) { c.Quota, c.Period = api.Int64(15_000), api.UInt64(5000) })},
		{name: "below the pod's limit", milliCPU: 1000, quota: 400_000, container: cpu(func(c *api.LinuxCPU) { c.Quota = api.Int64(400_000) })},
		{name: "capped shares", milliCPU: 300_000, pinned: 300, quota: -1},
		{name: "capped shares and no quota", milliCPU: 300_000, container: cpu(func(c *api.LinuxCPU) { c.Quota = nil })},
	} {
		if tc.pod == nil {
			tc.pod = func(*api.PodSandbox) {}
		}
		if tc.container == nil {
			tc.container = func(*api.Container) {}
		}
		c := n.Run(n.Pod(tc.name, "", tc.milliCPU, tc.pod), "app", tc.milliCPU, tc.container)
		n.restartRuntime()
		if held := 320 - n.report().SharedCPUs.Len(); held != tc.pinned || c.Quota() != tc.quota {
			t.Errorf("%s: %d CPUs pinned and quota %d, want %d and %d", tc.name, held, c.Quota(), tc.pinned, tc.quota)
		}
		n.DeletePod(c.Pod)
	}
}

func TestSandboxedRuntimeKeepsItsSpec(t *testing.T) {
	n := serving(t, withCgroups)
	vm := n.Run(n.Pod("vm", "", 2000, func(p *api.PodSandbox) { p.RuntimeHandler = "kata-qemu" }), "app", 2000)
	n.App("db", 2000)
	n.WantUpdates(0)
	if n.Want(vm, "0,2-4,6-7", 2000); vm.CPUs() != "" {
		t.Errorf("its spec names CPUs %s", vm.CPUs())
	}
}

// Older runtimes fail a plugin that subscribes to UpdatePodSandbox. A stub subscribes to each handler that it finds.
func TestNoUpdatePodSandbox(t *testing.T) {
	var p any = &nri.Handler{}
	if _, ok := p.(interface {
		UpdatePodSandbox(context.Context, *api.PodSandbox, *api.LinuxResources, *api.LinuxResources) error
	}); ok {
		t.Error("Configure must now choose the events by the runtime's version")
	}
	n := serving(t, crio)
	if n.Want(n.App("db", 2000), "1,5", 0); n.report().Runtime != "cri-o 1.32.0" {
		t.Errorf("the runtime is %q", n.report().Runtime)
	}
}

func TestUpdateLostBetweenCreateAndStart(t *testing.T) {
	for _, setUp := range []setUp{noCgroups, withCgroups, withV2} {
		n := serving(t, setUp)
		web, err := n.Create(n.Pod("web", "burstable", 500), "app", 500)
		n.Must(err)
		n.App("db", 2000)
		if n.Kernel == nil {
			web.Runs.Cpus = "0-7" // the task was made from the spec as it was before
		}
		if n.Launch(web); !n.HasCgroups() {
			n.Nudge()
		}
		n.Want(web, "0,2-4,6-7", 500)
	}
}

func TestInitStopAfterCreate(t *testing.T) {
	n := serving(t, withCgroups)
	pod := n.Pod("web", "", 3000)
	init := n.Run(pod, "init", 2000)
	n.Die(init, 0)
	// The budget has room for this one, but the empty cgroup shows what it can reuse.
	sidecar := n.Run(pod, "sidecar", 1000)
	app := n.Run(pod, "app", 2000)
	n.Stop(init)
	n.Remove(init)
	n.Want(sidecar, "1", 0)
	n.Want(app, "4-5", 0)
}

func TestCRIOFailsACreateInSilence(t *testing.T) {
	n := serving(t, crio)
	pod := n.Pod("db", "", 4000)
	for range 5 {
		c, err := n.Create(pod, "app", 4000)
		n.Must(err)
		n.Exit(c, 0)
	}
	n.Want(n.Run(pod, "app", 4000), "1-2,5-6", 0)
	n.Want(n.App("other", 3000), "3-4,7", 0)
}

func TestCRIOForgetsMovesAndResizes(t *testing.T) {
	for _, setUp := range []setUp{noCgroups, withCgroups, withV2} {
		n := serving(t, crio, setUp)
		grown, shrunk, web := n.App("grown", 2000), n.App("shrunk", 1000), n.App("web", 500)
		n.Must(n.Resize(grown, nritest.Resources(4000)))
		n.Must(n.Resize(shrunk, nritest.Resources(500)))
		n.Must(n.Resize(web, nritest.Resources(700)))
		n.down()
		n.restartRuntime()
		n.up()
		if !n.HasCgroups() {
			n.Want(grown, "1-2,5-6", 4000) // only a write to its cgroup could lift the quota
		} else {
			n.Want(grown, "1-2,5-6", 0)
		}
		n.Want(shrunk, "0,3-4,7", 500)
		n.Want(web, "0,3-4,7", 700)
	}
}

// CRI-O only logs an error from StartContainer, so nothing may depend on one.
func TestStartOfAnUnknownContainer(t *testing.T) {
	n := serving(t, crio, withCgroups)
	pod := n.Pod("db", "", 2000)
	n.Plugin = nil
	c, err := n.Create(pod, "app", 2000)
	n.Must(err)
	n.Plugin = n.Server
	n.Launch(c)
	n.Want(c, "1,5", 0)
}

func TestOldSandboxBesideANewOne(t *testing.T) {
	n := serving(t)
	old := n.App("db", 6000)
	n.Die(old, 137)
	again := n.Run(n.Pod("db", "", 6000, func(p *api.PodSandbox) { p.Uid = old.Pod.Uid }), "app", 6000)
	n.restartRuntime()
	n.Stop(old)
	n.EndPod(old.Pod, true)
	if n.Want(again, "1-3,5-7", 0); n.report().SharedCPUs.String() != "0,4" {
		t.Errorf("the pool is %s", n.report().SharedCPUs)
	}
}

func TestPodEndsUnannounced(t *testing.T) {
	n := serving(t, withCgroups)
	job, web := n.App("job", 6000), n.App("web", 500)
	n.restartRuntime()
	n.Finish(job)
	n.LosePod(job.Pod)
	next := n.App("next", 6000) // it does not wait for the next poll
	n.LosePod(next.Pod)
	n.pass(time.Second)
	n.Want(web, "0-7", 500)
}

func TestCPUsWaitForTheLastTask(t *testing.T) {
	n := serving(t, withCgroups)
	old, web, pod := n.App("old", 6000), n.App("web", 500), n.Pod("new", "", 6000)
	n.Stop(old)
	n.EndPod(old.Pod, true)
	for range 2 {
		if _, err := n.Create(pod, "app", 6000); err == nil {
			t.Fatal("the CPUs were handed out")
		}
		n.pass(time.Hour)
		n.Want(web, "0,4", 500)
		n.down()
		n.up()
	}
	n.SetCgroup(old.Linux.CgroupsPath, "cgroup.procs", "")
	n.Want(n.Run(pod, "app", 6000), "1-3,5-7", 0)
}

func TestResize(t *testing.T) {
	n := serving(t, withCgroups)
	web := n.App("web", 500)
	db := n.Run(n.Pod("db", "", 2000), "app", 2000, func(c *api.Container) { c.Linux.Resources.Memory.Swap = api.Int64(3 << 30) })
	podQuota := func(want string) {
		t.Helper()
		if got := n.Cgroup(db.Pod.Linux.CgroupParent, "cpu.max"); got != want {
			t.Errorf("the pod's quota is %s, want %s", got, want)
		}
	}
	podQuota("max 100000")
	n.TakeUpdates()
	n.Must(n.ResizeApp(db, 4000))
	n.Want(db, "1-2,5-6", 0)
	n.Want(web, "0,3-4,7", 500)
	updates := n.TakeUpdates()
	if own := updates[len(updates)-1].GetLinux().GetResources(); own.GetMemory().GetSwap().GetValue() != 3<<30 {
		t.Errorf("the swap limit is lost: %v", own)
	}
	if err := n.ResizeApp(db, 8000); err == nil {
		t.Error("what does not fit was not refused")
	}
	n.WantUpdates(0)
	n.Must(n.ResizeApp(db, 1500))
	n.Want(db, "0-7", 1500)
	podQuota("150000 100000")
	n.Must(n.ResizeApp(db, 1000))
	n.Want(db, "4", 0)
	podQuota("max 100000")
}

func TestStartedWhileAway(t *testing.T) {
	n := serving(t)
	db := n.App("db", 2000)
	n.down()
	n.Want(db, "1,5", 0)
	late, tooLarge := n.App("late", 2000), n.App("too-large", 5000)
	n.up()
	n.Want(db, "1,5", 0)
	n.Want(late, "2,6", 0)
	n.Want(tooLarge, "0,3-4,7", 5000)
	if r := n.report(); len(r.Waiting) != 1 || !r.Containers[1].Late || r.Counters.LatePins != 1 {
		t.Errorf("the report has %+v", r)
	}
	n.DeletePod(db.Pod)
	n.Nudge()
	n.Want(tooLarge, "1,3-5,7", 0)
}

func TestSecondInstanceWithItsOwnStateDirectory(t *testing.T) {
	n := serving(t)
	params := n.params()
	params.StateDir = t.TempDir()
	second, err := New(params)
	n.Must(err)
	defer second.Close()
	if err := second.Run(t.Context()); !errors.Is(err, dirlock.ErrSecondInstance) {
		t.Errorf("got %v", err)
	}
}

func TestARequestThatHasTimedOutChangesNothing(t *testing.T) {
	n := serving(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _, err := n.plugin.handler.CreateContainer(ctx, n.Pod("db", "", 2000), &api.Container{Id: "x", Name: "app", Linux: &api.LinuxContainer{Resources: nritest.Resources(2000)}})
	if err == nil || len(n.report().Containers) > 0 {
		t.Errorf("got %v and %+v", err, n.report().Containers)
	}
}

// The runtime serialises its calls, so this calls the plugin itself. The race detector is the judge.
func TestConcurrentEventsAndReaders(t *testing.T) {
	n := newRig(t, "2x8x2")
	n.up()
	var workers sync.WaitGroup
	for worker := range 6 {
		workers.Go(func() {
			for i := range 30 {
				id := fmt.Sprint(worker, "-", i)
				pod := &api.PodSandbox{Id: id, Name: id, Linux: &api.LinuxPodSandbox{CgroupParent: "/kubepods/pod" + id}}
				c := &api.Container{Id: id, Name: "app", Linux: &api.LinuxContainer{Resources: nritest.Resources(1000 * (1 + i%4))}}
				_, _, err := n.plugin.handler.CreateContainer(t.Context(), pod, c)
				var held cpuset.Set
				for _, c := range n.report().Containers {
					if held.Overlaps(c.CPUs) {
						t.Errorf("CPUs %s have two owners", c.CPUs)
					}
					held = held.Union(c.CPUs)
				}
				n.Must(n.plugin.engine.Tick(t.Context(), enforce.Audit))
				if n.plugin.engine.View().Pod(id) == nil {
					t.Errorf("the reaper would take pod %s", id)
				}
				if err := errors.Join(err, n.plugin.handler.StartContainer(t.Context(), pod, c), n.plugin.handler.StopPodSandbox(t.Context(), pod)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	if pool := n.report().SharedCPUs; pool.Len() != 32 {
		t.Errorf("the pool is %s", pool)
	}
}

func TestSandboxReplacedWhileAway(t *testing.T) {
	n := serving(t)
	old := n.App("db", 4000)
	n.down()
	n.Die(old, 137)
	pod := n.Pod("db", "", 4000, func(p *api.PodSandbox) { p.Uid = old.Pod.Uid })
	n.up()
	n.Want(n.Run(pod, "app", 4000), "1-2,5-6", 0)
}

func TestLateStartOfAReplacedInstance(t *testing.T) {
	n := serving(t)
	pod := n.Pod("db", "", 2000)
	old, err := n.Create(pod, "app", 2000)
	n.Must(err)
	current := n.Run(pod, "app", 2000)
	n.Start(old)
	n.Stop(old)
	if held := n.report().Containers; len(held) != 1 || held[0].ID != current.Id || held[0].State != policy.Exclusive {
		t.Errorf("the report has %+v", held)
	}
}

// CRI-O does not hold a start back while a plugin registers.
func TestStartMissedWhileRegistering(t *testing.T) {
	n := serving(t, crio, withCgroups)
	n.down()
	c, err := n.Create(n.Pod("db", "", 2000), "app", 2000)
	n.Must(err)
	n.up()
	c.Runs = nritest.Resources(2000).Cpu
	n.MakeCgroup(c)
	n.pass(time.Second)
	n.Want(c, "1,5", 0)
}

// runc joins the cgroup, forks twice, and only then applies the spec. The kernel can pass over a task that
// forks during a write of its cpuset, and runc's own write of the same CPUs then changes nothing.
func TestACgroupIsLeftAloneWhileTheOCIRuntimeSetsItUp(t *testing.T) {
	n := serving(t, withV2)
	c, err := n.Create(n.Pod("db", "", 2000), "app", 2000)
	n.Must(err)
	n.Kernel.Make(c.Linux.CgroupsPath)
	n.Kernel.SetPopulated(c.Linux.CgroupsPath, true)
	n.pass(time.Second)
	n.pass(2 * time.Second)
	if cpus := n.Cgroup(c.Linux.CgroupsPath, "cpuset.cpus"); cpus != "" {
		t.Errorf("CPUs %s were written before its start", cpus)
	}
}

func TestAStartThatWasTakenForMissedIsStillChecked(t *testing.T) {
	n := serving(t, withCgroups)
	web, err := n.Create(n.Pod("web", "burstable", 1000), "app", 1000)
	n.Must(err)
	n.down()
	n.up()
	n.MakeCgroup(web)
	n.pass(time.Second)
	n.App("db", 2000)
	n.SetCgroup(web.Linux.CgroupsPath, "cpuset.cpus", "0-7") // the OCI runtime gets to the spec that it began with
	var first string
	n.FirstInstruction = func(c *nritest.Container) { first, _ = n.Has(c) }
	n.Start(web)
	if first != "0,2-4,6-7" {
		t.Errorf("it started on CPUs %q", first)
	}
}

// CRI-O reports the create of a container that it restores from a CRIU checkpoint, and no start.
func TestStartOfARestoredContainer(t *testing.T) {
	n := serving(t, crio, withCgroups)
	web, err := n.Create(n.Pod("web", "burstable", 1000), "app", 1000)
	n.Must(err)
	n.MakeCgroup(web)
	n.pass(time.Second)
	n.pass(3 * time.Second)
	n.App("db", 2000)
	n.Want(web, "0,2-4,6-7", 1000)
}
