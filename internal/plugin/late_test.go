package plugin

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/resizes"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nodetest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// While the plugin is late, a container that would be pinned waits, and every other starts off the pinned CPUs.

// onEachTree runs a test on its own clock, with and without fences. The plugin is up.
func onEachTree(t *testing.T, test func(*rig), steps ...setUp) {
	for name, tree := range map[string]setUp{"flat": withCgroups, "v2": withV2} {
		t.Run(name, func(t *testing.T) { onTree(t, test, append(steps, tree)...) })
	}
}

func onTree(t *testing.T, test func(*rig), steps ...setUp) {
	n := newRig(t, "1x4x2", steps...)
	n.onOwnClock(t, func() {
		n.up()
		test(n)
	})
}

// hang holds the next step of a kind whose path has a part, until it is released or a minute has passed.
func (n *rig) hang(op, part string) (release func()) {
	synctest.Wait()
	var hit atomic.Bool
	released := make(chan struct{})
	n.BeforeEachStep(func(step nodetest.Step) {
		if step.Op == op && strings.Contains(step.Path, part) && hit.CompareAndSwap(false, true) {
			select {
			case <-released:
			case <-time.After(time.Minute):
			}
		}
	})
	return sync.OnceFunc(func() {
		n.Helper()
		if !hit.Load() {
			n.Errorf("there was no %s of %q", op, part)
		}
		close(released)
		synctest.Wait()
	})
}

// getStuck hangs the plugin in its timer's event.
func (n *rig) getStuck() (release func()) {
	release = n.hang("read", "kubepods")
	go func() { _ = n.plugin.engine.Tick(n.Context(), enforce.NoLook) }()
	synctest.Wait()
	return release
}

func (n *rig) wantToWait(pod *api.PodSandbox, milliCPU int) {
	n.Helper()
	if c, err := n.Create(pod, "app", milliCPU); err == nil {
		n.Fatalf("%s was created on CPUs %q", pod.Name, c.CPUs())
	} else if !strings.Contains(err.Error(), "the kubelet will retry") {
		n.Errorf("%s was refused with: %v", pod.Name, err)
	}
}

// The kernel can hold a write to a cpuset for as long as a hotplug or a move of pages takes.
func TestAWriteThatHangs(t *testing.T) {
	onEachTree(t, func(n *rig) {
		old := n.App("old", 500)
		db := n.Pod("db", "", 2000)
		release := n.hang("write", old.Pod.Linux.CgroupParent)
		n.wantToWait(db, 2000)
		fraction := n.App("fraction", 500)
		n.Want(fraction, "0,2-4,6-7", 500)
		n.Want(n.Burstable("web", 500), "0,2-4,6-7", 500)
		n.wantToWait(n.Pod("second", "", 2000), 2000)
		time.Sleep(stuckTime)
		if n.wantProblem("the plugin is stuck"); n.plugin.Health() == nil {
			n.Error("it counts as healthy")
		}

		release()
		if r := n.report(); r.Counters.Pins != 0 || r.Counters.Refusals["timeout"] != 2 || len(r.Containers) != 1 || r.Containers[0].State != policy.HeldStopped {
			n.Errorf("the status has %+v and %+v", r.Counters, r.Containers)
		}
		n.Want(n.Run(db, "app", 2000), "1,5", 0)
		n.Want(old, "0,2-4,6-7", 500)
		n.DeletePod(db)
		n.Want(fraction, "0-7", 500)
		n.Must(n.plugin.Health())
	})
}

func TestAWriteToAPauseCgroupThatHangs(t *testing.T) {
	onTree(t, func(n *rig) {
		db := n.Pod("db", "", 2000)
		release := n.hang("write", nodetest.PauseCgroup(db))
		n.wantToWait(db, 2000)
		release()
		n.Want(n.Run(db, "app", 2000), "1,5", 0)
	}, withV2)
}

func TestACreateThatTimedOutLeavesNothing(t *testing.T) {
	for _, op := range []string{"read", "write"} {
		onEachTree(t, func(n *rig) {
			web, db := n.App("web", 500), n.Pod("db", "", 2000)
			file := "cpuset.cpus"
			if op == "read" {
				file = "cpu.weight"
				if n.Kernel == nil {
					file = "cpu.shares"
				}
			}
			release := n.hang(op, file)
			n.wantToWait(db, 2000)
			release()
			if op == "write" {
				n.pass(31 * time.Second) // they were kept for a retry
			}
			if r := n.report(); len(r.Containers)+len(r.Waiting) > 0 || r.Counters.Pins > 0 {
				n.Errorf("after a %s that hung, the status has %+v", op, r.Containers)
			}
			n.Want(web, "0-7", 500)
		})
	}
}

func TestAStuckPluginHoldsUpOnlyWhatItWouldPin(t *testing.T) {
	onEachTree(t, func(n *rig) {
		db := n.Run(n.Pod("db", "", 2500), "app", 2000)
		defer n.getStuck()()
		n.Nudge()
		n.slowest.Store(0)
		for _, edit := range []func(*api.PodSandbox){
			func(p *api.PodSandbox) { p.Annotations = map[string]string{"nri-cpupin.io/pin": "false"} },
			func(p *api.PodSandbox) { p.Namespace = "excluded" },
		} {
			n.Want(n.Run(n.Pod("never", "", 2000, edit), "app", 2000), "0,2-4,6-7", 2000)
		}
		n.Want(n.Run(db.Pod, "sidecar", 500), "0,2-4,6-7", 500)
		n.wantToWait(n.Pod("second", "", 2000), 2000)
		if took := time.Duration(n.slowest.Load()); took > 0 {
			n.Errorf("it has held the runtime for %v", took)
		}
	}, configured("excludeNamespaces: [excluded]"))
}

func TestAStartThatIsLateStaysOffPinnedCPUs(t *testing.T) {
	onEachTree(t, func(n *rig) {
		pod := n.Pod("db", "", 2500)
		sidecar, err := n.Create(pod, "sidecar", 500)
		n.Must(err)
		n.Run(pod, "app", 2000)
		defer n.getStuck()()
		n.Launch(sidecar)
		n.Want(sidecar, "0,2-4,6-7", 500)
	})
}

func TestAResizeThatIsLateStaysOffPinnedCPUs(t *testing.T) {
	onEachTree(t, func(n *rig) {
		pod := n.Pod("db", "", 2500)
		release := n.getStuck()
		sidecar := n.Run(pod, "sidecar", 500) // its spec gets all CPUs, which containerd applies at each update
		release()
		n.Run(pod, "app", 2000)
		defer n.getStuck()()
		n.Must(n.Resize(sidecar, nritest.Resources(700)))
		n.Want(sidecar, "0,2-4,6-7", 700)
	})
}

func TestLostEventsAreRecovered(t *testing.T) {
	onEachTree(t, func(n *rig) {
		old := n.App("old", 2000)
		release := n.getStuck()
		n.fillQueue()
		n.Finish(old)
		n.EndPod(old.Pod, true)
		web := n.App("web", 500)
		n.Put("config.yaml", "reservedCPUs: 0-1")
		go n.plugin.pollSettings(n.Context(), n.plugin.engine.View())
		synctest.Wait()
		release()

		db := n.Pod("db", "", 2000)
		n.wantToWait(db, 2000)
		if !n.reconnectIfAsked() || n.report().Counters.LostEvents == 0 {
			n.Fatalf("it has not asked for a new list, or not counted: %+v", n.report().Counters)
		}
		n.wantReserved("0-1")
		n.Want(n.Run(db, "app", 2000), "2,6", 0)
		n.Want(web, "0-1,3-5,7", 500)
		if n.reconnectIfAsked() {
			n.Error("it has asked again")
		}
	})
}

func (n *rig) fillQueue() {
	for range 1100 {
		n.Nudge()
	}
}

func TestALossMakesThePluginRegisterAgain(t *testing.T) {
	n := serving(t, withV2)
	old := n.App("old", 2000)
	released := make(chan struct{})
	n.BeforeEachStep(func(nodetest.Step) { <-released })
	go func() { _ = n.plugin.engine.Tick(t.Context(), enforce.NoLook) }()
	nritest.Eventually(t, "it to be stuck", func() bool { return n.plugin.engine.BusyFor() > 0 })
	n.fillQueue()
	n.Finish(old)
	n.EndPod(old.Pod, true)
	close(released)
	n.Server.AwaitPlugin(t)
	if held := n.report().Containers; len(held) > 0 {
		t.Errorf("the status has %+v", held)
	}
}

func TestAPluginThatStaysStuckEndsItself(t *testing.T) {
	onTree(t, func(n *rig) {
		n.App("db", 2000)
		defer n.getStuck()()
		begin := time.Now()
		if err := n.plugin.watch(n.Context()); err == nil || time.Since(begin) < 30*time.Second || time.Since(begin) > 35*time.Second {
			n.Errorf("after %v: %v", time.Since(begin), err)
		}
	}, withV2)
}

func TestAPinThatAChangeOfModeOvertakesCountsAsLate(t *testing.T) {
	onTree(t, func(n *rig) {
		n.App("web", 500)
		release := n.getStuck()
		n.Put("config.yaml", "mode: enforce")
		go n.plugin.pollSettings(n.Context(), n.plugin.engine.View())
		synctest.Wait()
		db := n.App("db", 2000)
		release()
		n.wantMode(node.Enforce)
		if n.Want(db, "1,5", 0); n.report().Counters.LatePins != 1 {
			n.Errorf("the counters are %+v", n.report().Counters)
		}
	}, withV2, configured("mode: observe"))
}

func TestALateCallToSystemdUndoesNothing(t *testing.T) {
	for _, delay := range []time.Duration{100 * time.Millisecond, 3 * time.Second} {
		onTree(t, func(n *rig) {
			web, first := n.Burstable("web", 500), n.App("first", 2000)
			for range 5 {
				synctest.Wait()
				var delayed atomic.Bool
				n.BeforeEachStep(func(step nodetest.Step) {
					if step.Op == "systemd" && strings.Contains(step.Path, "burstable") && delayed.CompareAndSwap(false, true) {
						time.Sleep(delay)
					}
				})
				n.DeletePod(first.Pod) // all CPUs are on their way to systemd
				synctest.Wait()
				pod := n.Pod("db", "", 2000)
				if delay > time.Second {
					n.wantToWait(pod, 2000)
					n.Must(n.plugin.engine.Tick(n.Context(), enforce.Drift))
					time.Sleep(delay)
				}
				db, err := n.Create(pod, "app", 2000)
				n.Must(err)
				n.BeforeEachStep(func(step nodetest.Step) { // before a newer value could repair it
					if step.Op == "systemd" {
						n.Want(web, "0,2-4,6-7", 500)
					}
				})
				n.Launch(db)
				time.Sleep(delay)
				n.Want(web, "0,2-4,6-7", 500)
				first = db
			}
			n.BeforeEachStep(nil)
			if n.pass(4 * time.Second); n.report().Counters.DriftRepairs > 0 {
				n.Errorf("the counters are %+v", n.report().Counters)
			}
		}, withV2)
	}
}

// The kubelet sets a class's weight as pods come and go, and systemd then applies all that it remembers.
func TestSystemdKnowsTheClassesBeforeAPinnedContainerRuns(t *testing.T) {
	onTree(t, func(n *rig) {
		web := n.Burstable("web", 500)
		synctest.Wait()
		n.BeforeEachStep(func(step nodetest.Step) {
			if step.Op == "systemd" {
				time.Sleep(100 * time.Millisecond)
			}
		})
		n.App("db", 2000)
		n.Kernel.SetUnit("/kubepods.slice/kubepods-burstable.slice", "", 0)
		n.Want(web, "0,2-4,6-7", 500)
	}, withV2)
}

func TestMoreWritesThanOneReplyHasTimeFor(t *testing.T) {
	onEachTree(t, func(n *rig) {
		var shared []*nritest.Container
		for i := range 250 {
			shared = append(shared, n.App(fmt.Sprint("shared", i), 10))
		}
		pod := n.Pod("db", "", 2000)
		synctest.Wait()
		n.BeforeEachStep(func(step nodetest.Step) {
			if step.Op == "write" {
				time.Sleep(20 * time.Millisecond)
			}
		})
		n.wantToWait(pod, 2000)
		time.Sleep(10 * time.Second) // the kubelet's pause
		n.Want(n.Run(pod, "app", 2000), "1,5", 0)
		for _, c := range shared {
			n.Want(c, "0,2-4,6-7", 10)
		}
	})
}

func TestAResizeThatIsConfirmedLate(t *testing.T) {
	for name, tree := range map[string]setUp{"none": noCgroups, "flat": withCgroups, "v2": withV2} {
		t.Run(name, func(t *testing.T) {
			onTree(t, func(n *rig) {
				db := n.App("db", 2000)
				n.SetRequest(db.Pod, 4000)
				n.Must(n.ResizeUnconfirmed(db, nritest.Resources(4000)))
				n.pass(7 * time.Second)
				n.Want(n.App("other", 2000), "3,7", 0)
				if cpus, _ := n.Has(db); cpus != "1-2,5-6" || n.report().Counters.DriftRepairs > 0 {
					n.Errorf("it is on CPUs %s, and the counters are %+v", cpus, n.report().Counters)
				}
				n.Confirm(db)
				if cpus, _ := n.Has(db); cpus != "1-2,5-6" {
					n.Errorf("it is on CPUs %s", cpus)
				}
			}, tree)
		})
	}
}

func TestAFailedReadOfKubepodsChangesNothing(t *testing.T) {
	n := serving(t, withV2, func(n *rig) { n.SetCgroup("/kubepods.slice", "cpuset.cpus", "0-1,4-5") })
	n.App("db", 2000)
	n.Kernel.Intercept(func(op, group, _ string) error {
		if op == "read" && group == "/kubepods.slice" {
			return syscall.EIO
		}
		return nil
	})
	for range 2 {
		n.pass(time.Second)
		if c, err := n.Create(n.Pod("second", "", 2000), "app", 2000); err == nil {
			t.Fatalf("it was given CPUs %s", c.CPUs())
		}
		n.wantProblem("/kubepods.slice")
		n.down()
		n.up()
	}
	n.down()
	n.Put("state/checkpoint.json", "")
	n.up()
	n.wantToWait(n.Pod("third", "", 1000), 1000)
}

func TestASandboxedPodThatIsLateStaysOffPinnedCPUs(t *testing.T) {
	onEachTree(t, func(n *rig) {
		n.App("db", 2000)
		defer n.getStuck()()
		pod := n.Pod("guest", "", 500, func(pod *api.PodSandbox) { pod.RuntimeHandler = "runsc" })
		n.Want(n.Run(pod, "app", 500), "0,2-4,6-7", 500)
	})
}

func TestASiblingWaitsForTheCPUsOfAnUnconfirmedResize(t *testing.T) {
	n := serving(t)
	pod := n.Pod("db", "", 2000)
	app, helper := n.Run(pod, "app", 1000), n.Run(pod, "helper", 1000)
	n.Finish(helper)
	n.Must(n.ResizeUnconfirmed(app, nritest.Resources(2000)))
	if c, err := n.Create(pod, "helper", 1000); err == nil {
		t.Fatalf("the helper is on %s, and the app on %s", c.CPUs(), app.CPUs())
	}
	n.Confirm(app)
	n.Want(n.Run(pod, "helper", 1000), "5", -1)
}

func TestAHelperLeavesTheCPUsOfAResizeBeforeItIsConfirmed(t *testing.T) {
	onEachTree(t, func(n *rig) {
		n.App("filler", 2000)
		pod := n.Pod("mixed", "", 4000, podMemory(5))
		main, helper := n.Run(pod, "main", 500), n.Run(pod, "helper", 4000, memory(5))
		n.Want(helper, "2-3,6-7", 0)

		n.FailResize(main, nritest.Resources(2000))
		n.pass(resizes.RequestTime + 2*resizes.ConfirmTime)
		n.Nudge()
		n.Want(helper, "2-3,6-7", 0)

		n.Must(n.ResizeUnconfirmed(main, nritest.Resources(2000)))
		n.Want(helper, "0,3-4,7", 4000)
		n.Confirm(main)
		n.Want(main, "2,6", 0)
		n.Want(helper, "0,3-4,7", 4000)
	})
}

func TestAHelperStaysSharedJustWhileAResizeIsRetried(t *testing.T) {
	n := serving(t, withV2)
	pod := n.Pod("mixed", "", 4000, podMemory(5))
	main, helper := n.Run(pod, "main", 500), n.Run(pod, "helper", 4000, memory(5))
	for range 2 {
		n.FailResize(main, nritest.Resources(2000))
		n.Want(helper, "0,2-4,6-7", 4000)
	}
	n.Finish(main)
	n.Want(helper, "1-2,5-6", 0)
}

func TestAHelperReturnsWhenAFailedResizeIsTakenBack(t *testing.T) {
	n := serving(t, withV2)
	pod := n.Pod("mixed", "", 2000, podMemory(5))
	main, helper := n.Run(pod, "main", 2000, memory(5)), n.Run(pod, "helper", 2000, memory(5))
	n.Want(helper, "1,5", 0)
	n.FailResize(main, nritest.Resources(4000))
	n.Want(helper, "0,3-4,7", 2000)
	n.Must(n.Resize(main, nritest.Resources(2000)))
	n.pass(time.Second)
	n.Want(main, "1,5", 0)
	n.Want(helper, "1,5", 0)
}

func TestAResizeFindsTheRoomOfAPodThatEndedUnreported(t *testing.T) {
	n := serving(t, withV2)
	lost, app := n.App("lost", 6000), n.App("db", 1000)
	n.Die(lost, 0)
	n.LosePod(lost.Pod)
	n.Must(n.ResizeApp(app, 4000))
}
