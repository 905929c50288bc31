package plugin

import (
	"maps"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/internal/config"
	"github.com/nri-cpupin/nri-cpupin/internal/reaper"
	"github.com/nri-cpupin/nri-cpupin/internal/status"
)

// Ready reports whether the plugin is registered and synchronised.
func (p *Plugin) Ready() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.connected
}

// Report returns the status. It shares nothing with the plugin that can be written.
func (p *Plugin) Report() status.Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := status.New(p.topology, p.options.Reserved, p.state.Shared(), p.state.Assignments())
	r.Live, r.Synchronized, r.Runtime, r.ReservedFrom = true, p.connected, p.runtime(), p.reservedFrom
	r.Mode, r.ModeReason, r.Enforcement, r.EnforcementReason = p.mode, p.modeReason, p.mechanism(), p.enforcementReason
	r.Refusals, r.Problems = append(r.Refusals, p.refusals...), sortedValues(p.problems)
	r.ConfigValid = p.problems["config"] == ""
	r.Counters = p.counters
	r.Counters.Refusals = maps.Clone(p.counters.Refusals)
	for _, group := range slices.Sorted(maps.Keys(p.contests)) {
		if p.contested(group) {
			r.Contested = append(r.Contested, group)
		}
	}
	for sb, c := range p.live {
		if c.hookedGPU {
			r.HookedGPUs = append(r.HookedGPUs, sb.Namespace+"/"+sb.Name+"/"+c.Name)
		}
	}
	slices.Sort(r.HookedGPUs)
	for i := range r.Containers {
		if c := &r.Containers[i]; c.Runs() && p.active() {
			c.Enforcement = config.CPUSet
			if have := p.partitions[c.Cgroup]; have != nil {
				if c.Fallback = have.fallback; c.Fallback == "" {
					c.Enforcement = config.Partition
				}
			}
		}
	}
	return r
}

// ReaperSnapshot returns what the reaper works from.
func (p *Plugin) ReaperSnapshot() reaper.Snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	settings := p.config.OrphanCleanup
	snap := reaper.Snapshot{
		Enabled: settings.Enabled, DryRun: settings.DryRun || !p.active(),
		Interval: settings.Interval, GracePeriod: settings.GracePeriod, LiveUIDs: make(map[string]bool, len(p.sandboxes)),
	}
	if p.connected {
		snap.Connection = p.synchronizations
	}
	if p.kubepods != "" {
		snap.Kubepods = []string{p.kubepods}
	}
	for _, sb := range p.sandboxes {
		snap.LiveUIDs[sb.UID], snap.LiveUIDs[sb.pod.UID] = true, true
		if sb.byKubelet {
			snap.KubeletUIDs = append(snap.KubeletUIDs, sb.UID)
		}
	}
	return snap
}
