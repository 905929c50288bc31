package policy

import (
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Sandbox is what the runtime says of a pod.
type Sandbox struct {
	ID         string `json:"id"`
	UID        string `json:"uid,omitempty"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	Cgroup     string `json:"cgroup,omitempty"`
	Handler    string `json:"handler,omitempty"`
	Guaranteed bool   `json:"guaranteed"`
	Burstable  bool   `json:"burstable,omitempty"`
	// OptedIn is set for a Burstable pod whose containers may be pinned. See Options.OptIn.
	OptedIn bool `json:"optedIn,omitempty"`
	// MilliCPU is the budget: what the scheduler counted. 0 means unknown.
	MilliCPU int `json:"milliCPU,omitempty"`
	// Memory is its limit in bytes when it was created.
	Memory int64 `json:"-"`
	// SeenMilliCPU is the request that the pod's cgroup shows now, if known. It replaces MilliCPU, which runtimes never refresh.
	SeenMilliCPU int `json:"-"`
	// TasksSeen is set if the caller has just found tasks in each started container that it has not reported as stopped.
	TasksSeen bool `json:"-"`
	// AppNames names its app containers and sidecars, if the kubelet has. Init and debug containers are not among them.
	AppNames []string `json:"-"`
	// DeviceNodes is the NUMA nodes of all their devices.
	DeviceNodes cpuset.Set `json:"-"`
	// AppsOnlyNodes has, by name, the OnlyNodes that some of them will come with.
	AppsOnlyNodes map[string]cpuset.Set `json:"-"`
	// Annotations need only hold the keys that start with AnnotationPrefix.
	Annotations map[string]string `json:"-"`
}

// Size is the part of a request that a resize can change.
type Size struct {
	MilliCPU      int   `json:"milliCPU"`                // UnknownCPU if the runtime's figures do not tell
	LimitMilliCPU int   `json:"limitMilliCPU,omitempty"` // 0 if there is no quota to tell it from
	Memory        int64 `json:"memory,omitempty"`        // the limit in bytes
	// Inherits is set if its CPUs are its whole pod's, as they are when it names none under pod-level resources.
	Inherits bool `json:"inherits,omitempty"`
}

// These stand for a MilliCPU that the runtime's figures do not tell.
const (
	UnknownCPU = -1 // too large to be read
	// PodsLimit is for a container without a request that the kubelet has given its Burstable pod's limit, which the scheduler has not counted.
	PodsLimit = -2
)

// Request is what the runtime says of one instance of a container.
type Request struct {
	Name   string `json:"name"`
	ID     string `json:"id"`
	Cgroup string `json:"cgroup,omitempty"`
	Size
	HugePages   map[int64]int64 `json:"hugePages,omitempty"`  // bytes by page size
	DeviceNodes cpuset.Set      `json:"deviceNodes,omitzero"` // NUMA nodes of its devices
	MemoryNodes cpuset.Set      `json:"memoryNodes,omitzero"` // cpuset.mems, if the kubelet set it
	// OnlyNodes asks for a pin, and for one on these NUMA nodes or none at all.
	OnlyNodes cpuset.Set `json:"onlyNodes,omitzero"`
	// Note is the caller's own. It is stored, since no runtime lists a container that has stopped.
	Note string `json:"note,omitempty"`
	// ConfinedTo is the cpuset of a workload partition, if the runtime has put it into one.
	ConfinedTo cpuset.Set `json:"-"`
	// CreatedAt is in Unix nanoseconds. Of two that wait for CPUs, the older is served first.
	CreatedAt int64 `json:"-"`
}

// home returns the NUMA nodes that the CPUs should follow.
func (r *Request) home() cpuset.Set {
	if !r.MemoryNodes.IsZero() {
		return r.MemoryNodes
	}
	return r.DeviceNodes
}
