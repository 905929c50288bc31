package plugin

import (
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

// machine is the CPUs that there are, and those that pods may use.
type machine struct {
	topology    *topology.Topology
	onlineList  string // as read with the topology
	memoryNodes cpuset.Set
	usable      cpuset.Set
	kubepods    string
	// withheld is what kubepods lacked when first seen. That was the operator's
	// choice, which hotplug must not undo.
	withheld     *cpuset.Set
	onlineBefore cpuset.Set // at the last look at kubepods
	// CPUs of our partitions since the last poll and the one before. The kernel
	// hides them from kubepods, even for a moment after their cgroup has gone.
	partitioned, partitionedBefore cpuset.Set
}

func (m *machine) lately() cpuset.Set { return m.partitioned.Union(m.partitionedBefore) }

func (p *Plugin) hotplugged() bool { return topology.OnlineList(p.SysfsRoot) != p.onlineList }

func (p *Plugin) readTopology() error {
	list := topology.OnlineList(p.SysfsRoot)
	t, err := topology.Read(p.SysfsRoot)
	if err != nil {
		// Half-way through a hotplug, the CPUs that went are certain even so.
		if online, _ := cpuset.Parse(list); p.topology != nil && online.Overlaps(p.topology.Online) && !p.topology.Online.Within(online) {
			p.topology = p.topology.Only(online)
		}
		return err
	}
	p.topology, p.onlineList, p.memoryNodes = t, list, cpuset.Set{}
	for _, node := range t.Nodes {
		if node.Memory > 0 {
			p.memoryNodes = p.memoryNodes.Union(cpuset.New(node.ID))
		}
	}
	return nil
}

// learnKubepods notes where a pod says that kubepods is, and reports whether that is news.
func (p *Plugin) learnKubepods(sb *sandbox) bool {
	if sb.pod.Kubepods == "" || sb.pod.Kubepods == p.kubepods {
		return false
	}
	if p.kubepods != "" {
		p.withheld = nil
	}
	p.kubepods, p.dirty = sb.pod.Kubepods, true
	clear(p.fences)
	return true
}

// followMachine follows changes to the cpuset of kubepods and, if it is to reread the topology, hotplug.
func (p *Plugin) followMachine(reread bool) {
	old := p.topology
	if reread {
		p.failure("topology", "the topology cannot be read, so the last one stays", p.readTopology())
	}
	usable := p.openToPods()
	if p.topology == old && usable.Equal(p.usable) {
		return
	}
	if online := p.topology.Online; !online.Equal(old.Online) || !usable.Equal(p.usable) {
		p.Log.WithFields(logrus.Fields{
			"online": online.String(), "wentOffline": old.Online.Minus(online).String(),
			"cameOnline": online.Minus(old.Online).String(), "openToPods": usable.String(),
		}).Info("the node's CPUs have changed")
		p.reattachDue = true
	}
	p.usable = usable
	p.record(p.state.SetMachine(p.topology, usable))
	p.applySettings()
}

func (p *Plugin) openToPods() cpuset.Set {
	p.readmit()
	online := p.topology.Online
	open := p.Tree.OpenToPods(p.kubepods, online, p.lately())
	if lost := p.state.Held().Intersect(online).Minus(open); !lost.IsZero() && p.Tree.Nests() {
		for _, c := range p.live { // another agent may have made a partition of a pinned container
			if c.kernel.cpus.Overlaps(lost) && p.Tree.Partition(c.Cgroup).Valid() {
				open = open.Union(c.kernel.cpus.Intersect(lost))
			}
		}
	}
	return open
}

// readmit gives kubepods the CPUs that it lacks only because they have been offline.
func (p *Plugin) readmit() {
	names, err := p.Tree.CPUs(p.kubepods)
	if err != nil {
		return
	}
	online := p.topology.Online
	var missing, withheld cpuset.Set
	if !names.IsZero() {
		missing = online.Minus(names)
	}
	switch {
	case p.withheld == nil:
		withheld = missing
	case p.Tree.Nests(): // here only a person takes an online CPU away
		withheld = p.withheld.Minus(names).Union(missing.Intersect(p.onlineBefore))
	default:
		withheld = p.withheld.Minus(names)
	}
	if p.withheld == nil || !withheld.Equal(*p.withheld) {
		p.withheld, p.unsaved = &withheld, true
	}
	lost := missing.Minus(withheld)
	if p.onlineBefore = online.Minus(lost); !lost.IsZero() && p.active() {
		p.failure("readmit", "CPUs that came online cannot be given to pods", p.Tree.Readmit(p.kubepods, lost))
	}
}

// reattach returns the tasks that cgroup v1 moved out of cpusets that lost their last CPU.
func (p *Plugin) reattach() {
	for _, sb := range p.sandboxes {
		for group := range sb.helpers {
			p.wrote(p.Tree.Reattach(group))
		}
	}
	for _, c := range p.live {
		p.wrote(p.Tree.Reattach(c.Cgroup))
	}
}
