package policy

import (
	"fmt"
	"slices"
)

// How the containers of one pod make room for each other. A container's own request is the
// truth. Its pod's budget is a hint, which bounds only what stopped containers go on holding.

// A source is the siblings whose CPUs a container takes before free ones.
type source struct {
	donors  []*Container // give them up
	lenders []*Container // go on holding them too
}

// sourcesFor returns what to try for c, in order. Only one that cannot be placed otherwise takes more from its siblings.
func (p *Pod) sourcesFor(c *Container, n needs) []source {
	var first source
	var stopped, mayHaveEnded []*Container
	for _, other := range slices.Backward(p.Containers) {
		mayGuess := !c.started || c.held().Overlaps(other.held()) // a resize borrows nothing
		switch {
		case other == c || other.held().IsZero():
		case other.Stopped:
			stopped = append(stopped, other)
		case other.Inherits && !c.Inherits && (!c.started || p.knownToRun(c) || !c.held().Overlaps(other.held())):
			first.donors = append(first.donors, other)
		case other.Inherits && c.Inherits:
			first.lenders = append(first.lenders, other)
		case !mayGuess:
		case p.looksLikeItsInit(other, c), p.looksLikeItsInit(c, other):
			first.lenders = append(first.lenders, other)
		case !p.knownToRun(other) && other.started && p.pastBudget(c, n):
			mayHaveEnded = append(mayHaveEnded, other)
		}
	}
	all := source{slices.Concat(first.donors, stopped), first.lenders}
	first.donors = append(first.donors, p.spare(stopped, c, n)...)

	sources := []source{first}
	if len(all.donors) > len(first.donors) {
		sources = append(sources, all)
	}
	if len(mayHaveEnded) > 0 {
		sources = append(sources, source{all.donors, append(all.lenders, mayHaveEnded[0])})
	}
	return sources
}

// spare returns the stopped containers that c succeeds: the displaced ones, and as many others as the budget demands.
func (p *Pod) spare(stopped []*Container, c *Container, n needs) (donors []*Container) {
	used := n.count + p.countedBy(func(other *Container) bool { return other != c && !other.Displaced })
	grows := c.started && (c.Resized || !c.held().IsZero()) // one that is only pinned late does not
	for _, other := range stopped {
		// A running container grows at a crashed sibling's cost only if it must.
		overBudget := p.budget() > 0 && !n.extra && used > p.budget() && (!grows || !other.Failed)
		if other.Displaced || overBudget {
			donors = append(donors, other)
		}
		if !other.Displaced && overBudget {
			used -= other.counted().Len()
		}
	}
	return donors
}

// budget returns the whole CPUs in the pod's request, or 0 if that is unknown.
func (p *Pod) budget() int { return p.MilliCPU / 1000 }

func (p *Pod) pastBudget(c *Container, n needs) bool {
	live := p.countedBy(func(other *Container) bool { return other != c && !other.Stopped })
	return p.budget() > 0 && !n.extra && live+n.count > p.budget()
}

// knownToRun reports whether a container that has not been said to have stopped is
// no finished init container, whose Stop can come after its successor's create.
func (p *Pod) knownToRun(c *Container) bool {
	return slices.Contains(p.AppNames, c.Name) || p.TasksSeen && c.started
}

// looksLikeItsInit is a guess for when nothing tells: the budget is just what the
// scheduler counts if first is the init container of c, and less than it would count otherwise.
func (p *Pod) looksLikeItsInit(first, c *Container) bool {
	return len(p.Containers) == 2 && p.Containers[0] == first && first.started && !p.knownToRun(first) &&
		p.MilliCPU > 0 && max(first.MilliCPU, c.MilliCPU) == p.MilliCPU
}

// needsOf is what the options give c, unless it only inherits its pod's resources and a sibling has asked for its own.
func (s *State) needsOf(p *Pod, c *Container) (needs, error) {
	n, err := s.opts.needsOf(&p.Sandbox, &c.Request)
	if n.count == 0 || !c.Inherits {
		return n, err
	}
	owner := p.find(func(other *Container) bool { return other != c && other.Want > 0 && p.outranks(other, c) })
	if owner != nil {
		return yieldTo(owner), nil
	}
	return n, nil
}

// twinOf returns a sibling that inherits its pod's CPUs as c does, and has as many as c wants.
func (p *Pod) twinOf(c *Container) *Container {
	return p.find(func(other *Container) bool {
		return other != c && c.Inherits && other.Inherits && !other.Stopped && other.Extra == c.Extra && other.Want == c.Want && !other.short() &&
			other.OnlyNodes.Equal(c.OnlyNodes)
	})
}

// noticeOwnRequests tells a container that has grown to its pod's request from one that names no CPUs. The pod's
// cgroup can miss a resize during the init phase, and without pod-level resources the apps' memory adds up to the pod's.
func (p *Pod) noticeOwnRequests() {
	apps := slices.DeleteFunc(slices.Clone(p.Containers), func(c *Container) bool { return c.Displaced })
	var memory int64
	for _, c := range apps {
		memory += c.Memory
	}
	ownInit := p.find(func(c *Container) bool { return c.Displaced && (!c.Inherits || c.Memory != p.Memory) })
	if ownInit != nil && len(apps) > 1 && memory == p.Memory && memory > 0 {
		for _, c := range apps {
			c.Inherits = false
		}
	}
}

// outranks reports whether a container that inherits has to stay off the CPUs of owner.
func (p *Pod) outranks(owner, c *Container) bool {
	if c.initAgain && (!owner.started || !p.TasksSeen) { // the owner may be left from before the init containers ran again
		return false
	}
	if len(p.AppNames) == 0 {
		// Unless its tasks were seen, one that has started may be a finished init container.
		return !owner.Stopped && !owner.Inherits && (p.TasksSeen || !owner.started)
	}
	if p.isDebug(c) {
		// With memory of its own, beside a stopped app, it is likelier to be an init container that runs again.
		return !owner.Displaced && (!owner.Stopped || c.Memory == p.Memory) && slices.Contains(p.AppNames, owner.Name)
	}
	return !owner.Stopped && !owner.Inherits && slices.Contains(p.AppNames, owner.Name)
}

// isDebug reports whether c is none that the kubelet lists, and has come after all those.
func (p *Pod) isDebug(c *Container) bool {
	yetToCome := func(name string) bool { return p.named(name) == nil }
	return !c.restarted && !slices.Contains(p.AppNames, c.Name) && !slices.ContainsFunc(p.AppNames, yetToCome)
}

// wantAgain lets those that yielded to a container have CPUs, now that it needs none.
func (s *State) wantAgain(p *Pod, owner *Container) {
	for _, c := range p.Containers {
		if c.Inherits && !c.Stopped && c.yieldsTo == owner.Name {
			n, _ := s.needsOf(p, c)
			c.Want, c.yieldsTo = n.count, n.yieldsTo
		}
	}
}

func yieldTo(owner *Container) needs {
	return needs{yieldsTo: owner.Name, why: fmt.Sprintf("it has only its pod's resources, and container %s has CPUs of its own", owner.Name)}
}

// SetBudget takes a pod's request as its cgroup shows it now. If that
// has fallen, as when a crashed container is resized, stopped containers give up the rest.
func (s *State) SetBudget(sandbox string, milliCPU int) {
	if p := s.pods[sandbox]; p != nil && milliCPU > 0 && milliCPU != p.MilliCPU {
		p = p.clone()
		s.setBudget(p, milliCPU)
		s.commit(p)
	}
}

func (s *State) setBudget(p *Pod, milliCPU int) {
	if milliCPU > 0 && milliCPU != p.MilliCPU {
		p.MilliCPU, p.rebudgeted = milliCPU, true
		s.trimStopped(p)
	}
}

func (s *State) trimStopped(p *Pod) {
	displacedFirst := slices.Clone(p.Containers)
	slices.SortStableFunc(displacedFirst, func(a, b *Container) int { return b.spareness() - a.spareness() })
	s.trimToBudget(p, displacedFirst)
}

// spareness ranks stopped containers by how sure it is that they can do without their CPUs.
func (c *Container) spareness() int {
	switch {
	case c.Displaced:
		return 2
	case !c.Failed:
		return 1
	}
	return 0
}

// trimToBudget frees what the stopped ones among these containers hold, as far as the pod is past its budget.
func (s *State) trimToBudget(p *Pod, containers []*Container) {
	for _, c := range containers {
		over := p.countedBy(func(*Container) bool { return true }) - p.budget()
		if over <= 0 || p.MilliCPU == 0 || !c.Stopped || c.Extra {
			continue
		}
		left := c.held()
		stays, _ := s.machine.place(query{n: max(left.Len()-over, 0), pool: left})
		s.release(p, c, left.Minus(stays), "its pod would hold more CPUs than it requests")
	}
}
