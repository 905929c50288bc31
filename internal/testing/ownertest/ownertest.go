// Package ownertest is a node on which the engine's owners can be tested without an engine.
package ownertest

import (
	"fmt"
	"testing"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/inventory"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/problems"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/kerneltest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/sysfstest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups/naming"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Node has cgroup v2 and CPUs 0-7, of which 0 is reserved.
type Node struct {
	testing.TB
	Kernel *kerneltest.Kernel
	Tree   *cgroups.Tree
	Policy *policy.State
	Pods   *inventory.Inventory
	Board  *problems.Board
	Clock  time.Time
}

// New returns a Node without pods.
func New(t testing.TB) *Node {
	machine := sysfstest.Shape(t, "1x8x1")
	log, _ := logtest.NewNullLogger()
	n := &Node{TB: t, Kernel: kerneltest.New(machine.Online), Board: problems.NewBoard(log), Clock: time.Unix(1e9, 0)}
	n.Tree, n.Policy = n.Kernel.Tree(), policy.New(machine, machine.Online, policy.Options{Reserved: cpuset.New(0)})
	n.Pods = inventory.New(n.Tree, n.Policy, n.Now)
	return n
}

// Now returns Clock.
func (n *Node) Now() time.Time { return n.Clock }

// Write sets a file of a cgroup, which it makes if need be.
func (n *Node) Write(group, file string, value any) {
	n.Kernel.Make(group)
	if err := n.Kernel.Write(group, file, fmt.Sprint(value)); err != nil {
		n.Fatal(err)
	}
}

// SetRequest gives a pod's cgroup the weight of a request.
func (n *Node) SetRequest(pod *node.Pod, milliCPU int) {
	n.Write(pod.Cgroup, "cpu.weight", 1+(milliCPU*1024/1000-2)*9999/262142)
}

// Pod makes the cgroups of a Guaranteed pod with one running container, whose ID is "app-" and the pod's. Nobody is told.
func (n *Node) Pod(id string, milliCPU int) node.Pod {
	pod := node.Pod{ByKubelet: true}
	pod.Path, _ = naming.ParsePod("/kubepods/pod" + id)
	pod.Sandbox = policy.Sandbox{ID: id, UID: id, Name: id, Cgroup: pod.Path.Group, Guaranteed: true, MilliCPU: milliCPU}
	n.SetRequest(&pod, milliCPU)
	request := policy.Request{Name: "app", ID: "app-" + id, Cgroup: pod.Cgroup + "/app", Size: policy.Size{MilliCPU: milliCPU}}
	pod.Containers = []node.Container{{Request: request, Phase: node.Running, Period: 100_000}}
	for _, group := range []string{request.Cgroup, pod.Cgroup + "/" + id} {
		n.Kernel.Make(group)
		n.Kernel.SetPopulated(group, true)
	}
	return pod
}

// Run is Pod, and tells the inventory and the policy of each step.
func (n *Node) Run(id string, milliCPU int, claimed ...claims.Claim) *inventory.Sandbox {
	pod := n.Pod(id, milliCPU)
	c := pod.Containers[0]
	pod.Containers, c.Phase, c.Claims = nil, node.Created, claimed
	claims.Apply(claimed, &pod.Sandbox, &c.Request)
	n.Pods.Run(pod)
	if err := n.Policy.Create(n.Clock, pod.Sandbox, c.Request); err != nil {
		n.Fatal(err)
	}
	n.Pods.Add(n.Pods.Get(id), c)
	n.Pods.Advance(id, c.ID, node.Running)
	return n.Pods.Get(id)
}
