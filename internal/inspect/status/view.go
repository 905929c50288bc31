package status

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/settings/config"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// FromView returns the running plugin's report, but for its problems and the reaper's part.
func FromView(view *node.View) Report {
	pods := slices.Clone(view.Pods)
	slices.SortFunc(pods, func(a, b *node.Pod) int { return a.Holding.Arrival - b.Holding.Arrival })
	var assignments []policy.Assignment
	var hooked []string
	podOf := map[string]*node.Pod{}  // by container ID
	quiet := map[string]node.Quiet{} // by container ID
	for _, pod := range pods {
		assignments = append(assignments, pod.Holding.Assignments...)
		for _, a := range pod.Holding.Assignments {
			podOf[a.ID] = pod
		}
		for c := range pod.Live {
			if c.Quiet.Reason != "" || c.Quiet.ChangesNode() {
				quiet[c.ID] = c.Quiet
			}
			if c.HookedGPU {
				hooked = append(hooked, pod.Namespace+"/"+pod.Name+"/"+c.Name)
			}
		}
	}
	slices.Sort(hooked)
	s := view.Settings
	r := New(view.Topology, s.Options.Reserved, view.Shared, append(assignments, view.Draining...))
	r.Live, r.Synchronized, r.Runtime = true, view.Runtime.Connected, view.Runtime.Version
	r.Mode, r.ModeReason, r.ReservedFrom = s.Mode, s.ModeReason, s.ReservedFrom
	r.Enforcement, r.EnforcementReason = s.Enforcement(), s.EnforcementReason
	r.Refusals = append(r.Refusals, view.Refusals...)
	r.Contested, r.HookedGPUs, r.Counters = view.Enforcement.Contested, hooked, view.Counters
	pinned := pinnedCPUs(view)
	r.PinnedCPUs, r.FreeCPUs = byNUMANode(view, pinned), byNUMANode(view, view.Usable.Minus(s.Options.Reserved).Minus(pinned))
	r.PodNamesInMetrics = s.Config.Metrics.PodNames
	r.ClaimableCPUs = claimableCPUs(view, r.FreeCPUs)
	for _, list := range [][]Container{r.Containers, r.Waiting, r.Shared} {
		for i := range list {
			if pod := podOf[list[i].ID]; pod != nil {
				list[i].PodUID, list[i].Guaranteed, list[i].AsksToPin = pod.UID, pod.Guaranteed, pod.AsksToPin(list[i].Name)
				if claim, has := claims.Of(&list[i].Assignment); has {
					list[i].Claim, list[i].AsksToPin = claim, true
				}
			}
		}
	}
	for i := range r.Containers {
		c := &r.Containers[i]
		c.Quiet = quiet[c.ID]
		if !c.Runs() || !s.Enforcing() {
			continue
		}
		fallback, wanted := view.Enforcement.Partitions[c.Cgroup]
		c.Enforcement, c.Fallback = config.CPUSet, fallback
		if wanted && fallback == "" {
			c.Enforcement = config.Partition
		}
	}
	return r
}

func pinnedCPUs(view *node.View) (pinned cpuset.Set) {
	for _, pod := range view.Pods {
		if !pod.Holding.CPUs.IsZero() {
			pinned = pinned.Union(pod.Holding.CPUs)
		}
	}
	for _, a := range view.Draining {
		pinned = pinned.Union(a.CPUs).Union(a.Idle)
	}
	return pinned
}

func byNUMANode(view *node.View, cpus cpuset.Set) map[int]cpuset.Set {
	byNode := map[int]cpuset.Set{}
	for _, numa := range view.Topology.Nodes {
		if !numa.CPUs.IsZero() {
			byNode[numa.ID] = cpus.Intersect(numa.CPUs)
		}
	}
	if len(byNode) == 0 { // a kernel without NUMA
		byNode[0] = cpus
	}
	return byNode
}

// claimableCPUs adds what is pinned under claims to what is free, since the scheduler subtracts each claim itself.
func claimableCPUs(view *node.View, free map[int]cpuset.Set) map[int]int {
	type key struct {
		namespace string
		claims.Claim
	}
	held := map[key]cpuset.Set{}
	for _, pod := range view.Pods {
		for _, a := range pod.Holding.Assignments {
			if claim, has := claims.Of(&a); has {
				held[key{pod.Namespace, claim}] = held[key{pod.Namespace, claim}].Union(a.CPUs).Union(a.Idle)
			}
		}
	}
	counts := map[int]int{}
	for id, cpus := range free {
		if view.Settings.Options.IsolatedOnRequest {
			cpus = cpus.Minus(view.Topology.Isolated)
		}
		if view.Settings.Options.FullCores {
			cpus = view.Topology.WholeCores(cpus)
		}
		counts[id] = cpus.Len()
	}
	for claim, cpus := range held {
		if !cpus.IsZero() {
			counts[claim.NUMANode] += min(cpus.Len(), claim.CPUs)
		}
	}
	return counts
}
