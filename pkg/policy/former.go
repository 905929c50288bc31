package policy

import (
	"slices"
	"time"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// formerTime is how long a pod has to come back to its CPUs.
const formerTime = 10 * time.Minute

// Former is the CPUs that a container had when its sandbox ended. It is only a
// preference, and lasts until one of them goes to another pod.
type Former struct {
	UID  string     `json:"uid"` // of its pod
	Name string     `json:"name"`
	CPUs cpuset.Set `json:"cpus"`
	// Expected is set if a reboot has ended it. Other pods then avoid the CPUs, if they have somewhere as good to go.
	Expected bool `json:"expected,omitempty"`

	until time.Time // set by the next Advance
}

// AfterReboot returns what is left of a snapshot once every container has ended with its machine.
func (snap Snapshot) AfterReboot() Snapshot {
	former := slices.Clone(snap.Former)
	for _, p := range snap.Pods {
		former = append(former, formerOf(p)...)
	}
	for i := range former {
		former[i].Expected = true
	}
	snap.Pods, snap.Draining, snap.Former = nil, nil, former
	return snap
}

func formerOf(p *Pod) (former []Former) {
	for _, c := range p.Containers {
		if p.UID != "" && !c.Displaced && !c.held().IsZero() {
			former = append(former, Former{UID: p.UID, Name: c.Name, CPUs: c.held()})
		}
	}
	return former
}

// formerCPUs returns the CPUs of the matching entries.
func (s *State) formerCPUs(match func(Former) bool) (cpus cpuset.Set) {
	for _, f := range s.former {
		if match(f) {
			cpus = cpus.Union(f.CPUs)
		}
	}
	return cpus
}

// forgetFormer drops what a pod's present CPUs have outdated. Its own init container outdates nothing.
func (s *State) forgetFormer(p *Pod) {
	held := p.held()
	outdated := func(f Former) bool {
		if f.UID != p.UID {
			return f.CPUs.Overlaps(held)
		}
		c := p.named(f.Name)
		return c != nil && !c.held().IsZero()
	}
	if !held.IsZero() && slices.ContainsFunc(s.former, outdated) {
		s.former = slices.DeleteFunc(slices.Clone(s.former), outdated)
	}
}

func (s *State) expireFormer(now time.Time) {
	due := func(f Former) bool { return f.until.IsZero() || now.After(f.until) }
	if !slices.ContainsFunc(s.former, due) {
		return
	}
	var left []Former
	for _, f := range s.former {
		if f.until.IsZero() {
			f.until = now.Add(formerTime)
		}
		if !due(f) {
			left = append(left, f)
		}
	}
	s.former = left
}
