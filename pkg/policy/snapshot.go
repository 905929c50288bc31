package policy

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

// Snapshot is the part of a State that the runtime could not tell again.
// It shares nothing with the State that can be written.
type Snapshot struct {
	Online   cpuset.Set `json:"onlineCPUs"`
	Usable   cpuset.Set `json:"usableCPUs"`
	Reserved cpuset.Set `json:"reservedCPUs"`
	Shared   cpuset.Set `json:"sharedCPUs"`
	Pods     []*Pod     `json:"pods"`
	Draining []Drain    `json:"draining,omitempty"`
	Former   []Former   `json:"former,omitempty"`
}

// Snapshot returns the pods that hold CPUs or were resized.
func (s *State) Snapshot() Snapshot {
	snap := Snapshot{s.machine.Online, s.usable, s.opts.Reserved, s.Shared(), []*Pod{}, s.Draining(), slices.Clone(s.former)}
	for _, p := range inOrder(s.holders) {
		snap.Pods = append(snap.Pods, p.deepCopy())
	}
	return snap
}

// WithoutPods returns a snapshot in which no pod holds CPUs, and ended containers' tasks still do.
func (snap Snapshot) WithoutPods() Snapshot {
	snap.Pods = nil
	return snap
}

func (p *Pod) deepCopy() *Pod {
	p = p.clone()
	p.Annotations, p.AppNames, p.AppsOnlyNodes = maps.Clone(p.Annotations), slices.Clone(p.AppNames), maps.Clone(p.AppsOnlyNodes)
	for _, c := range p.Containers {
		c.HugePages, c.Grown = maps.Clone(c.HugePages), slices.Clone(c.Grown)
	}
	return p
}

// Restore returns the State of a snapshot, less the CPUs that are not usable
// today. Sync must follow.
func Restore(t *topology.Topology, usable cpuset.Set, opts Options, snap Snapshot) (*State, error) {
	if err := snap.Check(); err != nil {
		return nil, err
	}
	s := New(t, usable, opts)
	s.draining, s.former = slices.Clone(snap.Draining), slices.Clone(snap.Former)
	for _, p := range snap.Pods {
		p = p.deepCopy()
		s.arrivals++
		p.order = s.arrivals
		for _, c := range p.Containers {
			c.restored = true
		}
		s.commit(p)
	}
	s.SetMachine(t, usable)
	return s, nil
}

// Check returns the first broken invariant of a snapshot.
func (snap Snapshot) Check() error {
	var held cpuset.Set
	owners := map[string]cpuset.Set{}
	for _, p := range snap.Pods {
		if p == nil || slices.Contains(p.Containers, nil) {
			return fmt.Errorf("a pod or container is null")
		}
		if _, twice := owners[p.ID]; twice {
			return fmt.Errorf("sandbox %q is listed twice", p.ID)
		}
		if err := p.check(); err != nil {
			return fmt.Errorf("pod %q: %w", p.Namespace+"/"+p.Name, err)
		}
		owners[p.ID] = p.held()
		if held.Overlaps(p.held()) {
			return fmt.Errorf("CPUs %s overlap: pod %q and another both hold them", held.Intersect(p.held()), p.Namespace+"/"+p.Name)
		}
		held = held.Union(p.held())
	}
	for _, d := range snap.Draining {
		if lost := d.CPUs.Intersect(held).Minus(owners[d.Sandbox]); !lost.IsZero() {
			return fmt.Errorf("CPUs %s overlap: another pod holds them while tasks of %q are there", lost, d.Namespace+"/"+d.Pod)
		}
	}
	switch {
	case !held.Union(snap.Shared).Within(snap.Usable.Intersect(snap.Online)):
		return fmt.Errorf("CPUs %s are in use but not usable", held.Union(snap.Shared).Minus(snap.Usable.Intersect(snap.Online)))
	case snap.Shared.IsZero() || snap.Shared.Overlaps(held):
		return fmt.Errorf("the shared pool %q is empty or overlaps pinned CPUs %s", snap.Shared, held)
	}
	return nil
}

func (p *Pod) check() error {
	for _, c := range p.Containers {
		others := p.heldBy(func(other *Container) bool { return other != c })
		switch {
		case p.named(c.Name) != c || p.instance(c.ID) != c:
			return fmt.Errorf("container %q is listed twice", c.Name)
		case c.Stopped && c.held().Overlaps(others):
			return fmt.Errorf("stopped container %q overlaps a sibling on CPUs %s", c.Name, c.held().Intersect(others))
		case !c.Stopped && !c.held().IsZero() && c.counted().Len() != c.Want:
			return fmt.Errorf("container %q has CPUs %q and wants %d", c.Name, c.held(), c.Want)
		}
	}
	return nil
}

// Check returns the first broken invariant. They all hold after Advance.
func (s *State) Check() error {
	var held cpuset.Set
	for id, p := range s.pods {
		held = held.Union(p.held())
		if (s.holders[id] == p) != (len(storedContainers(p)) > 0) || (s.attention[id] == p) != p.needsAttention() {
			return fmt.Errorf("pod %q is indexed wrongly", p.Name)
		}
	}
	if !held.Equal(s.podsHold) {
		return fmt.Errorf("pods hold %q but %q is kept from the pool", held, s.podsHold)
	}
	return s.Snapshot().Check()
}

// Standing is what a container has.
type Standing string

// The standings.
const (
	Exclusive   Standing = "exclusive"
	PodShared   Standing = "pod-shared" // alone but for containers of its own pod
	HeldStopped Standing = "held"
	Lingering   Standing = "draining"
	Waits       Standing = "waiting"
	InPool      Standing = "shared"
)

// Assignment describes one container to an operator.
type Assignment struct {
	Namespace string     `json:"namespace"`
	Pod       string     `json:"pod"`
	Name      string     `json:"name"`
	ID        string     `json:"id"`
	Cgroup    string     `json:"cgroup,omitempty"`
	State     Standing   `json:"state"`
	CPUs      cpuset.Set `json:"cpus"`
	Idle      cpuset.Set `json:"idleCPUs,omitzero"`
	Mems      cpuset.Set `json:"mems,omitzero"`
	Late      bool       `json:"late,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	OutOfLine string     `json:"outOfLine,omitempty"`
	// Inherits is set if it shares its CPUs, and has named no resources of its own.
	Inherits bool `json:"inherits,omitempty"`
	// Counted is how many of its CPUs count towards its request.
	Counted int    `json:"-"`
	Note    string `json:"-"` // as in its Request
}

// Assignments describes every container that is live or holds CPUs.
func (s *State) Assignments() []Assignment {
	return assignments(inOrder(s.pods), s.draining, s.whyRestart)
}

// Assignments describes the containers of a snapshot.
func (snap Snapshot) Assignments() []Assignment {
	return assignments(snap.Pods, snap.Draining, func(*Pod, *Container) string { return "" })
}

func assignments(pods []*Pod, draining []Drain, whyRestart func(*Pod, *Container) string) (all []Assignment) {
	var held cpuset.Set
	for _, p := range pods {
		held = held.Union(p.held())
		all = append(all, podAssignments(p, whyRestart)...)
	}
	return append(all, lingering(draining, held)...)
}

func podAssignments(p *Pod, whyRestart func(*Pod, *Container) string) (all []Assignment) {
	for _, c := range p.Containers {
		a := Assignment{p.Namespace, p.Name, c.Name, c.ID, c.Cgroup, Exclusive, c.CPUs, c.Idle, c.Mems, c.Late, c.Reason, "", false, c.counted().Len(), c.Note}
		switch {
		case c.Stopped && c.held().IsZero():
			continue
		case c.timedOut:
			a.State, a.Reason = HeldStopped, "its create timed out; kept for the kubelet's retry"
		case c.Stopped && c.Displaced:
			a.State, a.Reason = HeldStopped, "it has ended; kept for the pod's next container until settleTime has passed"
		case c.Stopped:
			a.State, a.Reason = HeldStopped, "it has stopped; kept for its restart"
		case c.Want == 0:
			a.State = InPool
		case c.CPUs.IsZero():
			a.State = Waits
		case p.overlapped(c):
			a.State, a.OutOfLine, a.Inherits = PodShared, whyRestart(p, c), c.Inherits
		default:
			a.OutOfLine = whyRestart(p, c)
		}
		all = append(all, a)
	}
	return all
}

func lingering(draining []Drain, held cpuset.Set) (all []Assignment) {
	for _, d := range draining {
		if cpus := d.CPUs.Minus(held); !cpus.IsZero() {
			all = append(all, Assignment{
				Namespace: d.Namespace, Pod: d.Pod, Name: d.Name, ID: d.ID, Cgroup: d.Cgroup,
				State: Lingering, CPUs: cpus, Reason: "it has ended, but its processes are still running",
			})
		}
	}
	return all
}
