package engine

import (
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

// machine is the CPUs that there are, and those that pods may use.
type machine struct {
	sysfsRoot string
	topology  *topology.Topology
	// onlineList is as it was read with the topology. It is empty while that has to be read again.
	onlineList string
	usable     cpuset.Set

	kubepods string
	// withheld is what kubepods lacked when first seen. That was the operator's
	// choice, which hotplug must not undo.
	withheld     *cpuset.Set
	onlineBefore cpuset.Set // at the last look at kubepods
}

func (m *machine) mayHaveChanged() bool {
	return m.onlineList == "" || topology.OnlineList(m.sysfsRoot) != m.onlineList
}

func (m *machine) readTopology() error {
	m.onlineList = ""
	list := topology.OnlineList(m.sysfsRoot)
	online, _ := cpuset.Parse(list)
	found, err := topology.Read(m.sysfsRoot)
	if err != nil {
		// Half-way through a hotplug, the CPUs that went are certain even so.
		if m.topology != nil && online.Overlaps(m.topology.Online) && !m.topology.Online.Within(online) {
			m.topology = m.topology.Only(online)
		}
		return err
	}
	m.topology = found
	if found.Online.Equal(online) && topology.OnlineList(m.sysfsRoot) == list {
		m.onlineList = list
	}
	return nil
}

// learnKubepods notes where a pod says that kubepods is, and reports whether that is news.
func (m *machine) learnKubepods(pod *node.Pod) bool {
	if pod.Path.Kubepods == "" || pod.Path.Kubepods == m.kubepods {
		return false
	}
	if m.kubepods != "" {
		m.withheld = nil
	}
	m.kubepods = pod.Path.Kubepods
	return true
}

// readTopology follows hotplug.
func (e *Engine) readTopology() {
	old := e.machine.topology
	e.Problems.SetError("topology", "the topology cannot be read, so the last one stays until it can", e.machine.readTopology())
	e.followMachine(old)
}

// followKubepods follows changes to the cpuset of kubepods.
func (e *Engine) followKubepods() { e.followMachine(e.machine.topology) }

func (e *Engine) followMachine(old *topology.Topology) {
	m := &e.machine
	e.readmit()
	usable := e.openToPods()
	if m.topology == old && usable.Equal(m.usable) {
		return
	}
	if online := m.topology.Online; !online.Equal(old.Online) || !usable.Equal(m.usable) {
		e.Log.WithFields(logrus.Fields{
			"online": online.String(), "wentOffline": old.Online.Minus(online).String(),
			"cameOnline": online.Minus(old.Online).String(), "openToPods": usable.String(),
		}).Info("the node's CPUs have changed")
	}
	m.usable = usable
	e.logDecisions(e.state.SetMachine(m.topology, usable))
	e.applySettings()
}

func (e *Engine) openToPods() cpuset.Set {
	online := e.machine.topology.Online
	open := e.Tree.OpenToPods(e.machine.kubepods, online, e.enforcer.Partitioned())
	lost := e.state.Held().Intersect(online).Minus(open)
	if lost.IsZero() || !e.Tree.Nests() {
		return open
	}
	// Another agent may have made a partition of a pinned container.
	for _, sb := range e.record.live {
		for c := range sb.Live {
			if at, _ := e.state.Placement(sb.ID, c.ID); at.CPUs.Overlaps(lost) && e.Tree.Partition(c.Cgroup).Valid() {
				open = open.Union(at.CPUs.Intersect(lost))
			}
		}
	}
	return open
}

// readmit gives kubepods the CPUs that it lacks only because they have been offline.
func (e *Engine) readmit() {
	m := &e.machine
	names, err := e.Tree.CPUs(m.kubepods)
	if err != nil {
		return
	}
	online := m.topology.Online
	var missing, withheld cpuset.Set
	if !names.IsZero() {
		missing = online.Minus(names)
	}
	switch {
	case m.withheld == nil:
		withheld = missing
	case e.Tree.Nests(): // here only a person takes an online CPU away
		withheld = m.withheld.Minus(names).Union(missing.Intersect(m.onlineBefore))
	default:
		withheld = m.withheld.Minus(names)
	}
	if m.withheld == nil || !withheld.Equal(*m.withheld) {
		m.withheld, e.store.stale = &withheld, true
	}
	lost := missing.Minus(withheld)
	m.onlineBefore = online.Minus(lost)
	if !lost.IsZero() && e.settings.Enforcing() {
		e.enforcer.Readmit(m.kubepods, lost)
	}
}
