package policy

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// assign gives c the CPUs that it needs, with keep among them. On a refusal c and its pod are unchanged.
func (s *State) assign(p *Pod, c *Container, n needs, keep cpuset.Set) *Refusal {
	var pick *picker
	for _, from := range p.sourcesFor(c, n) {
		pick = s.newPicker(p, c, n, from)
		borrowed := keep.Union(s.borrow(from.lenders, n.count-keep.Len(), n.onlyNodes))
		cpus, ok := pick.find(p, c, borrowed)
		if !ok && s.opts.SpreadNUMA { // it is only a preference
			pick = s.newPicker(p, c, n, from)
			pick.spreads = false
			cpus, ok = pick.find(p, c, borrowed)
		}
		if ok {
			s.take(p, c, n, cpus, keep, from.donors)
			p.earmarked = pick.plan.Minus(p.held())
			return nil
		}
	}
	return pick.refusal(p, c, keep)
}

// borrow returns up to count of the lenders' CPUs.
func (s *State) borrow(lenders []*Container, count int, onlyNodes cpuset.Set) cpuset.Set {
	var pool cpuset.Set
	for _, lender := range lenders {
		pool = pool.Union(s.machine.onNodes(lender.held(), onlyNodes))
	}
	cpus, _ := s.machine.place(query{n: max(min(count, pool.Len()), 0), pool: pool})
	return cpus
}

// take makes cpus those of c, and no longer the donors'.
func (s *State) take(p *Pod, c *Container, n needs, cpus, keep cpuset.Set, donors []*Container) {
	c.Reason, c.yieldsTo = s.explain(p, c, cpus, keep, donors), ""
	if keep.IsZero() {
		c.Ranking, c.Grown = s.opts.Ranking, nil
	} else if !cpus.Equal(keep) {
		c.Grown = append(slices.Clip(c.Grown), cpus.Minus(keep))
	}
	s.give(c, n, cpus)
	if keep.IsZero() || !c.Mems.IsZero() {
		c.Mems = s.memoryNodesFor(p, c)
	}
	for _, donor := range donors {
		if !donor.Stopped {
			s.share(p, donor, yieldTo(c))
		} else if donor.held().Overlaps(cpus) {
			donor.drop(cpus)
			donor.Displaced = donor.Displaced || !c.started
		}
	}
	if !n.extra {
		s.trimToBudget(p, donors)
	}
}

// give makes cpus all that c holds.
func (s *State) give(c *Container, n needs, cpus cpuset.Set) {
	c.CPUs, c.Idle, c.Extra, c.IsolatedPartition = cpus, cpuset.Set{}, n.extra, n.isolatedPartition
	if n.idleSiblings {
		c.CPUs = s.machine.firstThreads(cpus)
		c.Idle = cpus.Minus(c.CPUs)
	}
}

// kept returns what a running container keeps when it is given more, and its needs as it was placed.
func (p *Pod) kept(c *Container, n needs) (cpuset.Set, needs) {
	if !c.held().IsZero() {
		n.extra = c.Extra
	}
	return c.held().Minus(p.beside(c)), n
}

// reassign is assign for a running container. Its CPUs stay, unless whole cores or alignment forbid that.
func (s *State) reassign(p *Pod, c *Container, n needs) *Refusal {
	keep, n := p.kept(c, n)
	refusal := s.assign(p, c, n, keep)
	if refusal != nil && n.wholeCores && s.assign(p, c, n, s.machine.fullSizeCores(keep)) == nil {
		return nil
	}
	if refusal != nil && (n.wholeCores || n.promised()) && s.assign(p, c, n, cpuset.Set{}) == nil {
		return nil
	}
	return refusal
}
