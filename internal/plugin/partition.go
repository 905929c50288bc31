package plugin

import (
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

const (
	// partitionTime bounds one event's work on partitions. The rest fall back until the next check.
	partitionTime = 700 * time.Millisecond
	// A removed cgroup keeps its partition until the kernel has freed it, a moment later.
	dyingTime, dyingPoll = 400 * time.Millisecond, 20 * time.Millisecond
)

// A partition is one that was made, or tried, on a container's cgroup.
type partition struct {
	cpus     cpuset.Set
	isolated bool
	fallback string // why it is not in force
	retry    bool
}

func (p *Plugin) adoptPartition(group string, found cgroups.Partition) {
	have := &partition{cpus: found.CPUs, isolated: found.Kind == "isolated"}
	if !found.Valid() {
		have.fallback, have.retry = "it has turned invalid", true
	}
	p.partitions[group], p.partitioned = have, p.partitioned.Union(found.CPUs)
}

// wantedPartition returns the partition that a container should be, if any.
func (p *Plugin) wantedPartition(sb *sandbox, c *container) (partition, bool) {
	at := p.placement(sb, c)
	// The kernel refuses a load-balanced partition of CPUs that isolcpus has set aside.
	want := partition{cpus: at.CPUs, isolated: at.IsolatedPartition || at.CPUs.Within(p.topology.Isolated)}
	return want, p.partitioning && at.Exclusive && c.phase != created
}

// dissolvePartitions clears the way: siblings' exclusive lists must not overlap.
func (p *Plugin) dissolvePartitions() {
	if len(p.partitions) == 0 && !p.sweepDue {
		return
	}
	stays := map[string]bool{}
	for sb, c := range p.live {
		if want, ok := p.wantedPartition(sb, c); ok && p.partitions[c.Cgroup] != nil {
			have := p.partitions[c.Cgroup].cpus
			stays[c.Cgroup] = have.Within(want.cpus) || want.cpus.Within(have) // it can change in place
		}
	}
	for group, have := range p.partitions {
		if !stays[group] {
			if have.fallback == "" || have.retry {
				p.failure("dissolve", "a partition could not be dissolved", p.Tree.ClearPartition(group, have.cpus))
			}
			delete(p.partitions, group)
		}
	}
	if p.sweepDue && p.kubepods != "" {
		stale, err := p.Tree.SweepPartitions(p.kubepods, func(group string) bool { return stays[group] })
		if p.failure("dissolve", "stale exclusive CPU lists could not be cleaned", err); !stale.IsZero() {
			p.Log.WithField("cpus", stale.String()).Info("cleaned stale exclusive CPU lists")
		}
	}
	p.sweepDue = false
}

// makePartitions makes those that are missing or out of date.
func (p *Plugin) makePartitions() {
	if !p.partitioning {
		return
	}
	deadline := time.Now().Add(partitionTime)
	for sb, c := range p.live {
		want, ok := p.wantedPartition(sb, c)
		have := p.partitions[c.Cgroup]
		if !ok || have != nil && !have.retry && have.cpus.Equal(want.cpus) && have.isolated == want.isolated {
			continue
		}
		err := errors.New("there was no time to make it yet")
		if time.Now().Before(deadline) {
			err = p.makePartition(c.Cgroup, want, have == nil && p.lately().Overlaps(want.cpus))
		} else if have != nil {
			have.fallback = err.Error()
			continue
		}
		log := p.logFor(sb.Namespace, sb.Name, c.Name, logrus.Fields{"cpus": want.cpus.String()})
		if err == nil {
			log.Info("partitioned")
		} else if want.fallback = err.Error(); have == nil || have.fallback != want.fallback {
			log.WithField("why", want.fallback).Warn("no partition: falling back to cpuset enforcement")
		}
		p.partitions[c.Cgroup], p.partitioned = &want, p.partitioned.Union(want.cpus)
	}
}

func (p *Plugin) makePartition(group string, want partition, predecessorMayLinger bool) error {
	for deadline := time.Now().Add(dyingTime); ; time.Sleep(dyingPoll) {
		err := p.Tree.SetPartition(group, want.cpus, want.isolated)
		if err == nil || errors.Is(err, cgroups.ErrForeignPartition) {
			return err
		}
		if cleared := p.Tree.ClearPartition(group, want.cpus); cleared != nil || !predecessorMayLinger || cgroups.Gone(err) || time.Now().After(deadline) {
			return errors.Join(err, cleared)
		}
	}
}

// checkPartitions has those that failed, or turned invalid, made again.
func (p *Plugin) checkPartitions() {
	for group, have := range p.partitions {
		if have.fallback == "" {
			found := p.Tree.Partition(group)
			if found.Valid() && found.CPUs.Equal(have.cpus) || !p.Tree.Exists(group) {
				continue
			}
			have.fallback, p.dirty = "it has turned invalid, or was undone", true
			if !p.mayRepair(group, "its partition is "+found.Kind) {
				p.wrote(p.Tree.ClearPartition(group, have.cpus))
			}
		}
		if !p.contested(group) {
			have.retry, p.dirty = true, true
		}
	}
}
