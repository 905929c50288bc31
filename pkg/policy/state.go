package policy

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

// State is the assignments of one node. Call Advance after any other event, and
// now and then: it hands out whatever has become free.
type State struct {
	machine  *machine
	usable   cpuset.Set
	opts     Options
	pods     map[string]*Pod // by sandbox ID; replaced by commit, never edited in place
	draining []Drain
	setAside map[string]gain // by container ID
	former   []Former        // replaced, never written
	arrivals int
	revision uint64

	// Kept in step with pods by commit, so that no event walks the whole node.
	podsHold  cpuset.Set
	attention map[string]*Pod
	holders   map[string]*Pod // the pods that belong in a Snapshot

	changed map[string]bool // since TakeChanged
	// Nothing that lacks CPUs can find them while the revision is still this one, unless its own pod has changed.
	triedAt uint64

	decisions []Decision // since TakeDecisions
}

// Action is the kind of a Decision.
type Action string

// The actions.
const (
	Pinned       Action = "pinned"
	PinnedLate   Action = "pinned late"
	Adopted      Action = "adopted"
	Moved        Action = "moved"
	Shared       Action = "shared"
	Waiting      Action = "waiting"
	Held         Action = "held"
	Released     Action = "released"
	NeedsRestart Action = "needs restart"
)

// Decision is one thing that an event did to one container, and why.
type Decision struct {
	Namespace, Pod, Container string
	Action                    Action
	CPUs                      cpuset.Set
	Reason                    string
}

// Cause is the kind of a Refusal.
type Cause string

// The causes.
const (
	NoRoom        Cause = "no-room"
	NotWholeCores Cause = "whole-cores"
	NotAligned    Cause = "alignment"
	BadAnnotation Cause = "annotation"
	TimedOut      Cause = "timeout" // never by the policy itself
)

// Refusal is the error of a create or resize that cannot have its CPUs.
type Refusal struct {
	Namespace, Pod, Container string
	Cause                     Cause
	Detail                    string // what was asked, what is free and what to do
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("cannot pin %s/%s/%s: %s", r.Namespace, r.Pod, r.Container, r.Detail)
}

// New returns a State without pods. Usable is the CPUs that pods may run on.
func New(t *topology.Topology, usable cpuset.Set, opts Options) *State {
	s := &State{pods: map[string]*Pod{}, attention: map[string]*Pod{}, holders: map[string]*Pod{}, setAside: map[string]gain{}, changed: map[string]bool{}, opts: opts}
	s.SetMachine(t, usable)
	return s
}

// Revision changes whenever the Snapshot changes in a way that must be saved.
func (s *State) Revision() uint64 { return s.revision }

// Held returns every CPU that belongs to some pod.
func (s *State) Held() cpuset.Set {
	held := s.podsHold
	for _, d := range s.draining {
		held = held.Union(d.CPUs)
	}
	for _, gain := range s.setAside {
		held = held.Union(gain.cpus)
	}
	return held
}

// Shared returns the shared pool. It is never empty, since a runtime reads an
// empty cpuset as "unchanged": reserved and isolated CPUs join it if they must.
func (s *State) Shared() cpuset.Set {
	open := s.usable.Minus(s.Held())
	balanced := open.Minus(s.machine.Isolated.Minus(s.opts.Reserved))
	if strict := balanced.Minus(s.opts.Reserved); s.opts.StrictReservation && !strict.IsZero() {
		return strict
	}
	for _, pool := range [...]cpuset.Set{balanced, open} {
		if !pool.IsZero() {
			return pool
		}
	}
	return s.usable.Minus(s.podsHold) // only dying tasks are there
}

// Placement is where one live container belongs. With no CPUs, it is in the shared pool.
type Placement struct {
	Size
	CPUs, Idle, Mems  cpuset.Set
	Exclusive         bool // no container of its own pod runs there either
	IsolatedPartition bool
	Resized           bool // since this instance was created
}

// Placement returns where an instance belongs. It returns false if the instance
// has ended or been replaced.
func (s *State) Placement(sandbox, id string) (Placement, bool) {
	if p := s.pods[sandbox]; p != nil {
		if c := p.instance(id); c != nil && !c.Stopped {
			return Placement{c.Size, c.CPUs, c.Idle, c.Mems, !c.CPUs.IsZero() && !p.overlapped(c), c.IsolatedPartition, c.CreatedMilliCPU != 0}, true
		}
	}
	return Placement{}, false
}

// PodCPUs returns the CPUs that a pod holds or is about to gain by a resize, and its budget.
func (s *State) PodCPUs(sandbox string) (held cpuset.Set, milliCPU int) {
	p := s.pods[sandbox]
	if p == nil {
		return cpuset.Set{}, 0
	}
	held = p.held()
	for _, gain := range s.setAside {
		if gain.sandbox == sandbox {
			held = held.Union(gain.cpus.Intersect(s.usable))
		}
	}
	return held, p.MilliCPU
}

// HeldByBurstable returns the PodCPUs of all Burstable pods.
func (s *State) HeldByBurstable() (cpus cpuset.Set) {
	for _, p := range s.holders {
		if p.Burstable {
			cpus = cpus.Union(p.held())
		}
	}
	for _, gain := range s.setAside {
		if s.pods[gain.sandbox].Burstable {
			cpus = cpus.Union(gain.cpus.Intersect(s.usable))
		}
	}
	return cpus
}

// edit returns a copy of the pod to work on, which is new if the sandbox is.
func (s *State) edit(sandbox Sandbox) *Pod {
	if p := s.pods[sandbox.ID]; p != nil {
		p = p.clone()
		// The checkpoint keeps none of these.
		p.Annotations, p.TasksSeen, p.AppNames, p.DeviceNodes = sandbox.Annotations, sandbox.TasksSeen, sandbox.AppNames, sandbox.DeviceNodes
		p.AppsOnlyNodes, p.Memory, p.Burstable, p.OptedIn = sandbox.AppsOnlyNodes, sandbox.Memory, sandbox.Burstable, p.OptedIn || sandbox.OptedIn
		return p
	}
	s.arrivals++
	return &Pod{Sandbox: sandbox, order: s.arrivals}
}

func (s *State) commit(p *Pod) {
	old := cmp.Or(s.pods[p.ID], &Pod{})
	s.pods[p.ID], s.changed[p.ID] = p, true
	s.podsHold = s.podsHold.Minus(old.held()).Union(p.held())
	s.forgetFormer(p)
	stored := storedContainers(p)
	if !reflect.DeepEqual(storedContainers(old), stored) || len(stored) > 0 && old.MilliCPU != p.MilliCPU {
		s.revision++
	}
	index(s.holders, p, len(stored) > 0)
	index(s.attention, p, p.needsAttention())
	if s.attention[p.ID] != nil || !old.earmarked.Equal(p.earmarked) {
		s.triedAt = 0
	}
}

func index(pods map[string]*Pod, p *Pod, belongs bool) {
	if belongs {
		pods[p.ID] = p
	} else {
		delete(pods, p.ID)
	}
}

func storedContainers(p *Pod) (stored []Container) {
	for _, c := range p.Containers {
		if c.stored() {
			saved := *c
			saved.started, saved.restarted, saved.announced, saved.restored = false, false, false, false
			stored = append(stored, saved)
		}
	}
	return stored
}

func inOrder(pods map[string]*Pod) []*Pod {
	return slices.SortedFunc(maps.Values(pods), func(a, b *Pod) int { return a.order - b.order })
}

func (s *State) decide(p *Pod, c *Container, action Action, cpus cpuset.Set, reason string) {
	s.decisions = append(s.decisions, Decision{p.Namespace, p.Name, c.Name, action, cpus, reason})
}

// TakeDecisions returns what the events since its last call have done, in order.
func (s *State) TakeDecisions() []Decision {
	decisions := s.decisions
	s.decisions = nil
	return decisions
}

func refuse(p *Pod, c *Container, cause Cause, format string, args ...any) *Refusal {
	return &Refusal{p.Namespace, p.Name, c.Name, cause, fmt.Sprintf(format, args...)}
}
