package nri

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/claims/mount"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/nri/spec"
	"github.com/nri-cpupin/nri-cpupin/internal/settings/input"
	"github.com/nri-cpupin/nri-cpupin/internal/settings/request"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/device"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups/naming"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

const oomGroupFile = "memory.oom.group"

func (h *Handler) podOf(sandbox *api.PodSandbox) node.Pod {
	pod := node.Pod{
		ByKubelet:        spec.Source(sandbox) != "",
		RunByCRIO:        h.runtime.Load().isCRIO(),
		LimitMilliCPU:    spec.Limit(sandbox.GetLinux().GetPodResources().GetCpu(), 0),
		OverheadMilliCPU: max(spec.MilliCPU(sandbox.GetLinux().GetPodOverhead().GetCpu()), 0),
	}
	view := h.Engine.View()
	pod.Sandbox, pod.Path = spec.Sandbox(sandbox, &view.Settings.Options, request.IsCRIOs)
	if known := view.Pod(pod.ID); known != nil {
		pod.OptedIn = pod.OptedIn || known.OptedIn
	}
	for key := range sandbox.GetAnnotations() {
		pod.RuntimeSetsCPUs = pod.RuntimeSetsCPUs || strings.HasPrefix(key, "target.workload.openshift.io/")
	}
	return pod
}

func sandboxID(sandbox *api.PodSandbox, ctr *api.Container) string {
	return cmp.Or(sandbox.GetId(), ctr.GetPodSandboxId())
}

// containerOf leaves out the container's devices, which take reads to locate. A claim makes its pod one that can be pinned.
func (h *Handler) containerOf(pod *node.Pod, ctr *api.Container) node.Container {
	resources := ctr.GetLinux().GetResources()
	c := node.Container{
		Request:   policy.Request{Name: ctr.GetName(), ID: ctr.GetId(), Cgroup: naming.ContainerGroup(ctr.GetLinux().GetCgroupsPath())},
		Spec:      valuesOf(resources.GetCpu()),
		OOMGroup:  resources.GetUnified()[oomGroupFile],
		HookedGPU: device.HasHookedGPU(ctr),
		Claims:    mount.Claims(ctr),
	}
	claims.Apply(c.Claims, &pod.Sandbox, &c.Request)
	c.SpecCPUs, c.RunsOn, c.MemoryNodes = c.Spec.CPUs, c.Spec.CPUs, c.Spec.Mems
	c.Burstable, c.SizeMayBeStale = pod.Burstable, h.runtime.Load().losesUpdatesOnRestart()
	if pod.Guaranteed && c.Spec.Quota == 0 && pod.LimitMilliCPU > 0 && h.Tree.MisreadsNoQuota(c.Cgroup) {
		c.Spec.Quota = cgroups.NoQuota // as our adjustment spelt it
	}
	if pod.Pinnable() {
		c.HugePages, c.Quiet.Housekeeping = hugePages(resources), housekeepingCPUs(ctr.GetEnv())
	}
	if pod.RuntimeSetsCPUs && pod.RunByCRIO {
		c.ConfinedTo = c.Spec.CPUs
	}
	size := resizeOf(pod, &c, resources)
	c.Size, c.Period, c.FollowsPod, c.CreatedAt = size.Size, size.Period, size.FollowsPod, ctr.GetCreatedAt()
	if len(c.Claims) > 1 || len(c.Claims) == 1 && c.MilliCPU > 1000*c.Claims[0].CPUs {
		c.OnlyNodes, c.Note = cpuset.Set{}, "" // its create is refused, but one that has started unseen must not take what others were promised
	}
	if lifted, err := strconv.Atoi(ctr.GetAnnotations()[limitAnnotation]); err == nil && pod.OptedIn && c.LimitMilliCPU == 0 && lifted >= c.MilliCPU {
		c.LimitMilliCPU = lifted
	}
	return c
}

// housekeepingCPUs returns what an earlier run of the plugin has told a container.
func housekeepingCPUs(env []string) (cpus cpuset.Set) {
	for _, variable := range env {
		if list, found := strings.CutPrefix(variable, housekeepingVariable+"="); found {
			cpus, _ = cpuset.Parse(list) // what cannot be read is chosen afresh
		}
	}
	return cpus
}

func hugePages(resources *api.LinuxResources) (bytes map[int64]int64) {
	for _, limit := range resources.GetHugepageLimits() {
		// "2MB" here means 2 MiB.
		size, err := input.Quantity(strings.TrimSuffix(strings.ToUpper(limit.GetPageSize()), "B")+"i", 1)
		if err == nil && limit.GetLimit() > 0 {
			if bytes == nil {
				bytes = map[int64]int64{}
			}
			bytes[size] = int64(limit.GetLimit())
		}
	}
	return bytes
}

func valuesOf(cpu *api.LinuxCPU) node.CgroupValues {
	cpus, _ := cpuset.Parse(cpu.GetCpus()) // what cannot be read is replaced
	mems, _ := cpuset.Parse(cpu.GetMems())
	return node.CgroupValues{CPUs: cpus, Mems: mems, Quota: spec.Quota(cpu)}
}

// resizeOf returns what resources make of a container.
func resizeOf(pod *node.Pod, c *node.Container, resources *api.LinuxResources) node.Resize {
	r := node.Resize{Sandbox: pod.ID, Container: c.ID}
	r.Size, r.Period = spec.SizeAfter(c.Size, c.Period, c.Spec.Quota, resources)
	r.Size.Inherits = c.Inherits && r.Size.MilliCPU == c.MilliCPU
	// From 1.36, a resize of pod-level resources leaves a container that names none with the least shares and its pod's quota.
	switch least := resources.GetCpu().GetShares().GetValue() == spec.MinShares; {
	case least && pod.Guaranteed:
		r.Size.MilliCPU, r.Size.Inherits, r.FollowsPod = r.Size.LimitMilliCPU, r.Size.LimitMilliCPU > 0, r.Size.LimitMilliCPU == 0
	case least:
		r.FollowsPod = pod.OptedIn // its pod's quota says nothing of its request
	case pod.Burstable && spec.MilliCPU(resources.GetCpu()) == policy.UnknownCPU:
		r.Size.MilliCPU = policy.UnknownCPU
	}
	return r
}

func phaseOf(ctr *api.Container) node.Phase {
	switch ctr.GetState() {
	case api.ContainerState_CONTAINER_CREATED:
		return node.Created
	case api.ContainerState_CONTAINER_STOPPED:
		return node.Stopped
	}
	return node.Running
}

// inventory returns the pods, each with one live instance of each name: the one that runs, or else the later.
func (h *Handler) inventory(sandboxes []*api.PodSandbox, containers []*api.Container) []node.Pod {
	pods, byID := make([]node.Pod, len(sandboxes)), map[string]*node.Pod{}
	for i, sandbox := range sandboxes {
		pods[i] = h.podOf(sandbox)
		byID[sandbox.GetId()] = &pods[i]
	}
	containers = slices.DeleteFunc(slices.Clone(containers), func(ctr *api.Container) bool {
		return phaseOf(ctr) == node.Stopped || byID[ctr.GetPodSandboxId()] == nil
	})
	slices.SortStableFunc(containers, func(a, b *api.Container) int {
		return cmp.Or(cmp.Compare(phaseOf(a), phaseOf(b)), cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()))
	})
	deviceNodes := h.locateDevices(slices.DeleteFunc(slices.Clone(containers), func(ctr *api.Container) bool {
		return !byID[ctr.GetPodSandboxId()].Pinnable()
	}))
	for _, ctr := range containers {
		pod := byID[ctr.GetPodSandboxId()]
		c := h.containerOf(pod, ctr)
		c.Phase, c.DeviceNodes, c.JustListed = phaseOf(ctr), deviceNodes[c.ID], true
		c.MayStartUnseen = c.Phase == node.Created
		pod.Containers = slices.DeleteFunc(pod.Containers, func(old node.Container) bool { return old.Name == c.Name })
		pod.Containers = append(pod.Containers, c)
	}
	h.addKubeletsList(pods)
	return pods
}
