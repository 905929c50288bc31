package plugin

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/claims/mount"
	"github.com/nri-cpupin/nri-cpupin/internal/follow/podresources"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// In these tests NUMA node 0 has CPUs 0-3,8-11, where the policy would put a small container, and node 1 has 4-7,12-15.

func withClaim(claim claims.Claim) func(*api.Container) {
	return func(c *api.Container) { c.Mounts = append(c.Mounts, mount.For(claim)) }
}

func claimOnNode1(name string, cpus int) func(*api.Container) {
	return withClaim(claims.Claim{Name: name, NUMANode: 1, CPUs: cpus})
}

func (n *rig) wantClaimable(want string) {
	n.Helper()
	if got := fmt.Sprint(n.report().ClaimableCPUs); got != want {
		n.Errorf("claims may have %s, want %s", got, want)
	}
}

func (n *rig) wantRefusal(err error, text string) {
	n.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		n.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func TestClaimsLife(t *testing.T) {
	for name, steps := range map[string][]setUp{"v1": {withCgroups}, "v2": {withV2}, "CRI-O and crun": {withV2, crio, withCrun}} {
		for _, class := range []string{"", "burstable"} {
			t.Run(name+" "+class, func(t *testing.T) {
				n := newRig(t, "2x4x2", steps...)
				n.Serve()
				n.up()
				other := n.Burstable("other", 1000)
				pod := n.Pod("db", class, 2100)
				proxy := n.Run(pod, "proxy", 100)
				app := n.Run(pod, "app", 2000, claimOnNode1("db-cpus", 4))
				n.Want(app, "4,12", 0)
				n.Want(other, "0-3,5-11,13-15", 1000)
				n.Want(proxy, "0-3,5-11,13-15", 100)
				n.wantClaimable("map[0:7 1:8]")

				n.SetRequest(pod, 4100)
				n.Must(n.Resize(app, nritest.Resources(4000)))
				n.restartRuntime()
				n.down()
				n.up()
				n.pass(time.Second)
				n.Want(app, "4-5,12-13", 0)
				n.wantClaimable("map[0:7 1:8]")
				report := n.report()
				if text := report.Explain("default", "db"); !strings.Contains(text, "claim: db-cpus, for 4 of the CPUs of NUMA node 1") {
					t.Errorf("explain says:\n%s", text)
				}
				n.wantRefusal(n.Resize(app, nritest.Resources(5000)), "it requests 5 CPUs, and claim db-cpus has 4")
				n.wantRefusal(n.Resize(app, nritest.Resources(2500)), "requests no whole number")

				n.Die(app, 1)
				n.wantClaimable("map[0:7 1:8]")
				n.Want(n.Run(pod, "app", 4000, claimOnNode1("db-cpus", 4)), "4-5,12-13", 0)
				n.DeletePod(pod)
				n.pass(time.Second)
				n.Want(other, "0-15", 1000)
			})
		}
	}
}

func TestClaimsAndRequestsThatDisagree(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	n.up()
	for i, c := range []struct {
		class    string
		milliCPU int
		claims   []func(*api.Container)
		want     string
	}{
		{"", 3000, []func(*api.Container){claimOnNode1("a", 2)}, "it requests 3 CPUs, and claim a has 2"},
		{"burstable", 1500, []func(*api.Container){claimOnNode1("a", 2)}, "set its resources.requests.cpu to 2"},
		{"besteffort", 0, []func(*api.Container){claimOnNode1("a", 2)}, "set its resources.requests.cpu to 2"},
		{"", 1000, []func(*api.Container){claimOnNode1("a", 0)}, "claim a has no whole CPU"},
		{"", 2000, []func(*api.Container){claimOnNode1("a", 1), claimOnNode1("b", 1)}, "a container can have one"},
	} {
		_, err := n.Create(n.Pod(fmt.Sprint("pod", i), c.class, c.milliCPU), "app", c.milliCPU, c.claims...)
		n.wantRefusal(err, c.want)
	}
	if r := n.report(); len(r.Containers) != 0 || r.Counters.Refusals[claims.Refused] != 5 {
		t.Errorf("%+v", r)
	}
}

func TestClaimSharedByContainersAndPods(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	n.up()
	shared := claimOnNode1("shared", 4)
	first := n.Pod("first", "", 4000, podMemory(2))
	n.Finish(n.Run(first, "init", 4000, shared))
	a, b := n.Run(first, "a", 2000, shared), n.Run(first, "b", 2000, shared)
	n.Want(a, "4,12", 0)
	n.Want(b, "5,13", 0)

	second := n.Pod("second", "", 2000)
	_, err := n.Create(second, "app", 2000, shared)
	n.wantRefusal(err, "others such as first/b have 4")
	n.Die(b, 1) // its pod keeps its CPUs for the restart
	_, err = n.Create(second, "app", 2000, shared)
	n.wantRefusal(err, "others such as first/b have 4")

	// A claim of that name in another namespace is another.
	n.Want(n.Run(n.Pod("third", "", 2000, func(p *api.PodSandbox) { p.Namespace = "theirs" }), "app", 2000, shared), "6,14", 0)
	n.wantClaimable("map[0:7 1:8]")
	n.DeletePod(first)
	n.Want(n.Run(second, "app", 2000, shared), "4,12", 0)
}

func TestClaimWhoseRoomAPlainPodHasTaken(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	n.up()
	plain := n.App("plain", 8000)
	n.wantClaimable("map[0:7 1:0]")
	pod := n.Pod("db", "", 2000)
	_, err := n.Create(pod, "app", 2000, claimOnNode1("db-cpus", 2))
	n.wantRefusal(err, "0 are free on NUMA node 1")
	if refusals := n.report().Refusals; len(refusals) != 1 || !refusals[0].FitsEmptyNode {
		t.Errorf("the reporter would not delete it: %+v", refusals)
	}
	n.DeletePod(plain.Pod)
	n.Want(n.Run(pod, "app", 2000, claimOnNode1("db-cpus", 2)), "4,12", 0)
}

func TestClaimDrawsAPlainInitContainerToItsNode(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	kubelet := n.ServePodResources()
	n.onOwnClock(t, func() {
		n.up()
		kubelet.Set("db", podresources.Pod{"app": {}})
		kubelet.Claim("db/app", claims.Driver, claims.Device(1))
		pod := n.Pod("db", "", 2000, podMemory(2))
		setUp := n.Run(pod, "init", 2000)
		n.Want(setUp, "4,12", 0)
		n.Finish(setUp)
		n.Want(n.Run(pod, "app", 2000, claimOnNode1("db-cpus", 2)), "4,12", 0)
	})
}

func TestASidecarLeavesItsAppsClaimTheRoom(t *testing.T) {
	for name, c := range map[string]struct {
		sidecar, app, pinnedOnNode1 int
		devices                     cpuset.Set // of both
		want                        string
	}{
		"both fit":                        {sidecar: 2, app: 4, want: "1,9"},
		"the app fills the node":          {sidecar: 2, app: 7, want: "4,12"},
		"the sidecar breaks a core":       {sidecar: 1, app: 7, want: "4"},
		"one CPU too many":                {sidecar: 4, app: 4, want: "4-5,12-13"},
		"a GPU is on the claimed node":    {sidecar: 2, app: 7, devices: cpuset.New(0), want: "4,12"},
		"each node has a GPU":             {sidecar: 2, app: 7, devices: cpuset.New(0, 1), want: "4,12"},
		"half the sidecar fits elsewhere": {sidecar: 2, app: 6, pinnedOnNode1: 7, want: "8,15"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newRig(t, "2x4x2", withV2)
			kubelet := n.ServePodResources()
			n.onOwnClock(t, func() {
				n.up()
				if milliCPU := 1000 * c.pinnedOnNode1; milliCPU > 0 {
					n.Run(n.Pod("other", "", milliCPU), "app", milliCPU, claimOnNode1("other", c.pinnedOnNode1))
				}
				kubelet.Set("db", podresources.Pod{"sidecar": {DeviceNodes: c.devices}, "app": {DeviceNodes: c.devices}})
				kubelet.Claim("db/app", claims.Driver, claims.Device(0))
				pod := n.Pod("db", "", 1000*(c.sidecar+c.app), podMemory(2))
				sidecar := n.Run(pod, "sidecar", 1000*c.sidecar)
				n.Run(pod, "app", 1000*c.app, withClaim(claims.Claim{Name: "db-cpus", CPUs: c.app}))
				n.Want(sidecar, c.want, 0)
			})
		})
	}
}

func TestASidecarThatLeavesRoomKeepsToWholeCores(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	kubelet := n.ServePodResources()
	n.onOwnClock(t, func() {
		n.SetOnline("0-5,8-13")
		n.up()
		var others []*nritest.Container
		for _, name := range []string{"a", "b", "c", "d"} {
			others = append(others, n.Run(n.Pod(name, "", 1000), "app", 1000, claimOnNode1(name, 1)))
		}
		n.DeletePod(others[0].Pod) // which leaves one thread of each core
		n.DeletePod(others[2].Pod)
		kubelet.Set("db", podresources.Pod{"sidecar": {}, "app": {}})
		kubelet.Claim("db/app", claims.Driver, claims.Device(0))
		pod := n.Pod("db", "", 7000, podMemory(2), annotate("nri-cpupin.io/smt.sidecar", "whole-cores"))
		n.Want(n.Run(pod, "sidecar", 4000), "1-2,9-10", 0)
		n.Want(n.Run(pod, "app", 3000, withClaim(claims.Claim{Name: "db-cpus", CPUs: 3})), "3,8,11", 0)
	})
}

func TestClaimThatStartedWhileThePluginWasDown(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	n.Serve()
	app := n.Run(n.Pod("db", "burstable", 2000), "app", 2000, claimOnNode1("db-cpus", 2))
	n.up()
	n.pass(time.Second)
	n.Want(app, "4,12", 0)

	// One that would have been refused names no NUMA node.
	n.down()
	greedy := n.Run(n.Pod("greedy", "burstable", 6000), "app", 6000, claimOnNode1("small", 1))
	n.up()
	n.pass(time.Second)
	n.Want(greedy, "0-3,5-11,13-15", 6000)
	n.wantClaimable("map[0:7 1:8]")
}

func TestClaimThatHasCrashedWhenThePluginRestarts(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	n.Serve()
	n.up()
	pod := n.Pod("db", "burstable", 2100, podLimit(5000))
	proxy := n.runLimited(pod, "proxy", 100, 2000)
	app := n.Run(pod, "app", 2000, claimOnNode1("db-cpus", 2))
	n.wantPodQuota(app, 0)
	n.Die(app, 1)
	n.down()
	n.up()
	n.pass(time.Second)
	n.Want(proxy, "0-3,5-11,13-15", 2000)
	n.wantClaimable("map[0:7 1:8]")
	_, err := n.Create(n.Pod("second", "", 2000), "app", 2000, claimOnNode1("db-cpus", 2))
	n.wantRefusal(err, "others such as db/app have 2")
	n.Must(n.reset())
	n.wantPodQuota(app, 5000)
}

func TestClaimableWholeCores(t *testing.T) {
	n := newRig(t, "2x4x2", withV2, configured("policyOptions: {full-pcpus-only: true}"))
	n.up()
	n.wantClaimable("map[0:6 1:8]")
}

func TestClaimableCPUsFollowTheReservation(t *testing.T) {
	n := newRig(t, "2x4x2", withV2)
	n.up()
	n.wantClaimable("map[0:7 1:8]")
	n.Put("config.yaml", "reservedCPUs: 0,4-5")
	n.pass(5 * time.Second)
	n.wantClaimable("map[0:7 1:6]")
}
