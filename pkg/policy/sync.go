package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Live is an instance that the runtime lists. A name has at most one.
type Live struct {
	Sandbox string
	Request
	Started bool
	CPUs    cpuset.Set // where it runs now
	// Observed is set if CPUs is known to be so, and not only taken from a spec that may be out of date.
	Observed bool
	// BareSpec is set if its spec names no CPUs.
	BareSpec bool
	// MayBeStale is set if Size may be the one that it was created with, whatever came after.
	MayBeStale bool
}

// Sync reconciles the state with all that the runtime has. A known instance keeps its CPUs.
// An unknown one, or one that a checkpoint has elsewhere, keeps those that it runs on if they
// are valid. The next Advance pins the rest.
func (s *State) Sync(now time.Time, sandboxes []Sandbox, live []Live) {
	listed, bySandbox := map[string]bool{}, map[string][]Live{}
	for _, sandbox := range sandboxes {
		listed[sandbox.ID] = true
	}
	for _, l := range live {
		bySandbox[l.Sandbox] = append(bySandbox[l.Sandbox], l)
	}
	for _, p := range inOrder(s.pods) {
		if !listed[p.ID] {
			s.EndPod(p.ID, "its sandbox is gone")
		}
	}
	var unknown []Live
	for _, sandbox := range sandboxes {
		p := s.edit(sandbox)
		unknown = append(unknown, s.syncKnown(now, p, bySandbox[p.ID])...)
		p.TasksSeen = true // the runtime lists no container that has exited
		s.setBudget(p, sandbox.SeenMilliCPU)
		if sandbox.SeenMilliCPU > 0 {
			s.trimStopped(p)
		}
		s.commit(p)
	}
	// All adoptions come first, so that nothing is placed where another already runs.
	// One on reserved CPUs may only be in a pool of its own size, which shows once the others are in.
	for _, onReserved := range []bool{false, true} {
		for _, l := range unknown {
			if l.CPUs.Overlaps(s.opts.Reserved) == onReserved {
				s.adopt(l)
			}
		}
	}
	for _, l := range unknown {
		p := s.pods[l.Sandbox].clone()
		if c := p.instance(l.ID); c.unplaced {
			s.resume(p, c, l)
			s.commit(p)
		}
	}
}

// syncKnown updates the instances that p knows, and admits and returns the others.
func (s *State) syncKnown(now time.Time, p *Pod, live []Live) (unknown []Live) {
	p.settleAt = now.Add(s.opts.SettleTime)
	for _, c := range p.Containers {
		if !c.Stopped && !slices.ContainsFunc(live, func(l Live) bool { return l.ID == c.ID }) {
			s.end(p, c)
			c.Displaced = c.Displaced || p.MilliCPU > 0 && p.succeeded(c, now)
		}
	}
	for _, l := range live {
		c := p.instance(l.ID)
		if c != nil && p.Burstable && (l.LimitMilliCPU == 0 || l.MayBeStale) {
			l.LimitMilliCPU = cmp.Or(c.LimitMilliCPU, l.LimitMilliCPU) // the spec has lost it, or a resize of it
		}
		if c == nil || c.Stopped || c.CPUs.IsZero() && !c.Resized {
			c = s.admit(now, p, l.Request)
			c.started, c.unplaced, unknown = l.Started, true, append(unknown, l)
			continue
		}
		restored, elsewhere := c.restored, !l.CPUs.Equal(c.CPUs)
		c.started, c.restored, c.CreatedAt, c.ConfinedTo, c.Note = l.Started, false, l.CreatedAt, l.ConfinedTo, l.Note
		if l.MilliCPU == c.MilliCPU { // what a size means was judged when more was known
			l.Inherits = c.Inherits || l.Inherits && p.overlapped(c)
		}
		if l.MayBeStale && c.CreatedMilliCPU == l.MilliCPU { // the runtime has forgotten its resize
			l.Size = c.Size
		}
		hasItsSize := l.MilliCPU == 1000*l.CPUs.Len()
		switch {
		case elsewhere && hasItsSize && (l.MilliCPU != c.MilliCPU || restored && l.Observed):
			// The checkpoint has missed a resize or a move.
			p.resize(c, l.Size)
			c.unplaced, unknown = true, append(unknown, l)
			continue
		case elsewhere && restored && l.Observed && l.Started && !c.CPUs.IsZero() && l.MilliCPU == c.MilliCPU:
			// Whoever runs on its CPUs now comes first.
			c.unplaced, unknown = true, append(unknown, l)
			continue
		}
		s.resize(p, c, l.Size)
		if c.inSpec && l.BareSpec && l.Started && !c.CPUs.IsZero() && !c.Late { // the runtime did not wait for the reply
			c.Late = true
			s.decide(p, c, PinnedLate, c.CPUs, c.Reason)
		}
		if !c.CPUs.IsZero() {
			s.reportNeedsRestart(p, c)
		}
	}
	return unknown
}

// adopt leaves an instance where it runs, if that is a valid place for it.
func (s *State) adopt(l Live) {
	own := s.pods[l.Sandbox]
	n, _ := s.opts.needsOf(&own.Sandbox, &l.Request)
	if n.count == 0 || !l.CPUs.Within(s.machine.onNodes(s.usable, l.OnlyNodes)) {
		return
	}
	cpus := l.CPUs
	if n.idleSiblings {
		cpus = s.machine.withSiblings(cpus).Intersect(s.usable)
	}
	if size := cpus.Len(); !n.extra && size != n.count || n.extra && l.CPUs.Len() != n.count {
		return
	}
	running := func(c *Container) bool { return !c.Stopped && !c.unplaced }
	for _, p := range s.holders {
		if p != own && p.heldBy(running).Overlaps(cpus) {
			return
		}
	}
	// With a quota, or Burstable, and on the whole shared pool it is not pinned, whatever the pool's size.
	if s.usable.Minus(s.Held()).Within(cpus) || (l.LimitMilliCPU > 0 || own.Burstable) && s.Shared().Within(cpus) {
		return
	}
	// What runs now outranks what a stale checkpoint keeps for others.
	for i, d := range s.draining {
		if d.Sandbox != own.ID {
			s.draining[i].CPUs = d.CPUs.Minus(cpus)
		}
	}
	for _, p := range inOrder(s.holders) {
		if p.held().Overlaps(cpus) {
			p = p.clone()
			for _, c := range p.Containers {
				if !running(c) {
					c.drop(cpus)
				}
			}
			s.commit(p)
		}
	}
	p := s.pods[l.Sandbox].clone()
	c := p.instance(l.ID)
	s.give(c, n, cpus)
	c.Want, c.Ranking, c.Displaced, c.unplaced, c.Grown = n.count, s.opts.Ranking, false, false, nil
	if s.opts.PinMemory && c.MemoryNodes.Equal(s.memoryNodesFor(p, &Container{Request: Request{Size: c.Size, HugePages: c.HugePages}, CPUs: c.CPUs})) {
		c.Mems, c.MemoryNodes = c.MemoryNodes, cpuset.Set{} // set by us, before the checkpoint was lost
	}
	c.Reason = "it was running there already: " + s.machine.describe(cpus)
	s.decide(p, c, Adopted, c.CPUs, c.Reason)
	s.reportNeedsRestart(p, c)
	s.commit(p)
}

// resume deals with an instance that started unseen and cannot stay where it is.
func (s *State) resume(p *Pod, c *Container, l Live) {
	c.unplaced = false
	had, wasLate := c.CPUs, c.Late
	switch n, _ := s.needsOf(p, c); {
	case n.count == 0:
		s.share(p, c, n)
	case had.IsZero() || s.pinInstance(p, c, n) != nil:
		c.drop(c.held())
		c.Want, c.Displaced = n.count, false
	case wasLate || !c.restarted && !l.BareSpec: // it has been counted, or started pinned
		s.decide(p, c, Moved, c.CPUs, c.Reason)
	default:
		c.Late = c.started
		s.decide(p, c, PinnedLate, c.CPUs, c.Reason)
	}
}
