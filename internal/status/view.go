package status

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/internal/config"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// FromView returns the running plugin's report, but for its problems and the reaper's part.
func FromView(view *node.View) Report {
	pods := slices.Clone(view.Pods)
	slices.SortFunc(pods, func(a, b *node.Pod) int { return a.Holding.Arrival - b.Holding.Arrival })
	var assignments []policy.Assignment
	var hooked []string
	quiet := map[string]node.Quiet{} // by container ID
	for _, pod := range pods {
		assignments = append(assignments, pod.Holding.Assignments...)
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
