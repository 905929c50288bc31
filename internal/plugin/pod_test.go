package plugin

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/nri-cpupin/nri-cpupin/internal/follow/podresources"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/sysfstest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Containers have 1 GiB unless a test says otherwise.
func podMemory(gib int64) func(*api.PodSandbox) {
	return func(p *api.PodSandbox) { p.Linux.PodResources.Memory.Limit = api.Int64(gib << 30) }
}

func memory(gib int64) func(*api.Container) {
	return func(c *api.Container) { c.Linux.Resources.Memory.Limit = api.Int64(gib << 30) }
}

func TestResizedWhileInitRuns(t *testing.T) {
	for _, setUp := range []setUp{noCgroups, withCgroups, withV2} {
		for _, request := range []int{4000, 6000} {
			n := serving(t, setUp)
			pod := n.Pod("db", "", 4000, podMemory(2))
			init := n.Run(pod, "init", 1000)
			n.SetRequest(pod, request)
			n.Finish(init)
			a, b := n.Run(pod, "a", 4000), n.Run(pod, "b", 2000)
			n.Want(a, "1-2,5-6", 0)
			n.Want(b, "3,7", 0)
		}
	}
}

// The kubelet gives a pod without a quota its new one before it shrinks a container, and lowers the pod's weight only after.
func TestAPodThatShrinksOutOfItsPinGetsItsNewQuota(t *testing.T) {
	n := serving(t, withV2)
	app := n.App("elastic", 2000)
	pod := app.Pod.Linux.CgroupParent
	n.SetCgroup(pod, "cpu.max", "153000 100000")
	n.Must(n.Resize(app, nritest.Resources(1530)))
	n.SetCgroup(pod, "cpu.weight", "60")
	n.pass(2 * time.Second)
	if quota := n.Cgroup(pod, "cpu.max"); quota != "153000 100000" {
		t.Errorf("its pod's quota is %s", quota)
	}
}

func TestAnInitContainerThatRunsAgainUnseenTakesItsCrashedSiblingsCPUs(t *testing.T) {
	n := newRig(t, "1x4x2", withV2)
	n.up()
	pod := n.Pod("db", "", 2000, podMemory(2))
	n.Finish(n.Run(pod, "init", 2000))
	app := n.Run(pod, "app", 2000)
	n.Die(app, 1)
	n.Stop(app)
	n.down()
	init := n.Run(pod, "init", 2000)
	n.up()
	n.Want(init, "1,5", 0)
}

func TestAPodIsBackWithinItsBudgetOnceAContainerThatCouldNotStartDoes(t *testing.T) {
	n := serving(t, withV2)
	pod := n.Pod("db", "", 2000, podMemory(2))
	n.Finish(n.Run(pod, "init", 2000))
	stillborn, err := n.Create(pod, "app", 1000)
	n.Must(err)
	n.Exit(stillborn, 0)
	n.pass(time.Minute)
	n.Finish(n.Run(pod, "init", 2000))
	n.Run(pod, "app", 1000)
	if shared := n.report().SharedCPUs; shared.Len() != 6 {
		t.Errorf("the pod leaves only CPUs %s", shared)
	}
}

func TestResizedInCrashBackOff(t *testing.T) {
	for _, wait := range []bool{false, true} {
		n := serving(t, withV2)
		crasher := n.App("crasher", 6000)
		n.Die(crasher, 1)
		n.Stop(crasher)
		n.SetRequest(crasher.Pod, 2000)
		if wait {
			n.pass(time.Second)
			if held := n.report().Containers[0].CPUs; held.Len() != 2 {
				t.Errorf("it goes on holding %s", held)
			}
		}
		n.Want(n.App("next", 4000), "2-3,6-7", 0)
		n.Want(n.Run(crasher.Pod, "app", 2000), "1,5", 0)
	}
}

func TestHelperThatNamesNoResources(t *testing.T) {
	for _, helperFirst := range []bool{false, true} {
		n := serving(t, withV2)
		pod := n.Pod("mixed", "", 5000, podMemory(5))
		var helper *nritest.Container
		if helperFirst {
			helper = n.Run(pod, "helper", 5000, memory(5))
		}
		main := n.Run(pod, "main", 3000)
		if !helperFirst {
			helper = n.Run(pod, "helper", 5000, memory(5))
		}
		debug := n.Run(pod, "debug", 5000, memory(5))
		for range 2 {
			own, _ := n.Has(main)
			if r := n.report(); len(r.Containers) != 1 || r.Containers[0].CPUs.String() != own || r.SharedCPUs.Len() != 5 {
				t.Fatalf("main runs on %s, and the status is %+v", own, r)
			}
			n.Want(helper, n.report().SharedCPUs.String(), 5000)
			n.Want(debug, n.report().SharedCPUs.String(), 5000)
			n.down()
			n.up()
		}
	}
}

func TestPodInWhichNoContainerNamesResources(t *testing.T) {
	n := serving(t, withV2)
	pod := n.Pod("pooled", "", 2000)
	a, b := n.Run(pod, "a", 2000), n.Run(pod, "b", 2000)
	n.down()
	n.up()
	n.pass(time.Minute)
	n.Want(a, "1,5", 0)
	n.Want(b, "1,5", 0)
}

// The machine's NUMA nodes have CPUs 0-3,8-11 and 4-7,12-15.
func TestDevicesFromTheKubelet(t *testing.T) {
	n := newRig(t, "2x4x2", withV2, configured("alignment: {policy: single-numa-node, scope: pod}"))
	kubelet := n.ServePodResources()
	n.onOwnClock(t, func() {
		n.up()
		var limited atomic.Int64
		kubelet.Before(func(context.Context) error {
			if limited.Add(1) <= 2 {
				return grpcstatus.Error(codes.ResourceExhausted, "rejected by rate limit")
			}
			return nil
		})
		kubelet.Set("fwd", podresources.Pod{"sidecar": {}, "app": {DeviceNodes: cpuset.New(1)}})
		pod := n.Pod("fwd", "", 5000, podMemory(2))
		n.Want(n.Run(pod, "sidecar", 1000), "4", 0)
		n.Want(n.Run(pod, "app", 4000), "5-6,13-14", 0)

		n.down()
		kubelet.Set("late", podresources.Pod{"app": {DeviceNodes: cpuset.New(1)}})
		n.DeletePod(pod)
		late := n.App("late", 2000)
		n.up()
		n.Want(late, "4,12", 0)
	})
}

func TestDevicesThatCameThroughDRA(t *testing.T) {
	n := newRig(t, "4x4x2", withV2)
	sysfstest.Put(t, n.Sysfs+"/bus/pci/devices/0000:4b:00.2/numa_node", "3\n")
	kubelet := n.ServePodResources()
	n.onOwnClock(t, func() {
		n.up()
		// The card is in no spec, and the init container is placed for it too.
		kubelet.Set("fwd", podresources.Pod{"app": {}})
		kubelet.Claim("fwd/app", "dra.net", "pci-0000-4b-00-2")
		pod := n.Pod("fwd", "", 2000, podMemory(2))
		setUp := n.Run(pod, "init", 2000, func(c *api.Container) { c.Linux.Resources.Memory = nil })
		n.Want(setUp, "12,28", 0)
		n.Finish(setUp)
		n.Want(n.Run(pod, "app", 2000), "12,28", 0)
		n.DeletePod(pod)

		// A device plugin's card does not hide a device that only the spec shows.
		kubelet.Set("train", podresources.Pod{"app": {DeviceNodes: cpuset.New(1)}})
		gpu := func(c *api.Container) { c.CDIDevices = []*api.CDIDevice{{Name: "example.com/gpu=0000-4b-00-2"}} }
		n.Want(n.Run(n.Pod("train", "", 16000), "app", 16000, gpu), "4-7,12-15,20-23,28-31", 0)
	})
}

func TestAKubeletThatWasAwayIsAskedAgain(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	kubelet := n.ServePodResources()
	n.onOwnClock(t, func() {
		n.up()
		kubelet.Set("fwd", podresources.Pod{"app": {DeviceNodes: cpuset.New(1)}})
		kubelet.Before(func(context.Context) error { return grpcstatus.Error(codes.Unavailable, "starting") })
		pod := n.Pod("fwd", "", 2000, podMemory(2))
		n.Finish(n.Run(pod, "init", 500))
		kubelet.Before(nil)
		n.Want(n.Run(pod, "app", 2000), "4,12", 0)
	})
}

func TestKubeletThatDoesNotAnswer(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	kubelet := n.ServePodResources()
	n.up()
	var answered atomic.Bool
	kubelet.Before(func(ctx context.Context) error {
		<-ctx.Done()
		answered.Store(true)
		return ctx.Err()
	})
	n.Want(n.App("db", 2000), "1,9", 0)
	if answered.Load() {
		t.Error("the create waited for the kubelet")
	}
}

func TestPodsComeBackAfterAReboot(t *testing.T) {
	sizes := []int{20, 20, 10, 10}
	for _, order := range [][]int{{2, 3, 0, 1}, {3, 1, 2, 0}, {0, 1, 2, 3}} {
		for _, pluginIsLate := range []bool{false, true} {
			n := newRig(t, "2x16x2", withV2, configured("{reservedCPUs: '0,16,32,48', alignment: {policy: single-numa-node}}"))
			n.up()
			apps, had := make([]*nritest.Container, len(sizes)), make([]string, len(sizes))
			for i, size := range sizes {
				apps[i] = n.App(fmt.Sprint("pod", i), size*1000)
				had[i], _ = n.Has(apps[i])
			}
			n.DeletePod(apps[0].Pod) // the shutdown has ended this one in good order
			n.down()
			for _, c := range apps[1:] {
				n.LosePod(c.Pod)
			}
			n.ageCheckpoint()
			if !pluginIsLate {
				n.up()
				n.down() // the preference outlasts the first save
				n.up()
			}
			for _, i := range order {
				pod := n.Pod(fmt.Sprint("pod", i), "", sizes[i]*1000, func(p *api.PodSandbox) { p.Uid = apps[i].Pod.Uid })
				n.Finish(n.Run(pod, "init", 1000))
				apps[i] = n.Run(pod, "app", sizes[i]*1000)
			}
			if pluginIsLate {
				n.up()
			}
			for i, c := range apps {
				n.Want(c, had[i], 0)
			}
		}
	}
}

// At 1500m a pod has the weight that the quadratic conversion gives 500m.
func TestOneResizedPodDoesNotDecideHowWeightsAreRead(t *testing.T) {
	n := serving(t, withV2)
	misleading := n.Pod("misleading", "", 500)
	n.SetRequest(misleading, 1500)
	n.SetCgroup(misleading.Linux.CgroupParent, "cpu.max", "max 100000") // as after a pin
	n.Run(misleading, "app", 1000)

	crasher := n.App("crasher", 4000)
	n.Die(crasher, 1)
	n.Stop(crasher)
	n.SetRequest(crasher.Pod, 3000)
	n.pass(time.Second)
	for _, c := range n.report().Containers {
		if c.Pod == "crasher" && c.CPUs.Len() == 3 {
			return
		}
	}
	t.Errorf("it does not hold 3 CPUs: %+v", n.report().Containers)
}

// resizePod does what kubelet 1.36 does when pod-level resources change: the pod's cgroup grows first, and shrinks last.
func (n *rig) resizePod(from, to int, inheritors ...*nritest.Container) {
	n.Helper()
	n.SetRequest(inheritors[0].Pod, max(from, to))
	for _, c := range inheritors {
		resources := nritest.InheritedResources(to)
		if inheritors[0].Pod.Linux.PodResources.Cpu.Quota == nil {
			resources.Cpu.Quota = nil
		}
		n.Must(n.Resize(c, resources))
	}
	n.SetRequest(inheritors[0].Pod, to)
	n.pass(2 * time.Second)
}

func (n *rig) wantHeld(count int) {
	n.Helper()
	if r := n.report(); r.OnlineCPUs.Len()-r.SharedCPUs.Len() != count {
		n.Errorf("%d CPUs should be held, and the holders are %+v", count, r.Containers)
	}
}

func TestResizeOfPodLevelResources(t *testing.T) {
	for _, runtime := range []setUp{func(*rig) {}, crio} {
		for _, hasQuota := range []bool{true, false} {
			n := serving(t, withV2, runtime)
			quota := func(cpu *api.LinuxCPU) {
				if !hasQuota {
					cpu.Quota = nil
				}
			}
			pod := n.Pod("pooled", "", 2000, func(p *api.PodSandbox) { quota(p.Linux.PodResources.Cpu) })
			run := func(name string, milliCPU int) *nritest.Container {
				return n.Run(pod, name, milliCPU, func(c *api.Container) { quota(c.Linux.Resources.Cpu) })
			}
			all, from := []*nritest.Container{run("a", 2000), run("b", 2000)}, 2000
			for i, to := range []int{2000, 5000, 3000, 1000, 4000} { // the first is of memory alone
				n.resizePod(from, to, all...)
				all, from = append(all, run(fmt.Sprint("debug", i), to)), to
				for range 2 {
					n.wantHeld(to / 1000)
					for _, c := range all {
						n.Want(c, n.report().Containers[0].CPUs.String(), 0)
					}
					n.down()
					n.restartRuntime()
					n.up()
				}
			}
		}
	}
}

func TestAPodWithPodLevelResourcesHoldsNoMoreThanItsRequest(t *testing.T) {
	for _, withInit := range []bool{false, true} {
		n := serving(t, withV2)
		pod := n.Pod("mixed", "", 4000, podMemory(2))
		if withInit {
			n.Finish(n.Run(pod, "init", 4000, memory(2)))
		}
		memoryOnly, main := n.Run(pod, "memory-only", 4000), n.Run(pod, "main", 2000)
		n.pass(time.Minute)
		n.wantHeld(2)
		n.resizePod(4000, 5000, memoryOnly)
		debug := n.Run(pod, "debug", 5000, memory(2))
		for range 2 {
			n.wantHeld(2)
			n.Want(main, n.report().Containers[0].CPUs.String(), 0)
			n.Want(debug, n.report().SharedCPUs.String(), 5000)
			n.down()
			n.up()
		}
	}
}

// Its least shares are not those of a resize of pod-level resources.
func TestADebugContainerWithoutResourcesGetsNoCPUs(t *testing.T) {
	n := serving(t, withV2)
	app := n.App("db", 2000)
	debug := n.Run(app.Pod, "debugger", 0, func(c *api.Container) { c.Linux.Resources.Memory = nil })
	n.Die(app, 1)
	n.Stop(app)
	n.pass(2 * time.Second)
	app = n.Run(app.Pod, "app", 2000)
	n.Want(app, "1,5", -1)
	n.Must(n.ResizeApp(app, 3000))
	n.pass(2 * time.Second)
	n.Want(app, "1,4-5", -1)
	if cpus, _ := n.Has(debug); cpus != "0,2-3,6-7" {
		t.Errorf("the debugger is on CPUs %s", cpus)
	}
}

// Without cgroups, only its memory tells it from one that inherits its pod's resources.
func TestAnAppAsLargeAsItsPodStaysPinnedBesideALateStop(t *testing.T) {
	n := serving(t)
	pod := n.Pod("db", "", 2000, func(pod *api.PodSandbox) { pod.Linux.PodResources.Memory.Limit = api.Int64(2 << 30) })
	n.Exit(n.Run(pod, "init", 1000), 0)
	app := n.Run(pod, "app", 2000)
	n.pass(time.Minute)
	n.Nudge()
	if app.Quota() > 0 {
		t.Errorf("it is on %s, with its quota", app.CPUs())
	}
}
