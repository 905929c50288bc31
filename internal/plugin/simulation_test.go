package plugin

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/nodetest"
	"github.com/nri-cpupin/nri-cpupin/internal/nritest"
	"github.com/nri-cpupin/nri-cpupin/internal/podresources"
	"github.com/nri-cpupin/nri-cpupin/internal/status"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

var (
	steps      = flag.Int("steps", 8000, "steps of the simulation, over all seeds")
	onlySeed   = flag.Int("seed", -1, "replay this seed of the simulation alone")
	lifecycles = flag.Int("lifecycles", 2000, "pod lifecycles over which memory must stay flat")
)

const stepsPerSeed, simulatedCPUs = 500, 16

var allCPUs, _ = cpuset.Parse("0-15")

// A world is a scheduler, a kubelet and a runtime with all their oddities, around the whole plugin.
type world struct {
	*rig
	rng     *rand.Rand
	pods    []*workload
	delayed []func() // events on their way
	offline cpuset.Set
	history []string
	// mayMove is set while a running container has cause to move.
	mayMove    bool
	resizing   bool // a failed resize is reported, and the kubelet repeats it
	partitions bool
	kubelet    *nodetest.PodResources // nil if it does not answer
	pinned     map[*nritest.Container]string
}

type workload struct {
	*api.PodSandbox
	name, uid  string
	roles      []*role
	guaranteed bool
	// podLevel is set if no container names resources, and all share the pod's CPUs.
	podLevel bool
	// stale is set if its cgroup does not show a resize, since that came during its init phase.
	stale       bool
	staleBudget int
	resized     bool
}

// A role is a container's name. One that is not init, and comes before one that is, is a sidecar.
type role struct {
	name     string
	milliCPU int
	init     bool
	done     bool
	instance *nritest.Container // nil unless it runs
	// stillborn is the request of its last instance, if that could not start and the plugin was not told.
	stillborn int
	// overtaken is set if its pod has run its init containers again since then.
	overtaken bool
}

// stranded is what stillborn instances hold beyond their requests. For all that the plugin knows, they may yet start.
func (w *workload) stranded() (milliCPU int) {
	for _, r := range w.roles {
		if r.overtaken {
			milliCPU += r.stillborn
		} else {
			milliCPU += max(r.stillborn-r.milliCPU, 0)
		}
	}
	return milliCPU
}

func (w *workload) budget() (milliCPU int) {
	running := 0
	for _, r := range w.roles {
		if milliCPU = max(milliCPU, running+r.milliCPU); !r.init && !w.podLevel {
			running += r.milliCPU
		}
	}
	return milliCPU
}

func (w *world) say(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf(format, args...))
}
func (w *world) chance(percent int) bool { return w.rng.IntN(100) < percent }
func (w *world) size() int {
	return []int{500, 1000, 1000, 1500, 2000, 2000, 3000, 4000}[w.rng.IntN(8)]
}

func (w *world) schedulable() bool {
	total := 0
	for _, p := range w.pods {
		total += p.budget()
	}
	return total <= (simulatedCPUs-1)*1000
}

func (w *world) admit() {
	p := &workload{guaranteed: w.chance(80), podLevel: w.chance(5)}
	for i := range 1 + w.rng.IntN(4) {
		p.roles = append(p.roles, &role{name: fmt.Sprint("c", i), milliCPU: w.size(), init: w.chance(35) && !p.podLevel})
		if p.podLevel {
			p.roles[i].milliCPU = 2000
		}
	}
	p.roles[len(p.roles)-1].init = false
	if w.pods = append(w.pods, p); !w.schedulable() {
		w.pods = w.pods[:len(w.pods)-1]
		return
	}
	p.name, p.uid = fmt.Sprint("pod", len(w.history)), fmt.Sprintf("00000000-0000-4000-9000-%012x", len(w.history))
	w.startSandbox(p)
}

func (w *world) startSandbox(p *workload) {
	if w.kubelet != nil {
		apps := podresources.Pod{}
		for _, r := range p.roles {
			if !r.init {
				apps[r.name] = cpuset.Set{}
			}
		}
		w.kubelet.Set(p.name, apps)
	}
	p.PodSandbox = w.Pod(p.name, map[bool]string{false: "burstable"}[p.guaranteed], p.budget(), func(pod *api.PodSandbox) {
		pod.Uid = p.uid
		if !p.podLevel && len(p.roles) > 1 {
			pod.Linux.PodResources.Memory.Limit = api.Int64(2 << 30)
		}
	})
	p.stale = false
	w.say("sandbox of %s: %dm, guaranteed %t, pod-level %t", p.Name, p.budget(), p.guaranteed, p.podLevel)
}

// reboot ends everything unannounced. The pods come back in any order, and one may not.
func (w *world) reboot() {
	w.say("the node reboots")
	w.down()
	w.delayed = nil
	for _, p := range w.pods {
		for _, r := range p.roles {
			r.instance, r.done, r.stillborn = nil, false, 0
		}
		w.LosePod(p.PodSandbox)
	}
	w.ageCheckpoint()
	w.rng.Shuffle(len(w.pods), func(i, j int) { w.pods[i], w.pods[j] = w.pods[j], w.pods[i] })
	if len(w.pods) > 0 && w.chance(30) {
		w.pods = w.pods[1:]
	}
	if w.chance(70) {
		w.up()
	}
	for _, p := range w.pods {
		w.startSandbox(p)
	}
}

// initAgain is what the kubelet does once all containers of a pod have exited, and its init containers are forgotten.
func (w *world) initAgain(p *workload) {
	for _, r := range p.roles {
		if r.instance != nil {
			w.end(r, 1)
		}
		r.done, r.overtaken = false, r.stillborn > 0
	}
	w.say("%s runs its init containers again", p.Name)
}

// sync starts the first container that should run and does not, as the kubelet does.
func (w *world) sync(p *workload) {
	for _, r := range p.roles {
		if r.init && r.instance != nil {
			r.done = true
			w.end(r, 0)
		}
		if r.done || r.instance != nil {
			continue
		}
		c, err := w.Create(p.PodSandbox, r.name, r.milliCPU)
		w.say("create %s/%s of %dm, init %t: %v", p.Name, r.name, r.milliCPU, r.init, err)
		switch {
		case err != nil && !w.mayRefuse():
			w.Fatalf("a pod within its budget was refused: %v", err)
		case err != nil:
		case w.chance(5):
			w.say("it cannot start, and nobody is told")
			w.Exit(c, 0)
			r.stillborn, r.overtaken = r.milliCPU, false
		default:
			r.instance, r.stillborn, r.overtaken = c, 0, false
			w.Launch(c)
		}
		return
	}
}

func (w *world) end(r *role, code int32) {
	c := r.instance
	if r.instance = nil; w.Product == "cri-o" {
		code = 0 // it is too old to report one
	}
	w.Die(c, code)
	w.say("exit %s/%s with %d", c.Pod.Name, c.Name, code)
	stop := func() { w.say("stop %s/%s", c.Pod.Name, c.Name); w.Stop(c) }
	if w.chance(70) {
		stop()
	}
	w.delayed = append(w.delayed, stop, func() { w.say("remove %s/%s", c.Pod.Name, c.Name); w.Remove(c) })
}

func (w *world) delete(p *workload) {
	for _, r := range p.roles {
		if r.instance != nil {
			w.end(r, 137)
		}
	}
	notify := !w.HasCgroups() || w.chance(70)
	w.say("delete %s, notify %t", p.Name, notify)
	if notify {
		w.DeletePod(p.PodSandbox)
	} else {
		w.LosePod(p.PodSandbox)
	}
	w.pods = slices.DeleteFunc(w.pods, func(other *workload) bool { return other == p })
}

// mayRefuse reports whether the plugin cannot know that there is room. Without cgroups it
// sees neither a pod's new request nor the end of a container whose Stop is on its way.
func (w *world) mayRefuse() bool { return !w.offline.IsZero() || !w.HasCgroups() || w.anyStale() }

func (w *world) anyStale() bool {
	return slices.ContainsFunc(w.pods, func(p *workload) bool { return p.stale || p.stranded() > 0 })
}

// resize is of a container that runs, has stopped, or has not been created yet.
func (w *world) resize(p *workload, r *role) {
	// What CRI-O forgets of a resize that the plugin never saw, nothing can tell.
	if r.init || p.podLevel || w.plugin == nil && w.Product == "cri-o" {
		return
	}
	initialising := slices.ContainsFunc(p.roles, func(r *role) bool { return r.init && !r.done })
	old, oldBudget := r.milliCPU, p.budget()
	r.milliCPU = w.size()
	if !w.schedulable() || initialising && r.instance != nil {
		r.milliCPU = old
		return
	}
	w.flush()
	p.resized = true
	if initialising && w.chance(50) { // the kubelet may leave the pod's cgroup as it is
		p.stale = p.stale || p.budget() < oldBudget
		// Nor can it then show the fall from the new request back to the old.
		p.staleBudget = max(p.staleBudget, oldBudget, p.budget())
	} else {
		w.SetRequest(p.PodSandbox, p.budget())
	}
	var err error
	if r.instance != nil {
		w.resizing = true
		err = w.Resize(r.instance, nritest.Resources(r.milliCPU))
		w.resizing = false
	}
	w.say("resize %s/%s from %dm to %dm: %v", p.Name, r.name, old, r.milliCPU, err)
	delete(w.pinned, r.instance)
	switch {
	case err != nil && !w.mayRefuse():
		w.Fatalf("a resize that the kubelet admitted was refused: %v", err)
	case err != nil:
		r.milliCPU = old
		w.SetRequest(p.PodSandbox, p.budget())
	case w.plugin != nil && r.instance != nil:
		w.verifyAtOnce(r.instance)
	}
}

func (w *world) flush() {
	for len(w.delayed) > 0 {
		w.deliver()
	}
}

func (w *world) deliver() {
	if len(w.delayed) > 0 {
		event := w.delayed[0]
		if event(); w.chance(90) { // else it comes again
			w.delayed = w.delayed[1:]
		}
	}
}

func (w *world) disturb() {
	switch w.rng.IntN(8) {
	case 0:
		w.say("the plugin dies")
		w.down()
	case 1:
		if w.plugin == nil && w.Product != "cri-o" {
			w.say("the checkpoint is damaged")
			w.Put("state/checkpoint.json", "{")
		}
	case 2:
		w.say("the runtime restarts")
		w.restartRuntime()
	case 3:
		if w.offline = (cpuset.Set{}); w.chance(40) {
			w.offline = cpuset.New(w.rng.IntN(simulatedCPUs), w.rng.IntN(simulatedCPUs))
		}
		w.say("offline: %s", w.offline)
		w.SetOnline(allCPUs.Minus(w.offline).String())
		w.mayMove = true
	case 4:
		config := fmt.Sprintf("policyOptions: {distribute-cpus-across-numa: %t, distribute-cpus-across-cores: %t}", w.chance(50), w.chance(50))
		w.say("reload %s", config)
		w.Put("config.yaml", config+"\n"+w.enforcement())
	case 5:
		w.say("a minute passes")
		w.clock.Add(time.Minute.Milliseconds())
	case 7:
		if w.chance(25) {
			w.reboot()
		}
	case 6:
		if w.Kernel != nil {
			w.say("systemd reloads")
			w.Kernel.Reload()
			w.verifyFences()
		}
	}
}

// enforcement returns a line of the configuration. A node that may have partitions mostly does.
func (w *world) enforcement() string {
	if w.partitions && w.chance(85) {
		return "enforcement: partition"
	}
	return "enforcement: cpuset"
}

func (w *world) step() {
	if len(w.pods) == 0 {
		w.admit()
		return
	}
	p := w.pods[w.rng.IntN(len(w.pods))]
	switch r, roll := p.roles[w.rng.IntN(len(p.roles))], w.rng.IntN(100); {
	case w.plugin == nil && w.chance(30):
		w.say("the plugin starts")
		w.up()
	case roll < 12:
		w.admit()
	case roll < 55:
		w.sync(p)
	case roll < 62 && r.instance != nil:
		w.end(r, 1)
	case roll < 75:
		w.deliver()
	case roll < 81:
		w.delete(p)
	case roll < 82:
		w.initAgain(p)
	case roll < 89:
		w.resize(p, r)
	default:
		w.disturb()
	}
}

// knowsWhoRuns reports whether the plugin can tell a running sibling from an init container whose Stop is late.
func (w *world) knowsWhoRuns() bool { return w.HasCgroups() || w.kubelet != nil }

// runsOn returns the CPUs that the kernel gives a running container.
func (w *world) runsOn(c *nritest.Container) cpuset.Set {
	list, _ := w.Has(c)
	cpus, err := cpuset.Parse(list)
	w.Must(err)
	if cpus.IsZero() {
		return allCPUs
	}
	return cpus
}

// running yields every container that runs.
func (w *world) running(yield func(*workload, *role) bool) {
	for _, p := range w.pods {
		for _, r := range p.roles {
			if r.instance != nil && !yield(p, r) {
				return
			}
		}
	}
}

// verifyAtOnce holds a container to the promise at the instant that it starts or
// has been resized: before any timer, repair or further reply could help.
func (w *world) verifyAtOnce(c *nritest.Container) {
	var own *workload
	var size int
	for p, r := range w.running {
		if r.instance == c {
			own, size = p, r.milliCPU
		}
	}
	cpus, whole := w.runsOn(c), own.guaranteed && size%1000 == 0
	_, quota := w.Has(c)
	mayKeepQuota := own.resized && !w.HasCgroups()
	switch {
	case whole && (cpus.Len()*1000 != size || quota != nodetest.CPUMax(0) && !mayKeepQuota) && w.offline.IsZero():
		w.Fatalf("at this instant %s/%s of %dm has CPUs %s and quota %s", own.Name, c.Name, size, cpus, quota)
	case whole && w.offline.IsZero() && w.HasCgroups() && w.Cgroup(own.Linux.CgroupParent, "cpu.max") != nodetest.CPUMax(0):
		w.Fatalf("at this instant pod %s has a quota", own.Name)
	case !whole && quota != nodetest.CPUMax(int64(size*100)):
		w.Fatalf("at this instant %s/%s of %dm has the quota %s", own.Name, c.Name, size, quota)
	}
	report := w.report()
	exclusive := map[string]bool{}
	for _, held := range report.Containers {
		exclusive[held.ID] = held.State == policy.Exclusive
		if held.ID == c.Id && exclusive[c.Id] && report.Enforcement == "partition" && w.Cgroup(c.Linux.CgroupsPath, "cpuset.cpus.partition") != "root" {
			w.Fatalf("at this instant %s/%s has no partition: %s", own.Name, c.Name, held.Fallback)
		}
	}
	for p, r := range w.running {
		common := w.runsOn(r.instance).Intersect(cpus)
		if r.instance != c && (exclusive[c.Id] || exclusive[r.instance.Id]) && !common.IsZero() {
			w.Fatalf("at this instant %s/%s and %s/%s both have CPUs %s", own.Name, c.Name, p.Name, r.name, common)
		}
	}
}

// verifyFences checks what holds even before drift repair: no pod is on another's CPUs.
func (w *world) verifyFences() {
	if w.plugin == nil {
		return
	}
	for _, held := range w.report().Containers {
		for p, r := range w.running {
			if common := w.runsOn(r.instance).Intersect(held.CPUs); p.Name != held.Pod && !common.IsZero() {
				w.Fatalf("%s/%s may run on CPUs %s of %s", p.Name, r.name, common, held.Pod)
			}
		}
	}
}

// verify holds the kernel's view, not the plugin's, against the promise, once the plugin has had time for everything.
func (w *world) verify() {
	if w.plugin == nil {
		return
	}
	w.pass(2 * enforce.ContestWindow * time.Duration(w.rng.IntN(10)/9))
	if len(w.report().Contested) > 0 { // failed updates and reloads here are no other agent
		w.pass(2 * enforce.BackOff)
	}
	w.Nudge()
	w.TakeUpdates()
	if w.HasCgroups() {
		w.pass(0)
	}
	if len(w.report().Contested) > 0 {
		w.pass(2 * enforce.BackOff)
	}
	report := w.report()
	type runner struct {
		pod       *workload
		cpus      cpuset.Set
		exclusive bool
	}
	var runners []runner
	budgets := map[string]int{}
	for _, p := range w.pods {
		budgets[p.Name] = (max(p.budget(), p.staleBudget) + p.stranded()) / 1000
		if !w.HasCgroups() {
			budgets[p.Name] = simulatedCPUs
		}
		for _, r := range p.roles {
			if r.instance == nil {
				continue
			}
			list, quota := w.Has(r.instance)
			cpus, _ := cpuset.Parse(list)
			whole, pinned := p.guaranteed && r.milliCPU%1000 == 0, quota == nodetest.CPUMax(-1)
			if !w.HasCgroups() && p.resized { // only a write to its cgroup could lift the quota
				pinned = slices.ContainsFunc(report.Containers, func(c status.Container) bool { return c.ID == r.instance.Id })
			}
			switch {
			case cpus.IsZero() || cpus.Overlaps(w.offline):
				w.Fatalf("%s/%s is on CPUs %q", p.Name, r.name, list)
			case pinned && (!whole || cpus.Len()*1000 != r.milliCPU), !pinned && (quota != nodetest.CPUMax(int64(r.milliCPU*100)) || whole && !w.mayRefuse()):
				w.Fatalf("%s/%s of %dm has CPUs %s and quota %s", p.Name, r.name, r.milliCPU, list, quota)
			case !pinned && !cpus.Equal(report.SharedCPUs):
				w.Fatalf("%s/%s is on %s, and the pool is %s", p.Name, r.name, list, report.SharedCPUs)
			case w.pinned[r.instance] != "" && w.pinned[r.instance] != list && !w.mayMove:
				w.Fatalf("%s/%s moved from %s to %s", p.Name, r.name, w.pinned[r.instance], list)
			}
			runners = append(runners, runner{p, cpus, pinned})
			if delete(w.pinned, r.instance); pinned && w.knowsWhoRuns() && len(w.delayed) == 0 {
				w.pinned[r.instance] = list
			}
		}
	}
	for i, a := range runners {
		for _, b := range runners[:i] {
			excused := a.pod == b.pod && a.exclusive && b.exclusive && (a.pod.podLevel || !w.knowsWhoRuns())
			if (a.exclusive || b.exclusive) && a.cpus.Overlaps(b.cpus) && !excused {
				w.Fatalf("CPUs %s have two owners: %s and %s", a.cpus.Intersect(b.cpus), a.pod.Name, b.pod.Name)
			}
		}
	}
	held := map[string]cpuset.Set{}
	for _, c := range report.Containers {
		if held[c.Pod] = held[c.Pod].Union(c.CPUs); held[c.Pod].Len() > budgets[c.Pod] {
			w.Fatalf("%s holds %s, and its budget is %d", c.Pod, held[c.Pod], budgets[c.Pod])
		}
	}
	w.mayMove = false
}

func (w *world) Levels() []logrus.Level { return logrus.AllLevels }

func (w *world) Fire(e *logrus.Entry) error {
	w.say("    %s %v/%v %v %v", e.Message, e.Data["pod"], e.Data["container"], e.Data["cpus"], e.Data["why"])
	return nil
}

func simulate(t *testing.T, seed int) {
	w := &world{rig: newRig(t, "2x4x2"), rng: rand.New(rand.NewPCG(uint64(seed), 0)), pinned: map[*nritest.Container]string{}}
	w.log.ReplaceHooks(logrus.LevelHooks{})
	w.log.AddHook(w)
	defer func() {
		if t.Failed() {
			t.Logf("replay with: make soak SEED=%d\n%s", seed, strings.Join(w.history[max(len(w.history)-150, 0):], "\n"))
		}
	}()
	if seed&1 != 0 {
		w.AsCRIO()
	}
	switch seed >> 1 & 3 {
	case 1:
		w.UseCgroupFiles()
		w.Applied = func(c *nritest.Container, change *api.LinuxCPU) {
			if w.resizing || w.chance(90) { // else runc fails, and the runtime says nothing
				w.Apply(c, change)
			}
		}
	case 2, 3:
		w.UseCgroupV2()
		w.partitions, w.Crun = seed&2 != 0, w.chance(50)
	}
	if seed&8 != 0 {
		w.kubelet = w.ServePodResources()
	}
	w.FirstInstruction = w.verifyAtOnce
	w.Put("config.yaml", w.enforcement())
	w.up()
	for range stepsPerSeed {
		w.step()
		w.verify()
	}
	if w.plugin == nil {
		w.up()
	}
	for len(w.pods) > 0 {
		w.delete(w.pods[0])
	}
	w.flush()
	w.verify()
	if view := w.plugin.engine.View(); len(view.Pods) > 0 || !view.Shared.Equal(view.Usable) || w.report().Counters.Panics > 0 {
		t.Errorf("left over: %+v", w.report())
	}
	if w.Kernel != nil && slices.ContainsFunc(w.Kernel.Reapplied(), func(unit string) bool { return !strings.HasSuffix(unit, ".slice") }) {
		t.Errorf("systemd was made to apply a scope again: %q", w.Kernel.Reapplied())
	}
}

func TestSimulation(t *testing.T) {
	first, count := 0, *steps/stepsPerSeed
	if *onlySeed >= 0 {
		first, count = *onlySeed, 1
	}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed)
		})
	}
}

func TestLifecyclesLeaveNothingBehind(t *testing.T) {
	n := newRig(t, "2x4x2")
	n.log.ReplaceHooks(logrus.LevelHooks{})
	n.up()
	n.App("web", 500)
	measure := func(cycles int) (heap int64, goroutines int) {
		for i := range cycles {
			pod := n.Pod(fmt.Sprint("pod", i), "", 2000)
			n.Finish(n.Run(pod, "init", 1000))
			n.Run(pod, "app", 2000)
			if _, err := n.Create(pod, "too-large", 64_000); err == nil {
				t.Fatal("it was not refused")
			}
			n.DeletePod(pod)
			n.TakeUpdates()
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the first only ages what is pooled
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc), runtime.NumGoroutine()
	}
	heap, goroutines := measure(100)
	heapAfter, goroutinesAfter := measure(*lifecycles)
	t.Logf("after %d lifecycles: heap %+d bytes, goroutines %+d", *lifecycles, heapAfter-heap, goroutinesAfter-goroutines)
	// No leak is as small as a byte a lifecycle.
	if heapAfter-heap > max(48<<10, int64(*lifecycles)) || goroutinesAfter-goroutines > 2 { // a write or a flush may be under way
		t.Error("they are not flat")
	}
}
