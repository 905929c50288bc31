package engine

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Runtimes never refresh a pod's request. The kubelet keeps the weight of its cgroup up to date, and we never write that.

// describe returns a sandbox for the policy, with what its cgroup shows now.
func (e *Engine) describe(sb *sandbox) policy.Sandbox {
	described := sb.Sandbox
	if sb.Guaranteed {
		described.SeenMilliCPU, described.TasksSeen = e.readBudget(sb), e.Tree.Exists(sb.Cgroup)
	}
	return described
}

func (e *Engine) followBudget(sb *sandbox) {
	if sb.Guaranteed {
		e.logDecisions(e.state.SetBudget(sb.ID, e.readBudget(sb)))
	}
}

// followBudgets notices the resize of a stopped container, of which the runtime hears nothing.
// It reports whether any CPU has become free.
func (e *Engine) followBudgets() (freed bool) {
	held := e.state.Held()
	var ids []string
	for id, sb := range e.record.live {
		if slices.ContainsFunc(sb.Holding.Assignments, func(a policy.Assignment) bool { return a.State == policy.HeldStopped }) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	for _, id := range ids {
		e.followBudget(e.record.live[id])
	}
	return !e.state.Held().Equal(held)
}

// readBudget returns a pod's request without its overhead, or 0 if its cgroup does not tell.
func (e *Engine) readBudget(sb *sandbox) int {
	// The quota says the same exactly, until we lift it.
	byQuota := 0
	if quota, period, err := e.Tree.Quota(sb.Cgroup); err == nil && quota > 0 {
		byQuota = int(quota*1000/int64(period)) - sb.OverheadMilliCPU
	}
	ranges, err := e.Tree.Requests(sb.Cgroup)
	if err != nil {
		return byQuota
	}
	// A weight stands for a range of requests. One that we know of is likelier than any other.
	_, last := e.state.PodCPUs(sb.ID)
	shown := e.conversionOf(ranges, sb.MilliCPU+sb.OverheadMilliCPU)
	for _, known := range []int{byQuota, last, sb.MilliCPU} {
		if known > 0 && shown.Has(known+sb.OverheadMilliCPU) {
			return known
		}
	}
	return roundest(shown.Least-sb.OverheadMilliCPU, shown.Most-sb.OverheadMilliCPU)
}

// conversionOf picks among the readings of a weight. A pod that is as it was created shows which the kubelet uses.
func (e *Engine) conversionOf(ranges []cgroups.MilliCPURange, created int) cgroups.MilliCPURange {
	matches := func(r cgroups.MilliCPURange) bool { return r.Has(created) }
	if i := slices.IndexFunc(ranges, matches); i >= 0 && !slices.ContainsFunc(ranges[i+1:], matches) && e.weightConversion == nil {
		e.weightConversion = &i
	}
	if e.weightConversion == nil {
		return ranges[0]
	}
	return ranges[*e.weightConversion]
}

// roundest returns the request in a range that people are likeliest to have written.
func roundest(least, most int) int {
	for _, step := range []int{1000, 100, 50} {
		if rounded := (least + step - 1) / step * step; rounded <= most {
			return max(rounded, 0)
		}
	}
	return max(least, 0)
}
