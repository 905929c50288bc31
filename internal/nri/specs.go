package nri

import (
	"sync"
	"sync/atomic"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/internal/engine"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// specs is what the runtime has been told of each live container.
type specs struct {
	sent atomic.Int64 // updates

	mu     sync.Mutex
	view   *node.View       // guarded by mu; byID has its containers and no others
	byID   map[string]*spec // guarded by mu
	format listFormat       // guarded by mu
}

type spec struct {
	told     node.CgroupValues
	raced    bool // its last update came between its create and its start, when one can be lost
	doubted  bool // its last update may have been lost
	proposal *proposal
}

// A proposal is a resize that has been answered, and may or may not take place.
type proposal struct {
	resize engine.Resize
	change node.CgroupValues // what the runtime will apply
	others []*spec           // those that were updated in the same reply
}

// follow keeps byID in step with the engine's record.
func (s *specs) follow(view *node.View) {
	if s.view == nil || s.view.Runtime.Synchronizations != view.Runtime.Synchronizations {
		s.view, s.byID = &node.View{}, map[string]*spec{}
	}
	for before, after := range view.ChangesSince(s.view) {
		for c := range before.Live {
			if now := after.Container(c.ID); now == nil || now.Phase == node.Stopped {
				delete(s.byID, c.ID)
			}
		}
		for c := range after.Live {
			if s.byID[c.ID] == nil {
				s.byID[c.ID] = &spec{told: c.Spec}
			}
		}
	}
	s.view = view
}

// reply returns the updates that an outcome calls for.
func (s *specs) reply(tree *cgroups.Tree, outcome engine.Outcome) []*api.ContainerUpdate {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.updates(tree, outcome)
}

// updates leaves out the outcome's subject, for which its caller answers.
func (s *specs) updates(tree *cgroups.Tree, outcome engine.Outcome) (updates []*api.ContainerUpdate) {
	if outcome.View == nil {
		return nil // the event has failed, or is late
	}
	s.follow(outcome.View)
	for _, target := range outcome.Targets {
		c := target.Container
		if outcome.Subject != nil && outcome.Subject.Container.ID == c.ID {
			continue
		}
		have := s.byID[c.ID]
		want, needed := updateFor(tree, outcome.View, target, have.told)
		if needed || have.doubted && !target.Direct {
			have.told, have.raced = have.told.With(want), c.Phase != node.Running
			update := s.update(c.ID, want)
			if c.OOMGroup != "" {
				// systemd resets it at an update, and CRI-O has runc write back only what the update names.
				update.AddLinuxUnified(oomGroupFile, c.OOMGroup)
			}
			updates = append(updates, update)
		}
		have.doubted = false
	}
	return updates
}

func (s *specs) update(id string, values node.CgroupValues) *api.ContainerUpdate {
	// Without IgnoreFailure, CRI-O would fail this request over a container that has just exited.
	update := &api.ContainerUpdate{ContainerId: id, IgnoreFailure: true}
	s.format.set(update, values)
	s.sent.Add(1)
	return update
}

func (s *specs) replyToCreate(tree *cgroups.Tree, outcome engine.Outcome) (*api.ContainerAdjustment, []*api.ContainerUpdate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	updates := s.updates(tree, outcome)
	if outcome.Subject == nil {
		return nil, updates
	}
	c := outcome.Subject.Container
	want := adjustmentFor(*outcome.Subject)
	s.byID[c.ID].told = c.Spec.With(want)

	adjust := &api.ContainerAdjustment{}
	s.format.set(adjust, want)
	if want.Quota < 0 && tree.MisreadsNoQuota(c.Cgroup) {
		adjust.SetLinuxCPUQuota(0) // in a new spec this means none too
	}
	addEnvironment(adjust, c)
	return adjust, updates
}

// replyToResize returns the update for the resized container, if it needs one, and those for others.
func (s *specs) replyToResize(tree *cgroups.Tree, outcome engine.Outcome, p proposal) (own *api.ContainerUpdate, others []*api.ContainerUpdate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others = s.updates(tree, outcome)
	for _, update := range others {
		other := s.byID[update.GetContainerId()]
		other.doubted = true // a later plugin's error drops the whole reply
		p.others = append(p.others, other)
	}
	have := s.byID[p.resize.Container]
	if have == nil {
		return nil, others
	}
	if outcome.Subject != nil {
		if want, needed := resizeFor(*outcome.Subject, have.told.With(p.change)); needed {
			own, p.change = s.update(p.resize.Container, want), p.change.With(want)
		}
	}
	have.proposal = &p
	return own, others
}

// confirm records that the last reply to a container's resize has been applied, and returns that resize.
func (s *specs) confirm(id string) (resize engine.Resize, proposed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	have := s.byID[id]
	if have == nil || have.proposal == nil {
		return resize, false
	}
	p := have.proposal
	have.told, have.proposal = have.told.With(p.change), nil
	for _, other := range p.others {
		other.doubted = false
	}
	return p.resize, true
}

// started has an update sent again that came between a container's create and its start.
func (s *specs) started(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if have := s.byID[id]; have != nil && have.raced {
		have.raced, have.doubted = false, true
	}
}

// listFormat formats CPUs, which are the same for most containers.
type listFormat struct {
	cpus cpuset.Set
	list string
}

// cpuSetter is an update or an adjustment.
type cpuSetter interface {
	SetLinuxCPUSetCPUs(string)
	SetLinuxCPUSetMems(string)
	SetLinuxCPUQuota(int64)
}

func (f *listFormat) set(into cpuSetter, values node.CgroupValues) {
	if !values.CPUs.IsZero() {
		if !values.CPUs.Equal(f.cpus) {
			f.cpus, f.list = values.CPUs, values.CPUs.String()
		}
		into.SetLinuxCPUSetCPUs(f.list)
	}
	if !values.Mems.IsZero() {
		into.SetLinuxCPUSetMems(values.Mems.String())
	}
	if values.Quota != 0 {
		into.SetLinuxCPUQuota(values.Quota)
	}
}
