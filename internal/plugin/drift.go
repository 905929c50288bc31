package plugin

import (
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

const (
	// A cgroup that needs more than maxRepairs repairs, each within contestWindow
	// of the last, has another master. It is left alone for backOff.
	maxRepairs    = 3
	contestWindow = 90 * time.Second
	backOff       = 5 * time.Minute
)

type contest struct {
	repairs int
	last    time.Time
	counted bool // in this round
}

func (p *Plugin) contested(group string) bool {
	return p.contests[group] != nil && p.contests[group].repairs > maxRepairs
}

// mayRepair counts a difference, and reports whether to put it right.
func (p *Plugin) mayRepair(group, difference string) bool {
	if p.contested(group) {
		return false
	}
	if p.contests[group] == nil {
		p.contests[group] = &contest{}
	}
	c := p.contests[group]
	if !c.counted { // several differences found together are one edit
		c.repairs, c.last, c.counted = c.repairs+1, p.Now(), true
	}
	if p.contested(group) {
		p.problem("contest "+group, "another agent keeps changing "+group+", so drift repair backs off from it for "+backOff.String()+"; stop that agent")
		return false
	}
	p.repair(group, difference)
	return true
}

// repair is for a difference that the kubelet, the runtime or systemd has made. They are no other agent.
func (p *Plugin) repair(group, difference string) {
	p.Log.WithFields(logrus.Fields{"cgroup": group, "why": difference}).Warn("repairing drift")
	p.counters.DriftRepairs++
	p.dirty = true
}

// drifted returns what a cgroup names, if that is not want and is to be repaired.
func (p *Plugin) drifted(group string, want, spec cpuset.Set) (cpuset.Set, bool) {
	if same, err := p.checker.Names(group, p.text(want)); same || err != nil {
		return want, false
	}
	found, err := p.Tree.CPUs(group)
	difference := "its cpuset is \"" + found.String() + "\", not \"" + want.String() + "\""
	if err == nil && found.Equal(spec) {
		p.repair(group, difference)
		return found, true
	}
	return found, err == nil && p.mayRepair(group, difference)
}

// findDrift compares the kernel with the targets, and corrects belief where they
// differ; enforce does the rest.
func (p *Plugin) findDrift(thorough bool) {
	p.checker.NewRound(thorough)
	for group, c := range p.contests {
		c.counted = false
		if age := p.Now().Sub(c.last); age > backOff || age > contestWindow && !p.contested(group) {
			delete(p.contests, group)
			p.problem("contest "+group, "")
		}
	}
	for class, names := range p.fences {
		if found, ok := p.drifted(class, names, cpuset.Set{}); ok {
			p.fences[class] = found
		}
	}
	for _, sb := range p.sandboxes {
		for group, names := range sb.helpers {
			if _, ok := p.drifted(group, names, cpuset.Set{}); ok {
				sb.helpers[group] = cpuset.New(cpuset.Limit - 1) // unlike any target
				p.confinePod(sb)
				p.wrote(p.Tree.Reattach(group))
			}
		}
		if sb.quotaLifted {
			p.readPodQuota(sb)
		}
		if p.podQuotaDue(sb) {
			p.repair(sb.Cgroup, "its CFS quota is not as it should be")
		}
	}
	for sb, c := range p.live {
		want, _ := p.target(sb, c)
		if c.phase == created || c.outOfReach && want.cpus.IsZero() || p.options.Sandboxed(sb.Handler) || p.resizes[c.ID] != nil {
			continue
		}
		if _, ok := p.drifted(c.Cgroup, want.cpus, c.told.cpus); ok {
			c.kernel.cpus = cpuset.Set{} // under crun, its scope may differ while its child does not
			p.write(c, setting{cpus: want.cpus})
			p.wrote(p.Tree.Reattach(c.Cgroup))
		}
		if want.quota != 0 {
			p.repairQuota(c, want.quota)
		}
		if !want.mems.IsZero() {
			p.repairMems(c, want.mems)
		}
	}
	p.checkPartitions()
}

func (p *Plugin) repairQuota(c *container, want int64) {
	found, _, err := p.Tree.Quota(c.Cgroup)
	if err != nil || (found < 0) == (want < 0) {
		return
	}
	const difference = "its CFS quota is not as it should be"
	if found == c.told.quota {
		p.repair(c.Cgroup, difference)
	} else if !p.mayRepair(c.Cgroup, difference) {
		return
	}
	c.kernel.quota = found
}

// repairMems leaves the write to the runtime, at the next reply.
func (p *Plugin) repairMems(c *container, want cpuset.Set) {
	if found, err := p.Tree.Mems(c.Cgroup); err == nil && !found.Equal(want) && c.kernel.mems.Equal(want) && p.mayRepair(c.Cgroup, "its cpuset.mems is "+found.String()) {
		c.kernel.mems = found
	}
}
