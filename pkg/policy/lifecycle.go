package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Create places a new instance. Its error is a *Refusal, and then nothing has changed.
func (s *State) Create(now time.Time, sandbox Sandbox, r Request) error {
	p := s.edit(sandbox)
	if c := p.instance(r.ID); c != nil && !c.Stopped {
		return nil // a repeated event
	}
	draining, decisions := s.draining, s.decisions
	c := s.admit(now, p, r)
	s.setBudget(p, sandbox.SeenMilliCPU)
	p.noticeOwnRequests()
	n, err := s.needsOf(p, c)
	var refusal *Refusal
	switch {
	case err != nil:
		refusal = refuse(p, c, BadAnnotation, "%v", err)
	case n.count == 0:
		s.share(p, c, n)
	default:
		refusal = s.pinInstance(p, c, n)
		if refusal == nil {
			c.inSpec = true
			s.decide(p, c, Pinned, c.CPUs, c.Reason)
		}
	}
	if refusal != nil {
		s.draining, s.decisions = draining, decisions
		return refusal
	}
	s.commit(p)
	return nil
}

// admit makes r the latest instance of its name. It still has the CPUs of the one before.
func (s *State) admit(now time.Time, p *Pod, r Request) *Container {
	c := p.named(r.Name)
	if c == nil {
		// Nothing marks an init container, but a new name follows each one's end.
		for _, other := range p.Containers {
			other.Displaced = other.Displaced || other.Stopped && !other.Failed
		}
		c = &Container{Request: r}
		p.Containers, p.settleAt = append(p.Containers, c), now.Add(s.opts.SettleTime)
		return c
	}
	if !c.Stopped {
		s.end(p, c) // its Stop is late, or will never come
	}
	// One that was resized by itself has a request of its own, however large.
	r.Inherits = r.Inherits && (c.Inherits || !c.Resized) || c.Inherits && c.MilliCPU == r.MilliCPU
	p.resize(c, r.Size)
	c.Request, c.CreatedMilliCPU, c.Stopped, c.Failed, c.Late = r, 0, false, false, false
	c.Displaced, c.restarted = c.Displaced && !c.timedOut, c.restarted || !c.timedOut
	c.initAgain = c.Displaced
	c.started, c.announced, c.inSpec, c.timedOut, c.restored = false, false, false, false, false
	p.Containers = append(slices.DeleteFunc(p.Containers, func(other *Container) bool { return other == c }), c)
	return c
}

// pinInstance places an instance that admit returned.
func (s *State) pinInstance(p *Pod, c *Container, n needs) *Refusal {
	if !c.Displaced && c.Want == n.count && !c.short() && s.misplaced(p, c, n) == "" {
		c.Mems, c.IsolatedPartition = s.memoryNodesFor(p, c), n.isolatedPartition
		if c.restarted {
			c.Reason = "the CPUs that it had before its restart: " + s.machine.describe(c.held())
		}
		if !n.extra { // an init container may have run again meanwhile
			s.trimToBudget(p, slices.DeleteFunc(slices.Clone(p.Containers), func(other *Container) bool { return other.Failed }))
		}
		return nil
	}
	c.Displaced, c.Want, c.Grown = false, n.count, nil
	return s.assign(p, c, n, cpuset.Set{})
}

// share puts c in the shared pool for good.
func (s *State) share(p *Pod, c *Container, n needs) {
	s.release(p, c, c.held(), n.why)
	c.Want, c.Displaced, c.Reason, c.yieldsTo = 0, false, n.why, n.yieldsTo
	s.decide(p, c, Shared, cpuset.Set{}, n.why)
}

// update applies change to the named instance if it is the latest, so that the
// late events of an earlier one change nothing.
func (s *State) update(sandbox, id string, change func(*Pod, *Container)) {
	if p := s.pods[sandbox]; p != nil && p.instance(id) != nil {
		p = p.clone()
		change(p, p.instance(id))
		s.commit(p)
	}
}

// retryTime is how long the kubelet may take to repeat a create that has failed.
const retryTime = 30 * time.Second

// TakeBack ends an instance that never came to be, since its CPUs were not vacated in time. They are kept
// for the kubelet's retry, which would otherwise have to begin that work again, and might never finish it.
func (s *State) TakeBack(now time.Time, sandbox, id string) {
	s.update(sandbox, id, func(p *Pod, c *Container) {
		if c.Stopped {
			return
		}
		p.stop(c)
		c.timedOut, c.Failed = true, c.restarted
		if !c.restarted {
			c.Displaced, p.settleAt = true, now.Add(max(s.opts.SettleTime, retryTime))
		}
	})
}

// Start records that an instance runs.
func (s *State) Start(sandbox, id string) {
	s.update(sandbox, id, func(_ *Pod, c *Container) { c.started = true })
}

// Stop records that an instance has ended. Its name keeps the CPUs for a restart.
func (s *State) Stop(now time.Time, sandbox, id string, failed bool) {
	s.update(sandbox, id, func(p *Pod, c *Container) {
		c.Failed = c.Failed || failed
		if c.Stopped {
			return
		}
		s.end(p, c)
		c.Displaced = c.Displaced || !failed && p.succeeded(c, now)
		if !c.Failed && !slices.Contains(p.AppNames, c.Name) { // it has turned out to be a finished init container
			s.wantAgain(p, c)
		}
		if c.Displaced || p.rebudgeted {
			s.trimToBudget(p, []*Container{c})
		}
		if held := c.held(); !held.IsZero() {
			s.decide(p, c, Held, held, "it stopped; its pod keeps the CPUs for a restart or a successor")
		}
	})
}

func (s *State) end(p *Pod, c *Container) {
	s.withdraw(p, c)
	if !c.CPUs.IsZero() {
		s.drain(p, c)
	}
	p.stop(c)
}

func (p *Pod) stop(c *Container) {
	if p.overlapped(c) {
		c.drop(p.beside(c))
		c.Displaced = true
	}
	c.Stopped = true
}

// Remove records that an instance is gone. Only a displaced one gives back CPUs.
func (s *State) Remove(sandbox, id string) {
	s.update(sandbox, id, func(p *Pod, c *Container) {
		if !c.Stopped {
			s.end(p, c)
		}
		if c.Displaced && !c.timedOut { // containerd removes what it could not create
			s.release(p, c, c.held(), "it was removed, and no other container of its pod took these")
		}
	})
}

func (s *State) release(p *Pod, c *Container, cpus cpuset.Set, why string) {
	if !cpus.IsZero() {
		s.decide(p, c, Released, cpus, why)
		c.drop(cpus)
	}
}

// EndPod frees all that a sandbox holds. Why goes into the decisions.
func (s *State) EndPod(sandbox, why string) {
	p := s.pods[sandbox]
	if p == nil {
		return
	}
	p = p.clone()
	s.former = slices.Concat(s.former, formerOf(p))
	for _, c := range p.Containers {
		if !c.Stopped {
			s.end(p, c)
		}
		s.release(p, c, c.held(), why)
	}
	p.Containers, p.earmarked = nil, cpuset.Set{}
	s.commit(p)
	delete(s.pods, sandbox)
	delete(s.changed, sandbox)
}

// Resize changes a live instance in place. Its error is a *Refusal, and then nothing has changed.
func (s *State) Resize(sandbox, id string, size Size) error {
	return s.resizeWithin(sandbox, id, size, cpuset.Set{})
}

func (s *State) resizeWithin(sandbox, id string, size Size, within cpuset.Set) error {
	if _, live := s.Placement(sandbox, id); !live {
		return nil
	}
	p, decisions := s.pods[sandbox].clone(), s.decisions
	c := p.instance(id)
	if n := s.resize(p, c, size); n.count > 0 && c.short() {
		had := c.CPUs
		keep, n := p.kept(c, n)
		n.within = within
		if refusal := s.assign(p, c, n, keep); refusal != nil {
			s.decisions = decisions
			return refusal
		}
		if had.IsZero() {
			s.decide(p, c, Pinned, c.CPUs, "resized: "+c.Reason)
		} else {
			s.decide(p, c, Moved, c.CPUs, "resized: "+c.Reason)
		}
		if p.rebudgeted {
			s.trimStopped(p)
		}
	}
	s.commit(p)
	return nil
}

// resize does all of a resize but growing. It returns the new needs if they changed.
func (s *State) resize(p *Pod, c *Container, size Size) needs {
	old := c.Size
	p.resize(c, size)
	if !c.Mems.IsZero() && size.Memory > old.Memory {
		c.Mems = c.Mems.Union(s.memoryNodesFor(p, c))
	}
	n, _ := s.needsOf(p, c)
	if old.MilliCPU == size.MilliCPU && old.Inherits == size.Inherits && (c.Want > 0 || n.count == 0) {
		if c.Want == 0 {
			c.yieldsTo = cmp.Or(c.yieldsTo, n.yieldsTo) // the checkpoint does not keep it
		}
		return needs{}
	}
	if n.count == 0 {
		s.share(p, c, n)
		return n
	}
	c.Want = n.count
	moved := false
	if twin := p.twinOf(c); twin != nil && !twin.held().Equal(c.held()) {
		s.give(c, n, twin.held())
		c.Mems, c.Grown, c.Reason, moved = twin.Mems, nil, "it shares its pod's CPUs with container "+twin.Name, true
	} else if c.counted().Len() > n.count {
		moved = s.shrink(c, n)
	}
	if moved {
		s.decide(p, c, Moved, c.CPUs, "resized: "+c.Reason)
	}
	return n
}
