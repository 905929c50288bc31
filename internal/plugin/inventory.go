package plugin

import (
	"cmp"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/device"
	"github.com/nri-cpupin/nri-cpupin/internal/input"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// A sandbox is a pod as the runtime and the kernel have it.
type sandbox struct {
	policy.Sandbox
	pod        cgroups.Pod
	fence      string       // the cgroup that can confine it: its QoS class's, or its own if Guaranteed
	containers []*container // the latest instance of each name
	// helpers are its cgroups that NRI cannot update, such as the pause container's, with what each names.
	helpers map[string]cpuset.Set
	// witness is a cgroup that has been seen with the sandbox's own process in it.
	witness   string
	sawCgroup bool
	byKubelet bool

	hasQuota         bool // the kubelet gives its cgroup a CFS quota
	quotaLifted      bool
	overheadMilliCPU int
}

// A container is one instance as the runtime and the kernel have it.
type container struct {
	policy.Request
	period int64
	// told is what the runtime's spec says, and kernel what the cgroup is believed to say.
	told, kernel setting
	phase        phase
	// Only what has been seen can be seen to have gone.
	sawCgroup, sawTasks bool
	raced               bool // an update was sent while it was starting, and may be lost
	outOfReach          bool // its cgroup may not be written, as is so of our own
	harmfulQuota        bool // its spec must be given its true quota
	ourMems             bool
	hookedGPU           bool
}

type phase int

const (
	created phase = iota
	starting
	running
	stopped
)

// A setting is a container's part of a cgroup. A zero field is left alone.
type setting struct {
	cpus, mems cpuset.Set
	quota      int64
}

func (s setting) meets(want setting) bool { return s.with(want).equal(s) }

func (s setting) equal(t setting) bool {
	return s.quota == t.quota && s.cpus.Equal(t.cpus) && s.mems.Equal(t.mems)
}

func (s setting) with(change setting) setting {
	if !change.cpus.IsZero() {
		s.cpus = change.cpus
	}
	if !change.mems.IsZero() {
		s.mems = change.mems
	}
	s.quota = cmp.Or(change.quota, s.quota)
	return s
}

func settingOf(cpu *api.LinuxCPU) setting {
	cpus, _ := cpuset.Parse(cpu.GetCpus()) // what cannot be read is replaced
	mems, _ := cpuset.Parse(cpu.GetMems())
	quota := cpu.GetQuota().GetValue()
	if quota < 0 || quota >= cgroups.Unreachable(cmp.Or(int64(cpu.GetPeriod().GetValue()), defaultPeriod)) {
		quota = cgroups.NoQuota
	}
	return setting{cpus, mems, quota}
}

const (
	sharesPerCPU  = 1024
	minShares     = 2
	maxShares     = 256 * sharesPerCPU
	defaultPeriod = 100_000
)

// milliCPU undoes the kubelet's conversion of a request to shares, which rounds down.
func milliCPU(cpu *api.LinuxCPU) int {
	shares := cpu.GetShares().GetValue()
	switch {
	case shares <= minShares:
		return 0
	case shares >= maxShares:
		return policy.UnknownCPU
	}
	return int((shares*1000 + sharesPerCPU - 1) / sharesPerCPU)
}

func newSandbox(pod *api.PodSandbox) *sandbox {
	resources := pod.GetLinux().GetPodResources().GetCpu()
	sb := &sandbox{
		Sandbox: policy.Sandbox{
			ID: pod.GetId(), UID: pod.GetUid(), Namespace: pod.GetNamespace(), Name: pod.GetName(),
			Handler: pod.GetRuntimeHandler(), MilliCPU: max(milliCPU(resources), 0),
		},
		byKubelet:        pod.GetAnnotations()["kubernetes.io/config.source"] != "",
		hasQuota:         resources.GetQuota().GetValue() > 0,
		overheadMilliCPU: max(milliCPU(pod.GetLinux().GetPodOverhead().GetCpu()), 0),
	}
	if group, ok := cgroups.ParsePod(pod.GetLinux().GetCgroupParent()); ok {
		sb.pod, sb.Cgroup, sb.Guaranteed = group, group.Group, group.QoS == cgroups.Guaranteed
		sb.fence = sb.Cgroup
		if !sb.Guaranteed {
			sb.fence = cgroups.Class(group.Kubepods, group.QoS)
		}
	}
	for key, value := range pod.GetAnnotations() {
		if strings.HasPrefix(key, policy.AnnotationPrefix) {
			if sb.Annotations == nil {
				sb.Annotations = map[string]string{}
			}
			sb.Annotations[key] = value
		}
	}
	return sb
}

func (p *Plugin) newContainer(sb *sandbox, ctr *api.Container) *container {
	resources := ctr.GetLinux().GetResources()
	c := &container{Request: policy.Request{Name: ctr.GetName(), ID: ctr.GetId(), Cgroup: cgroups.ContainerGroup(ctr.GetLinux().GetCgroupsPath())}}
	c.told, c.hookedGPU = settingOf(resources.GetCpu()), device.HasHookedGPU(ctr)
	if c.told.quota == 0 && sb.Guaranteed && sb.hasQuota && p.Tree.MisreadsNoQuota(c.Cgroup) {
		c.told.quota = cgroups.NoQuota // as adjustment wrote it
	}
	// An earlier release lifted quotas with one of 8192 CPUs, which the namespace is charged for.
	c.harmfulQuota = sb.Guaranteed && c.told.quota < 0 && resources.GetCpu().GetQuota().GetValue() > 0
	c.kernel, c.MemoryNodes = c.told, c.told.mems
	c.Size, c.period = c.resized(resources)
	if !sb.Guaranteed {
		return c
	}
	c.DeviceNodes = device.Locator{Sysfs: p.SysfsRoot, Proc: "/proc"}.Nodes(ctr)
	for _, limit := range resources.GetHugepageLimits() {
		// "2MB" here means 2 MiB.
		size, err := input.Quantity(strings.TrimSuffix(strings.ToUpper(limit.GetPageSize()), "B")+"i", 1)
		if err == nil && limit.GetLimit() > 0 {
			if c.HugePages == nil {
				c.HugePages = map[int64]int64{}
			}
			c.HugePages[size] = int64(limit.GetLimit())
		}
	}
	return c
}

// resized returns c's size and CFS period once resources apply. What they leave out stays.
func (c *container) resized(resources *api.LinuxResources) (policy.Size, int64) {
	size, cpu := c.Size, resources.GetCpu()
	period := cmp.Or(int64(cpu.GetPeriod().GetValue()), c.period, defaultPeriod)
	size.Memory = cmp.Or(resources.GetMemory().GetLimit().GetValue(), size.Memory)
	if cpu.GetShares().GetValue() == 0 {
		return size, period
	}
	asked := settingOf(cpu)
	quota := asked.quota
	size.MilliCPU, size.LimitMilliCPU = milliCPU(cpu), int(max(quota, 0)*1000/period)
	if size.MilliCPU == policy.UnknownCPU {
		// Shares are capped. The quota tells; once we have lifted that, the cpuset does.
		if pinned := asked.cpus.Len(); (quota < 0 || c.told.quota < 0 && quota == 0) && pinned >= maxShares/sharesPerCPU {
			size.MilliCPU = pinned * 1000
		} else if size.LimitMilliCPU > 0 {
			size.MilliCPU = size.LimitMilliCPU
		}
	}
	return size, period
}

// quotaFor returns the CFS quota that the kubelet gives a container of this size, or 0 if that is unknown.
func (c *container) quotaFor(size policy.Size) int64 {
	if size.MilliCPU <= 0 {
		return 0
	}
	return int64(max(size.MilliCPU, size.LimitMilliCPU)) * c.period / 1000
}

// instance returns a container that has not been replaced by a later one of its name.
func (p *Plugin) instance(pod *api.PodSandbox, ctr *api.Container) (*sandbox, *container) {
	if sb := p.sandboxes[cmp.Or(pod.GetId(), ctr.GetPodSandboxId())]; sb != nil {
		if i := slices.IndexFunc(sb.containers, func(c *container) bool { return c.ID == ctr.GetId() }); i >= 0 {
			return sb, sb.containers[i]
		}
	}
	return nil, nil
}

// describe returns the sandbox for the policy. Until we lift it, the kubelet keeps the pod's quota up to date.
func (p *Plugin) describe(sb *sandbox) policy.Sandbox {
	described := sb.Sandbox
	if sb.Guaranteed {
		if quota, period, err := p.Tree.Quota(sb.Cgroup); err == nil && quota > 0 {
			described.SeenMilliCPU = int(quota*1000/int64(period)) - sb.overheadMilliCPU
		}
	}
	return described
}

func (sb *sandbox) add(c *container) {
	sb.containers = append(slices.DeleteFunc(sb.containers, func(old *container) bool { return old.Name == c.Name }), c)
}

// live yields every container that has not stopped.
func (p *Plugin) live(yield func(*sandbox, *container) bool) {
	for _, sb := range p.sandboxes {
		for _, c := range sb.containers {
			if c.phase != stopped && !yield(sb, c) {
				return
			}
		}
	}
}

func (sb *sandbox) samePod(other *sandbox) bool {
	return sb != other && sb.UID != "" && sb.UID == other.UID && sb.Name == other.Name && sb.Namespace == other.Namespace
}
