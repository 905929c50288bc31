package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/claimed"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/inventory"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// The events that give a container CPUs, and that its first instruction waits for.

// Create places a container, or refuses it. One that would be pinned is refused until its CPUs are
// its own, and the kubelet tries again. Any other starts, in the newest pool if the engine is late.
func (e *Engine) Create(ctx context.Context, pod node.Pod, c node.Container) (Outcome, error) {
	// A cpuset in a new spec shows that the kubelet or another plugin is in charge.
	ours := c.Spec.CPUs.IsZero() || pod.RuntimeSetsCPUs
	var decisions []policy.Decision
	j := &job{order: enforce.Order{Pod: pod.ID, Container: c.ID, WantsTargets: true}, mustWait: ours && e.Newest().Settings.MayPin(&pod, &c)}
	j.apply = func(o *owners) (err error) {
		decisions, err = o.create(j, pod, c)
		return err
	}
	j.accept = func(o *owners) { o.log.add(decisions, o.policy, o.mode.Settings()) }
	j.undo = func(o *owners) {
		o.pods.Stop(pod.ID, c.ID)
		o.policy.TakeBack(o.now(), pod.ID, c.ID)
	}
	outcome, err := e.queue.submit(ctx, j)
	if ours && j.is(passedLate) {
		outcome.Subject = enforce.FallbackTarget(e.Newest(), &pod, &c)
	}
	return outcome, err
}

// create returns the decisions that count only if the runtime goes ahead.
func (o *owners) create(j *job, pod node.Pod, c node.Container) ([]policy.Decision, error) {
	if j.is(refusedLate) {
		return nil, ErrLate
	}
	sb := o.admit(pod)
	if sb == nil {
		return nil, nil
	}
	if o.mode.SeeCreate(sb.Pod, &c, o.pods.Ended) {
		o.followSettings()
	}
	s := o.mode.Settings()
	c.CreatedAt = cmp.Or(c.CreatedAt, o.now().UnixNano())
	if err := o.quiet.Check(&s.Config, sb.Pod, c.Name); err != nil {
		return nil, o.refuseCreate(j, sb, c, err)
	}
	c.Quiet = node.Quiet{} // its environment is still the user's
	s.Options.OptIn(&pod.Sandbox)
	if pod.Pinnable() {
		o.pods.Edit(sb.ID).OptedIn = pod.OptedIn
		sb.AppNames, sb.DeviceNodes, sb.AppsOnlyNodes = pod.AppNames, pod.DeviceNodes, pod.AppsOnlyNodes
		o.pods.BeforeCreate(sb)
		o.advance()
	}
	described := o.budgets.Describe(&s.Config, sb.Pod)
	c.Size, c.FollowsPod = o.budgets.SizeOf(s, described.SeenMilliCPU, sb.Pod, &c), false // at a create, the least shares mean no request
	if s.MayPin(sb.Pod, &c) && !j.insist() {
		o.addUnplaced(sb, c) // it was let through under other settings
		return nil, nil
	}
	if j.is(refusedLate) {
		return nil, ErrLate
	}
	o.logDecisions()
	if err := claimed.Check(o.pods, o.policy, sb.Pod, &c, c.MilliCPU); err != nil && !s.Options.PinNothing {
		return nil, o.refuseCreate(j, sb, c, err)
	}
	err := o.policy.Create(o.now(), described, c.Request)
	if err != nil && o.findRoom() {
		o.advance()
		o.logDecisions()
		if o.pods.Get(sb.ID) == nil {
			return nil, nil
		}
		err = o.policy.Create(o.now(), o.budgets.Describe(&s.Config, sb.Pod), c.Request)
	}
	if err != nil {
		return nil, o.refuseCreate(j, sb, c, err)
	}
	o.pods.Add(sb, c)
	o.refusals.Forget(sb.ID, c.Name)
	return o.policy.TakeDecisions(), nil
}

// refuseCreate returns the refusal only where the plugin enforces, and is in time.
func (o *owners) refuseCreate(j *job, sb *inventory.Sandbox, c node.Container, err error) error {
	s := o.mode.Settings()
	if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
		o.log.refused(refusal, s)
		o.refusals.AddCreate(o.now(), sb.Pod, c.Request, refusal, func() (*policy.State, policy.Sandbox) {
			return policy.New(o.machine.Topology(), o.machine.Usable(), s.Options), o.budgets.Describe(&s.Config, sb.Pod)
		})
	}
	if s.Enforcing() && j.insist() {
		return err
	}
	o.addUnplaced(sb, c)
	return nil
}

// ProposeResize sets aside the CPUs that a resize adds, or refuses it. The
// Outcome's Subject is the container as it will be. An engine that is late is as in Create.
func (e *Engine) ProposeResize(ctx context.Context, pod node.Pod, c node.Container, r node.Resize) (Outcome, error) {
	after := c
	if !r.FollowsPod {
		after.Size = r.Size
	}
	j := &job{order: enforce.Order{Pod: r.Sandbox, WantsTargets: true}, mustWait: e.Newest().Settings.MayPin(&pod, &after)}
	j.apply = func(o *owners) (err error) {
		if j.is(refusedLate) {
			return ErrLate
		}
		sb := o.pods.Get(r.Sandbox)
		j.order.Proposal, err = o.resizes.Propose(r, func() { o.findRoom() })
		if refusal, ok := errors.AsType[*policy.Refusal](err); ok {
			o.log.refused(refusal, o.mode.Settings())
			o.refusals.AddResize(o.now(), sb.Pod, refusal)
		} else if j.order.Proposal != nil {
			j.order.Container = r.Container
			o.refusals.Forget(r.Sandbox, c.Name)
		}
		if !o.mode.Settings().Enforcing() {
			return nil
		}
		return err
	}
	j.undo = func(o *owners) { o.resizes.Refuse(r.Container) }
	outcome, err := e.queue.submit(ctx, j)
	if j.is(passedLate) && e.View().Settings.Enforcing() {
		outcome.Subject = enforce.FallbackTarget(e.Newest(), &pod, &c)
	}
	return outcome, err
}

// Start is the first event at which a container's cgroup exists, and the last before its first instruction.
// It cannot be refused, so if the engine is late, the caller itself keeps the container off other containers' CPUs.
func (e *Engine) Start(ctx context.Context, pod node.Pod, c node.Container) error {
	patience, cancel := context.WithTimeout(ctx, ReplyTime*2/3)
	defer cancel()
	j := newJob(enforce.Order{Pod: pod.ID}, func(o *owners) {
		_, known := o.pods.EditContainer(pod.ID, c.ID)
		if known == nil && !o.pods.Superseded(&pod, c.Name) { // it was created while we were registering
			if sb := o.admit(pod); sb != nil {
				listed := c
				listed.Phase, listed.JustListed = node.Created, true
				o.addUnplaced(sb, listed)
				known = sb.Container(c.ID)
			}
		}
		if known != nil && known.Phase <= node.Starting { // it may have been noticed before its spec was applied
			known.SpecCPUs = c.SpecCPUs
			o.pods.Advance(pod.ID, c.ID, node.Starting)
		}
	})
	_, err := e.queue.submit(patience, j)
	if j.is(passedLate) {
		e.confine(ctx, &pod, &c)
	}
	return err
}

func (e *Engine) confine(ctx context.Context, pod *node.Pod, c *node.Container) {
	view := e.Newest()
	if !view.Settings.Enforcing() {
		return
	}
	// Should this write hang, no CPU is handed out until it has been read back.
	e.confining.Add(1)
	written := make(chan error, 1)
	go func() {
		defer e.confining.Add(-1)
		written <- enforce.Confine(e.Tree, view, pod, c)
		if ctx.Err() != nil {
			_ = e.tell(context.WithoutCancel(ctx), pod.ID, func(o *owners) {
				if _, known := o.pods.EditContainer(pod.ID, c.ID); known != nil {
					known.Applications++
				}
			})
		}
	}()
	var err error
	select {
	case err = <-written:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		e.Log.WithFields(logrus.Fields{"namespace": pod.Namespace, "pod": pod.Name, "container": c.Name}).WithError(err).Warn("container started before its cpuset could be checked")
	}
}
