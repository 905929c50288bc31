package policy

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// newPicker sets out what c may take, and what it prefers.
func (s *State) newPicker(p *Pod, c *Container, n needs, from source) *picker {
	k := &picker{State: s, needs: n, home: c.home(), allowed: s.allowed(n), spreads: s.opts.SpreadNUMA}
	for _, donor := range from.donors {
		k.inherited = k.inherited.Union(donor.held())
	}
	had := c.held().Minus(p.beside(c))
	k.pool = s.usable.Minus(s.Held()).Union(k.inherited).Union(had).Intersect(k.allowed)
	if !had.IsZero() && s.misplaced(p, c, n) == "" {
		k.inherited = k.inherited.Union(had)
	}

	wanted := s.formerCPUs(func(f Former) bool { return f.Expected && f.UID != p.UID })
	for _, other := range s.attention {
		if other.ID != p.ID {
			wanted = wanted.Union(other.earmarked)
		}
	}
	k.prefer = []cpuset.Set{k.pool.Minus(wanted), k.pool.Minus(s.machine.Isolated)}
	if own := s.formerCPUs(func(f Former) bool { return f.UID == p.UID }); !own.IsZero() {
		k.prefer = append([]cpuset.Set{own}, k.prefer...)
	}
	return k
}

// find returns the CPUs for c.
func (k *picker) find(p *Pod, c *Container, keep cpuset.Set) (cpuset.Set, bool) {
	if !k.planPod(p, c, keep) {
		return cpuset.Set{}, false
	}
	if cpus, ok := k.asBefore(p, c); ok && keep.IsZero() {
		return cpus, true
	}
	if keep.IsZero() && slices.Contains(p.AppNames, c.Name) {
		if cpus, ok := k.leavingRoom(p, c); ok {
			return cpus, true
		}
	}
	return k.inheriting(keep, k.inherited.Intersect(k.pool), p.budget() > 0 && !k.extra)
}

// leavingRoom places c with as few CPUs as it can on the NUMA nodes that later siblings
// must have. Their sizes are unknown, so it spares each that has no room for the rest of the pod.
func (k *picker) leavingRoom(p *Pod, c *Container) (cpuset.Set, bool) {
	rest := p.budget() - p.countedBy(func(other *Container) bool { return other != c && !other.Stopped })
	elsewhere := k.pool
	for name, nodes := range p.AppsOnlyNodes {
		if room := k.machine.onNodes(k.pool, nodes); p.named(name) == nil && room.Len() < rest {
			elsewhere = elsewhere.Minus(room)
		}
	}
	if elsewhere.Equal(k.pool) {
		return cpuset.Set{}, false
	}
	if k.wholeCores {
		elsewhere = k.machine.wholeCores(elsewhere)
	}
	switch {
	case elsewhere.IsZero():
		return cpuset.Set{}, false
	case elsewhere.Len() < k.count:
		return k.best(k.count, k.pool, elsewhere)
	}
	return k.best(k.count, elsewhere, cpuset.Set{})
}

// asBefore returns the CPUs that c had in an earlier sandbox, if they are free and still suit it.
func (k *picker) asBefore(p *Pod, c *Container) (cpuset.Set, bool) {
	cpus := k.formerCPUs(func(f Former) bool { return f.UID == p.UID && f.Name == c.Name })
	if cpus.IsZero() || !cpus.Within(k.pool) || k.Shared().Within(cpus) {
		return cpus, false
	}
	trial := Container{Request: c.Request, Want: k.count, Ranking: k.opts.Ranking}
	k.give(&trial, k.needs, cpus)
	home := k.machine.cpusOfNodes(k.home)
	siblings := p.clone()
	siblings.named(c.Name).drop(c.held())
	return cpus, trial.lacks() == 0 && (home.IsZero() || cpus.Overlaps(home)) && k.misplaced(siblings, &trial, k.needs) == ""
}

// planPod finds room for the whole pod, and steers this container into it. It
// returns false only if what the pod is known to pin cannot be aligned as promised.
func (k *picker) planPod(p *Pod, c *Container, keep cpuset.Set) bool {
	promised := k.alignPod && k.promised()
	inUse := p.heldBy(func(other *Container) bool {
		return other != c && !other.Stopped && !other.held().Overlaps(k.inherited)
	}).Union(keep)
	if k.extra { // its size in CPUs is not known beforehand
		if _, nodes := touched(k.domains(), p.beside(c)); promised && !nodes.IsZero() {
			k.pool = k.pool.Intersect(nodes)
		}
		return true
	}
	whole := *k
	whole.wholeCores, whole.idleSiblings = false, false
	if !k.alignPod {
		whole.alignment = BestEffort
	}
	if c.MemoryNodes.IsZero() && (k.home.IsZero() || k.alignPod && k.alignment != SingleNUMANode) {
		whole.home = k.home.Union(p.DeviceNodes)
	}
	known := inUse.Minus(keep).Len() + k.count
	starting := !c.started && !c.restarted
	guess := known
	if starting {
		guess = max(known, p.budget()) // some of which may be fractions, that will never hold a CPU
	}
	if guess == k.count && whole.home.Equal(k.home) {
		return true
	}
	for size := guess; size >= known; size-- {
		plan, ok := whole.best(size, k.pool.Union(p.held()), inUse)
		if ok {
			k.follow(plan)
			k.spreads = k.spreads && !k.alignPod && p.DeviceNodes.IsZero() // else the plan has been spread
			if starting {
				k.plan = plan
			}
			return true
		}
		if !promised {
			return true // there is no room for the budget at all
		}
	}
	if !whole.home.Equal(k.home) { // its siblings' devices are no reason to refuse this one
		withoutDevices := *p
		withoutDevices.DeviceNodes = cpuset.Set{}
		return k.planPod(&withoutDevices, c, keep)
	}
	k.misaligned = whole.misaligned
	return false
}

// follow steers into a plan for the pod.
func (k *picker) follow(plan cpuset.Set) {
	k.prefer = append([]cpuset.Set{plan}, k.prefer...)
	if k.alignPod && k.promised() {
		_, nodes := touched(k.domains(), plan)
		k.pool, k.alignment = k.pool.Intersect(nodes), BestEffort
	}
}
