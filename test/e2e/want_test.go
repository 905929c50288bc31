package e2e

import (
	"fmt"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/plugin"
)

// A want method checks what must hold already. An await method waits for what
// the plugin may do a little later.

// wantBornPinned checks that c has had the exclusive CPU from its first action.
func (f *fixture) wantBornPinned(c *node.Container) {
	f.t.Helper()
	f.wantBornOn(c, f.exclusive)
	f.wantCPUs(f.bystander, f.rest)
}

func (f *fixture) wantBornOn(c *node.Container, want cpuset.CPUSet) {
	f.t.Helper()
	if got := c.BirthCPUs(); !got.Equals(want) {
		f.t.Fatalf("%v started on CPUs %s, want %s", c, got, want)
	}
}

func (f *fixture) wantCPUs(c *node.Container, want cpuset.CPUSet) {
	f.t.Helper()
	check.OK(f.t, compareCPUs(c, want))
}

func (f *fixture) awaitCPUs(c *node.Container, want cpuset.CPUSet) {
	f.t.Helper()
	check.Eventually(f.t, func() error { return compareCPUs(c, want) })
}

func compareCPUs(c *node.Container, want cpuset.CPUSet) error {
	if got := c.CPUs(); !got.Equals(want) {
		return fmt.Errorf("%v may run on CPUs %s, want %s", c, got, want)
	}
	return nil
}

// wantPauseCPUs checks the pod's pause process, on a runtime that has one.
func (f *fixture) wantPauseCPUs(p *node.Pod, want cpuset.CPUSet) {
	f.t.Helper()
	if !f.runtime.HasPause {
		return
	}
	if got := p.PauseCPUs(); !got.Equals(want) {
		f.t.Fatalf("the pause process of %s may run on CPUs %s, want %s", p.Name, got, want)
	}
}

// wantQuotas checks the CFS quotas of c's cgroup and of its pod's.
func (f *fixture) wantQuotas(c *node.Container, container, pod int64) {
	f.t.Helper()
	check.OK(f.t, compareQuotas(c, container, pod))
}

func (f *fixture) awaitQuotas(c *node.Container, container, pod int64) {
	f.t.Helper()
	check.Eventually(f.t, func() error { return compareQuotas(c, container, pod) })
}

func compareQuotas(c *node.Container, container, pod int64) error {
	if own, pods := c.Quota(), c.Pod.Quota(); own != container || pods != pod {
		return fmt.Errorf("%v has quota %d and its pod %d, want %d and %d", c, own, pods, container, pod)
	}
	return nil
}

// wantHolder checks that the status names c, and only c, as holding a CPU.
func (f *fixture) wantHolder(c *node.Container) plugin.Container[string] {
	f.t.Helper()
	status := f.plugin.Status()
	if len(status.Containers) != 1 || status.SharedCPUs != f.rest.String() {
		f.t.Fatalf("the status is %+v, want one holder and %s shared", status, f.rest)
	}
	holder := status.Containers[0]
	if holder.Pod != c.Pod.Name || holder.Name != c.Name || holder.CPUs != f.exclusive.String() {
		f.t.Fatalf("the holder is %+v, want %v on CPU %s", holder, c, f.exclusive)
	}
	return holder
}

// awaitWholePool waits until nobody holds a CPU and the bystander has them all.
func (f *fixture) awaitWholePool() {
	f.t.Helper()
	check.Eventually(f.t, func() error {
		if status := f.plugin.Status(); len(status.Containers) > 0 || status.SharedCPUs != f.CPUs.String() {
			return fmt.Errorf("the status is %+v, want all of %s shared", status, f.CPUs)
		}
		return compareCPUs(f.bystander, f.CPUs)
	})
}

// wantRefused checks that a pod's container "app" cannot have a whole CPU.
func (f *fixture) wantRefused(p *node.Pod) {
	f.t.Helper()
	want := fmt.Sprintf("nri-cpupin: cannot pin %s/%s/app", node.Namespace, p.Name)
	if _, err := p.Create(node.Spec{Name: "app", MilliCPU: 1000}); err == nil || !strings.Contains(err.Error(), want) {
		f.t.Fatalf("creating %s/app returned %v, want an error with %q", p.Name, err, want)
	}
}

func (f *fixture) wantExitCode(want int, subcommand string) {
	f.t.Helper()
	if result := f.plugin.Run(subcommand); result.ExitCode != want {
		f.t.Fatalf("%s: want exit code %d, got %v", subcommand, want, result)
	}
}
