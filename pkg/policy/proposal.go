package policy

import (
	"maps"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Proposal is how things will stand if a resize takes place.
type Proposal struct {
	Placement
	PodCPUs cpuset.Set // all that its pod will hold
	Shared  cpuset.Set
}

// A gain keeps the CPUs that a proposed resize adds from other pods.
type gain struct {
	sandbox string
	cpus    cpuset.Set
}

// ProposeResize is the first half of a resize that may yet fail elsewhere. The
// container keeps its CPUs, and those that it would gain are set aside until
// ConfirmResize or WithdrawResize. Its error is a *Refusal.
func (s *State) ProposeResize(sandbox, id string, size Size) (Proposal, error) {
	trial := s.clone()
	trial.freeSetAside(id)
	if err := trial.Resize(sandbox, id, size); err != nil {
		s.WithdrawResize(id)
		return Proposal{}, err
	}
	proposal := Proposal{Shared: trial.Shared()}
	proposal.Placement, _ = trial.Placement(sandbox, id)
	proposal.PodCPUs, _ = trial.PodCPUs(sandbox)
	if proposal.CPUs.IsZero() || proposal.Inherits {
		s.WithdrawResize(id)
	}
	s.freeSetAside(id) // those that have made way for an earlier attempt stay away
	s.makeWay(sandbox, id, trial.pods[sandbox])
	if gained := trial.Held().Minus(s.Held()); !gained.IsZero() {
		s.setAside[id], s.changed[sandbox] = gain{sandbox, gained}, true
		s.revision++
	}
	return proposal, nil
}

// makeWay moves the siblings that a resize will send to the shared pool. The
// runtime puts the container on their CPUs before it confirms that.
func (s *State) makeWay(sandbox, id string, after *Pod) {
	if after == nil || !slices.ContainsFunc(after.Containers, func(c *Container) bool { return c.yieldsTo != "" }) {
		return
	}
	s.update(sandbox, id, func(p *Pod, c *Container) {
		for _, sibling := range p.Containers {
			if !sibling.Stopped && !sibling.held().IsZero() && after.named(sibling.Name).yieldsTo == c.Name {
				s.share(p, sibling, yieldTo(c))
			}
		}
	})
}

// ConfirmResize records that an instance has its new size. If it cannot have the
// CPUs for that any more, Advance deals with it as with any that lacks some.
func (s *State) ConfirmResize(sandbox, id string, size Size) {
	var promised cpuset.Set // the container may run there already
	if _, gains := s.setAside[id]; gains {
		promised, _ = s.PodCPUs(sandbox)
	}
	s.freeSetAside(id)
	if s.resizeWithin(sandbox, id, size, promised) != nil && s.Resize(sandbox, id, size) != nil {
		s.update(sandbox, id, func(p *Pod, c *Container) { s.resize(p, c, size) })
	}
}

// WithdrawResize undoes ProposeResize.
func (s *State) WithdrawResize(id string) {
	if gain, ok := s.setAside[id]; ok {
		s.update(gain.sandbox, id, s.withdraw)
		s.freeSetAside(id) // also if its instance has gone
	}
}

func (s *State) withdraw(p *Pod, c *Container) {
	if _, proposed := s.setAside[c.ID]; proposed && (c.Want == 0 || c.Inherits) {
		s.wantAgain(p, c)
	}
	s.freeSetAside(c.ID)
}

func (s *State) freeSetAside(id string) {
	if gain, ok := s.setAside[id]; ok {
		delete(s.setAside, id)
		s.changed[gain.sandbox] = true
		s.revision++
	}
}

// clone is cheap, since a committed pod is never edited.
func (s *State) clone() *State {
	c := *s
	c.pods, c.attention, c.holders = maps.Clone(s.pods), maps.Clone(s.attention), maps.Clone(s.holders)
	c.draining, c.setAside = slices.Clone(s.draining), maps.Clone(s.setAside)
	c.changed, c.decisions = map[string]bool{}, nil
	return &c
}
