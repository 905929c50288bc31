package plugin

import (
	"slices"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// What the runtime does not report, or reports late, is read from the cgroups.

// survey notes what there is of a pod's cgroup, and returns the sandbox.
func (p *Plugin) survey(sb *sandbox) *sandbox {
	sb.sawCgroup = sb.sawCgroup || p.Tree.Exists(sb.Cgroup)
	sandboxed, helpers := p.options.Sandboxed(sb.Handler), map[string]cpuset.Set{}
	for _, group := range p.Tree.Children(sb.Cgroup) {
		name := group[len(sb.Cgroup):]
		monitor := strings.Contains(name, "conmon")
		pause := !monitor && strings.Contains(name, sb.ID) && !sb.runs(group)
		if pause && sb.witness == "" && p.Tree.Occupied(group) {
			sb.witness = group
		}
		if pause || monitor || sandboxed {
			helpers[group] = sb.helpers[group]
		}
	}
	if sandboxed && sb.sawCgroup && p.Tree.Nests() {
		clear(helpers) // its fence confines it
	}
	sb.helpers = helpers
	return sb
}

// runs reports whether group is that of one of the pod's containers.
func (sb *sandbox) runs(group string) bool {
	for _, c := range sb.containers {
		if c.Cgroup == group {
			return true
		}
	}
	return false
}

// noticeStarts stands in for the events of a start that came while we were registering.
func (p *Plugin) noticeStarts() {
	for sb, c := range p.live {
		if c.phase == created && p.Tree.Occupied(c.Cgroup) {
			p.begin(sb, c)
		}
	}
}

// noticeEndedContainers stands in for a Stop that is late or lost.
func (p *Plugin) noticeEndedContainers(sb *sandbox) {
	for _, c := range sb.containers {
		if c.phase != stopped && (c.sawTasks && !p.Tree.Occupied(c.Cgroup) || c.sawCgroup && !p.Tree.Exists(c.Cgroup)) {
			c.phase = stopped
			p.record(p.state.Stop(p.Now(), sb.ID, c.ID, false))
		}
	}
}

// noticeEndedPods stands in for StopPodSandbox, which a restarted containerd
// never sends for the pods that it found. It reports whether any pod had ended.
func (p *Plugin) noticeEndedPods(holdersOnly bool) bool {
	var ended []string
	for _, sb := range p.sandboxes {
		if held, _ := p.state.PodCPUs(sb.ID); holdersOnly && held.IsZero() {
			continue
		}
		if sb.sawCgroup && !p.Tree.Exists(sb.Cgroup) || sb.witness != "" && !p.Tree.Exists(sb.witness) && !p.Tree.Occupied(sb.Cgroup) {
			ended = append(ended, sb.ID)
		}
	}
	slices.Sort(ended)
	for _, id := range ended {
		p.endSandbox(id, "its cgroup shows that it has ended")
	}
	return len(ended) > 0
}
