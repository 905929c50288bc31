package node

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups/naming"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Pod is one sandbox: what the runtime says of it, and what the policy has given it.
type Pod struct {
	policy.Sandbox
	Path      naming.Pod // what the name of its cgroup tells
	ByKubelet bool
	// LimitMilliCPU is the sum of its limits as it was created, or 0 if the kubelet sets no CFS quotas.
	LimitMilliCPU    int
	OverheadMilliCPU int
	// RuntimeSetsCPUs is set if the pod asks CRI-O for the cpuset of a workload.
	RuntimeSetsCPUs bool
	RunByCRIO       bool

	Containers []Container // the latest instance of each name
	Holding    policy.Holding
	// CgroupCPUs is Holding.CPUs, with those of any other sandbox of its pod that cannot be told to have ended.
	CgroupCPUs cpuset.Set
}

// Container returns an instance that no later one of its name has replaced, or nil.
func (p *Pod) Container(id string) *Container {
	if p == nil {
		return nil
	}
	i := slices.IndexFunc(p.Containers, func(c Container) bool { return c.ID == id })
	if i < 0 {
		return nil
	}
	return &p.Containers[i]
}

// IsPause reports whether a child of the pod's cgroup is that of the sandbox's own process.
func (p *Pod) IsPause(cgroup string) bool {
	name := cgroup[len(p.Cgroup):]
	return strings.Contains(name, p.ID) && !strings.Contains(name, "conmon") &&
		!slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Cgroup == cgroup })
}

// Live yields the containers that have not stopped. A nil pod has none.
func (p *Pod) Live(yield func(*Container) bool) {
	if p == nil {
		return
	}
	for i := range p.Containers {
		if p.Containers[i].Phase != Stopped && !yield(&p.Containers[i]) {
			return
		}
	}
}

// Container is one instance of a container.
type Container struct {
	policy.Request
	Claims    []claims.Claim
	Burstable bool  // so its limit may be any, or none
	Period    int64 // of its CFS quota, in microseconds
	// Spec is what its spec said when the runtime first named it.
	Spec CgroupValues
	// SpecCPUs is the cpuset in its spec when the runtime last named it.
	SpecCPUs cpuset.Set
	// RunsOn is the CPUs that it is taken to have where no cgroup can tell.
	RunsOn cpuset.Set
	// QuotaMisread is set if crun has made 1% of a CPU of that spec's quota, and would again: see Tree.MisreadsNoQuota.
	QuotaMisread bool
	// SizeMayBeStale is set if the runtime forgets resizes when it restarts.
	SizeMayBeStale bool
	// FollowsPod is set if its spec has lost its size, so that only its pod's cgroup tells.
	FollowsPod bool
	OOMGroup   string // memory.oom.group in its spec, if that has it
	HookedGPU  bool   // it has a GPU that an update would take away

	// JustListed is set from a synchronisation until the policy has been told of it.
	JustListed bool
	// MayStartUnseen is set if a synchronisation has listed it as created. CRI-O does not hold a start back while a plugin registers.
	MayStartUnseen bool
	// TasksSince is when its cgroup was first found to have tasks, if that was before its start was reported.
	TasksSince time.Time

	Phase Phase
	Seen  Sighting
	// Applications counts how often the runtime is known to have written its spec to its cgroup.
	Applications int
	// ResizingSince is the time of the first attempt at a resize that is not confirmed yet.
	ResizingSince time.Time

	Placement policy.Placement
	Quiet     Quiet
	HadMems   bool // its cpuset.mems has been ours to set
}

// HasQuota reports whether there is a CFS quota to lift, or has been.
func (c *Container) HasQuota() bool {
	return c.Spec.Quota != 0 || c.Burstable && c.Placement.LimitMilliCPU > 0
}

// TrueQuota returns the CFS quota that the kubelet gives the container, or 0 if there is none or it is unknown.
func (c *Container) TrueQuota() int64 {
	size := c.Placement.Size
	if c.Burstable {
		return int64(size.LimitMilliCPU) * c.Period / 1000
	}
	if c.Spec.Quota == 0 || size.MilliCPU <= 0 {
		return 0
	}
	return int64(max(size.MilliCPU, size.LimitMilliCPU)) * c.Period / 1000
}

// Resize is a container's new size.
type Resize struct {
	Sandbox, Container string
	Size               policy.Size
	Period             int64
	// FollowsPod is set if the request names no size, as when a kubelet without CFS quotas resizes a whole pod.
	FollowsPod bool
	CPUs       cpuset.Set // in its spec, once the resize has taken place
}

// Phase is how far a container has come.
type Phase uint8

// The phases. Its cgroup exists from Starting on, which is before its first instruction.
const (
	Created Phase = iota
	Starting
	Running
	Stopped
)

// Sighting is how much of a container was found in the cgroup tree. Only what has been seen can be seen to have gone.
type Sighting uint8

// The sightings.
const (
	Unseen Sighting = iota
	SeenCgroup
	SeenTasks
)

// CgroupValues is what the plugin sets in a cgroup. A zero field says nothing.
type CgroupValues struct {
	CPUs, Mems cpuset.Set
	Quota      int64 // cgroups.NoQuota for none
}

// With returns v, overridden by what change says.
func (v CgroupValues) With(change CgroupValues) CgroupValues {
	if !change.CPUs.IsZero() {
		v.CPUs = change.CPUs
	}
	if !change.Mems.IsZero() {
		v.Mems = change.Mems
	}
	v.Quota = cmp.Or(change.Quota, v.Quota)
	return v
}

// Meets reports whether v has all that want says.
func (v CgroupValues) Meets(want CgroupValues) bool {
	w := v.With(want)
	return v.Quota == w.Quota && v.CPUs.Equal(w.CPUs) && v.Mems.Equal(w.Mems)
}
