package plugin

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/follow/podresources"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nodetest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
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
	rng      *rand.Rand
	pods     []*workload
	delayed  []func() // events on their way
	offline  cpuset.Set
	saying   sync.Mutex
	history  []string // guarded by saying
	admitted int
	// mayMove is set while a running container has cause to move.
	mayMove     bool
	stalled     bool                 // from a stall's beginning until the plugin has caught up
	unconfirmed []*nritest.Container // resized, and the plugin has not been told
	resizing    bool                 // a failed resize is reported, and the kubelet repeats it
	shrinking   int                  // the CPUs that those had before
	partitions  bool
	kubelet     *nodetest.PodResources // nil if it does not answer
	pinned      map[*nritest.Container]string
}

type workload struct {
	*api.PodSandbox
	name, uid  string
	former     []*api.PodSandbox
	roles      []*role
	guaranteed bool
	// podLevel is set if no container names resources, and all share the pod's CPUs.
	podLevel bool
	// podLimit is set if such a pod has a higher limit, which the kubelet then gives its containers as their request.
	podLimit int
	// staleBudget is what it may hold since its cgroup has missed a resize during its init phase.
	staleBudget int
	shown       int // the request that its cgroup shows
	resized     bool
	// abandoned is the requests of the stillborn instances in its former sandboxes.
	abandoned int
	// coincided is set once a container was as large as that, which is how one that names no CPUs looks.
	coincided bool
}

// mistaken reports whether a container of the pod may be taken to have only its pod's resources.
func (w *workload) mistaken() bool { return w.coincided && !w.podLevel }

// A role is a container's name. One that is not init, and comes before one that is, is a sidecar.
type role struct {
	name     string
	milliCPU int
	largest  int // of its earlier sizes
	init     bool
	// In a Burstable pod: whether it asks to be pinned, and its limit beyond its request, or noLimit.
	asks     bool
	headroom int
	done     bool
	instance *nritest.Container // nil unless it runs
	// stillborn is the request of its last instance, if that could not start and the plugin was not told.
	stillborn int
	listed    *nritest.Container // that instance, while the runtime still lists it as created
	// overtaken is set if its pod has run its init containers again since then.
	overtaken bool
}

const noLimit = -1

// pins reports whether a container is to be pinned at its present size.
func (w *workload) pins(r *role) bool { return w.mayPin(r) && r.milliCPU%1000 == 0 }

func (w *workload) mayPin(r *role) bool { return w.guaranteed || r.asks && w.podLimit == 0 }

func (w *workload) resources(r *role) *api.LinuxResources {
	switch {
	case w.podLimit > 0:
		return nritest.Resources(w.podLimit)
	case r.headroom == noLimit:
		return nritest.Limited(r.milliCPU, 0)
	}
	return nritest.Limited(r.milliCPU, r.milliCPU+r.headroom)
}

// quota returns the cpu.max of a container that is not pinned.
func (w *workload) quota(r *role) string {
	return nodetest.CPUMax(w.resources(r).GetCpu().GetQuota().GetValue())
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
	w.saying.Lock()
	defer w.saying.Unlock()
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
	p := &workload{guaranteed: w.chance(60), podLevel: w.chance(12)}
	asks := !p.guaranteed && w.chance(65)
	if asks && p.podLevel && w.chance(50) {
		p.podLimit = 3000
	}
	for i := range 1 + w.rng.IntN(4) {
		p.roles = append(p.roles, &role{name: fmt.Sprint("c", i), milliCPU: w.size(), init: w.chance(35) && !p.podLevel})
		if p.podLevel {
			p.roles[i].milliCPU, p.roles[i].asks = 2000, asks
		} else if !p.guaranteed {
			p.roles[i].asks, p.roles[i].headroom = asks && w.chance(75), []int{0, 500, 2000, noLimit}[w.rng.IntN(4)]
		}
	}
	p.roles[len(p.roles)-1].init = false
	if w.pods = append(w.pods, p); !w.schedulable() {
		w.pods = w.pods[:len(w.pods)-1]
		return
	}
	w.admitted++
	p.name, p.uid = fmt.Sprint("pod", w.admitted), fmt.Sprintf("00000000-0000-4000-9000-%012x", w.admitted)
	w.startSandbox(p)
}

func (w *world) startSandbox(p *workload) {
	if w.kubelet != nil {
		apps := podresources.Pod{}
		for _, r := range p.roles {
			if !r.init {
				apps[r.name] = podresources.Container{}
			}
		}
		w.kubelet.Set(p.name, apps)
	}
	p.PodSandbox = w.Pod(p.name, map[bool]string{false: "burstable"}[p.guaranteed], p.budget(), func(pod *api.PodSandbox) {
		pod.Linux.CgroupParent = strings.Replace(pod.Linux.CgroupParent, pod.Uid, p.uid, 1)
		pod.Uid, pod.Annotations = p.uid, map[string]string{"kubernetes.io/config.source": "api"}
		for _, r := range p.roles {
			if r.asks {
				pod.Annotations["nri-cpupin.io/pin."+r.name] = "true"
			}
		}
		if p.podLimit > 0 {
			pod.Linux.PodResources.Cpu.Quota = api.Int64(p.podLimit * 100)
		}
		if !p.podLevel && len(p.roles) > 1 {
			pod.Linux.PodResources.Memory.Limit = api.Int64(2 << 30)
		}
	})
	p.shown, p.coincided = p.budget(), false
	w.say("sandbox of %s: %dm, guaranteed %t, pod-level %t with a limit of %dm, %v", p.Name, p.budget(), p.guaranteed, p.podLevel, p.podLimit, p.Annotations)
}

// reboot ends everything unannounced. The pods come back in any order, and one may not.
func (w *world) reboot() {
	w.say("the node reboots")
	w.down()
	w.delayed = nil
	for _, p := range w.pods {
		for _, r := range p.roles {
			r.instance, r.listed, r.done, r.stillborn = nil, nil, false, 0
		}
		p.staleBudget = 0
		w.forgetFormer(p)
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

// replaceSandbox is what the kubelet does once a sandbox has died. The runtime goes on listing the old one.
func (w *world) replaceSandbox(p *workload) {
	for _, r := range p.roles {
		if r.instance != nil {
			w.end(r, 137)
		}
		r.done, r.overtaken = false, r.stillborn > 0
	}
	for _, r := range p.roles {
		p.abandoned += r.stillborn
	}
	if w.Kernel != nil {
		w.Kernel.Remove(nodetest.PauseCgroup(p.PodSandbox))
	}
	p.former = append(p.former, p.PodSandbox)
	w.startSandbox(p)
	if p.podLimit == 0 {
		w.SetRequest(p.PodSandbox, p.budget())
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
		if r.listed != nil && r.listed.Pod == p.PodSandbox {
			w.Exit(r.listed, 0)
		}
		p.coincided = p.coincided || r.milliCPU == p.shown && p.shown < p.budget()
		c, err := w.Create(p.PodSandbox, r.name, r.milliCPU, func(c *api.Container) { c.Linux.Resources = p.resources(r) })
		w.say("create %s/%s of %dm%+dm, init %t: %v", p.Name, r.name, r.milliCPU, r.headroom, r.init, err)
		switch {
		case err != nil:
			w.judgeRefusal(p, r, err)
		case w.chance(5):
			w.say("it cannot start, and nobody is told")
			// If the plugin has missed this create, nothing tells it which of two sandboxes without a task is the later.
			r.stillborn, r.listed, r.overtaken = r.milliCPU, c, w.plugin == nil && len(p.former) > 0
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

func (w *world) forgetFormer(p *workload) {
	for _, sandbox := range p.former {
		w.EndPod(sandbox, true)
	}
	p.former, p.abandoned = nil, 0
}

func (w *world) delete(p *workload) {
	w.forgetFormer(p)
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

// resize is of a container that runs, has stopped, or has not been created yet.
func (w *world) resize(p *workload, r *role) {
	// What CRI-O forgets of a resize that the plugin never saw, nothing can tell.
	if r.init || w.plugin == nil && w.Product == "cri-o" {
		return
	}
	w.confirm()
	if p.podLevel {
		if !r.asks { // TestBurstablePodLevelResources has that
			w.resizeAsAWhole(p)
		}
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
	p.resized, r.largest = true, max(r.largest, old, r.milliCPU)
	if initialising && w.chance(50) { // the kubelet may leave the pod's cgroup as it is
		// Nor can it then show the fall from the new request back to the old.
		p.staleBudget = max(p.staleBudget, oldBudget, p.budget())
	} else {
		w.show(p, p.budget())
	}
	if w.stalled && r.instance != nil && old%1000 == 0 {
		w.shrinking += old / 1000
	}
	w.say("resize %s/%s from %dm to %dm", p.Name, r.name, old, r.milliCPU)
	if r.instance != nil && !w.update(p, r, p.resources(r)) {
		r.milliCPU = old
		w.show(p, p.budget())
	}
}

func (w *world) show(p *workload, milliCPU int) {
	if w.HasCgroups() {
		p.shown = milliCPU
	}
	w.SetRequest(p.PodSandbox, milliCPU)
}

// resizeAsAWhole is kubelet 1.36's resize of pod-level resources. It repeats what is refused until that passes.
func (w *world) resizeAsAWhole(p *workload) {
	old, size := p.budget(), w.size()
	setAll := func(milliCPU int) {
		for _, r := range p.roles {
			r.milliCPU, r.largest = milliCPU, max(r.largest, old, milliCPU)
		}
	}
	// Without cgroups, a container that joins later could not be known to have its pod's new size.
	unseen := !w.HasCgroups() && (w.plugin == nil || slices.ContainsFunc(p.roles, func(r *role) bool { return r.instance == nil }))
	// Nor could one that never started, and whose spec keeps a size that the plugin never saw its pod have.
	unseen = unseen || w.plugin == nil && slices.ContainsFunc(p.roles, func(r *role) bool { return r.stillborn > 0 })
	if setAll(size); unseen || !w.schedulable() || w.mayBeFull() || w.stalled {
		setAll(old)
		return
	}
	w.flush()
	w.say("resize all of %s from %dm to %dm", p.Name, old, size)
	p.resized = true
	w.show(p, max(old, size))
	w.resizing = true
	for _, r := range p.roles {
		if r.instance != nil {
			w.Must(w.Resize(r.instance, nritest.InheritedResources(size)))
			delete(w.pinned, r.instance)
		}
	}
	w.resizing = false
	w.show(p, size)
}

// update resizes a running container, and reports whether the plugin has let it.
func (w *world) update(p *workload, r *role, resources *api.LinuxResources) bool {
	c := r.instance
	w.resizing = true
	err := w.ResizeUnconfirmed(c, resources)
	w.resizing = false
	delete(w.pinned, c)
	if err != nil {
		w.say("refused: %v", err)
		w.judgeRefusal(p, r, err)
		return false
	}
	w.unconfirmed = append(w.unconfirmed, c)
	if !w.stalled || w.chance(50) {
		w.confirm()
	}
	if w.plugin != nil {
		w.verifyAtOnce(c, true)
	}
	return true
}

func (w *world) confirm() {
	for _, c := range w.unconfirmed {
		w.say("confirm %s/%s", c.Pod.Name, c.Name)
		w.Confirm(c)
	}
	w.unconfirmed = nil
	w.shrinking = 0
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
		config += "\nnumaPlacement: " + []string{"pack", "spread"}[w.rng.IntN(2)]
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
			// A reload that puts a container back on its first CPUs has moved it, and a new plugin leaves it there.
			for _, r := range w.running {
				if w.plugin == nil && w.runsOn(r.instance).String() != w.pinned[r.instance] {
					delete(w.pinned, r.instance)
				}
			}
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
	switch roll := w.rng.IntN(100); {
	case w.plugin == nil && w.chance(30):
		w.say("the plugin starts")
		w.up()
	case roll < 10:
		w.disturb()
	case roll < 16 && w.plugin != nil:
		w.stall()
	default:
		w.work()
	}
}

// work is one thing that the scheduler, the kubelet or a container does.
func (w *world) work() {
	if len(w.pods) == 0 || w.chance(13) {
		w.admit()
		return
	}
	p := w.pods[w.rng.IntN(len(w.pods))]
	switch r, roll := p.roles[w.rng.IntN(len(p.roles))], w.rng.IntN(100); {
	case roll < 55:
		w.sync(p)
	case roll < 64 && r.instance != nil:
		w.end(r, 1)
	case roll < 80:
		w.deliver()
	case roll < 87:
		w.delete(p)
	case roll < 88:
		w.initAgain(p)
	case roll < 89:
		w.replaceSandbox(p)
	default:
		w.resize(p, r)
	}
}

// stall lets the node work on while one call of the plugin's takes long. Resizes are confirmed late, and the queue may fill.
func (w *world) stall() {
	op := []string{"read", "write", "write", "list", "exists", "systemd"}[w.rng.IntN(6)]
	length := []time.Duration{300 * time.Millisecond, 1200 * time.Millisecond, 7 * time.Second, 25 * time.Second}[w.rng.IntN(4)]
	var left atomic.Int64
	left.Store(1 + w.rng.Int64N(12))
	w.say("%s number %d from now takes %v", op, left.Load(), length)
	w.stalled = true
	w.BeforeEachStep(func(step nodetest.Step) {
		if step.Op == op && left.Add(-1) == 0 {
			w.say("    (%s stalls)", step.Path)
			time.Sleep(length)
		}
	})
	var timers sync.WaitGroup
	for range 4 + w.rng.IntN(12) {
		switch roll := w.rng.IntN(100); {
		case roll < 2 && left.Load() <= 0:
			w.say("the queue fills")
			w.fillQueue()
		case roll < 5:
			w.say("the runtime restarts")
			w.confirm()
			w.restartRuntime()
		case roll < 15:
			w.say("the timers fire")
			timers.Go(func() { _ = w.plugin.engine.Tick(w.Context(), enforce.Audit) })
			synctest.Wait()
		default:
			w.work()
		}
		time.Sleep(time.Duration(w.rng.IntN(2000)) * time.Millisecond)
		w.reconnectIfAsked()
	}
	w.BeforeEachStep(nil)
	time.Sleep(length)
	timers.Wait()
	synctest.Wait()
	w.confirm()
	w.reconnectIfAsked()
	w.stalled = false
	w.say("the stall is over")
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
	w.FirstInstruction = func(c *nritest.Container) { w.verifyAtOnce(c, false) }
	w.Put("config.yaml", w.enforcement())
	w.onOwnClock(t, w.run)
}

func (w *world) run() {
	w.up()
	for range stepsPerSeed {
		w.step()
		w.verify()
		synctest.Wait()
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
		w.Errorf("left over: %+v", w.report())
	}
	if w.Kernel != nil && slices.ContainsFunc(w.Kernel.Reapplied(), func(unit string) bool { return !strings.HasSuffix(unit, ".slice") }) {
		w.Errorf("systemd was made to apply a scope again: %q", w.Kernel.Reapplied())
	}
}

// faultySeeds have each found a resize that put two containers on one CPU before it was confirmed. A short run has them too.
var faultySeeds = []int{339, 427, 1331}

func TestSimulation(t *testing.T) {
	first, count := 0, *steps/stepsPerSeed
	if *onlySeed >= 0 {
		first, count = *onlySeed, 1
	}
	var seeds []int
	if *onlySeed < 0 && count < faultySeeds[0] {
		seeds = slices.Clone(faultySeeds)
	}
	for seed := first; seed < first+count; seed++ {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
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
