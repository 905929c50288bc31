package engine

import (
	"context"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
)

// Create places a container, or refuses it. If the engine is too busy, one that
// would be pinned is refused for the kubelet to try again, and any other may start.
func (e *Engine) Create(ctx context.Context, pod node.Pod, c node.Container) (Outcome, error) {
	mustWait := e.mayBePinned(pod.Guaranteed, c.MilliCPU)
	outcome, err := e.submit(ctx, event{
		pod: pod.ID, takesUpdates: true, dropIfLate: mustWait,
		apply: func() error { return e.create(pod, c) },
		undo:  func() { e.markStopped(pod.ID, c.ID) },
		subject: func(view *node.View) *enforce.Target {
			return e.enforcer.TargetOf(view, view.Pod(pod.ID), view.Pod(pod.ID).Container(c.ID))
		},
	})
	if !mustWait {
		err = unlessBusy(err)
	}
	return outcome, err
}

func (e *Engine) mayBePinned(guaranteed bool, milliCPU int) bool {
	return e.View().Settings.Enforcing() && guaranteed && milliCPU > 0 && milliCPU%1000 == 0
}

func (e *Engine) create(pod node.Pod, c node.Container) error {
	sb := e.admit(pod)
	if sb == nil {
		return nil
	}
	e.watchForRival(sb.Pod, &c)
	if err := e.checkQuietRequest(sb.Pod, c.Name); err != nil {
		return e.refuseCreate(sb, c, err)
	}
	c.Quiet = node.Quiet{} // its environment is still the user's
	if sb.Guaranteed {
		e.record.edit(sb.ID)
		sb.AppNames, sb.DeviceNodes = pod.AppNames, pod.DeviceNodes
		e.endPredecessors(sb.Pod)
		e.noticeEndedContainers(sb)
		e.advance()
	}
	decisions, err := e.state.Create(e.Now(), e.describe(sb), c.Request)
	if err != nil && e.findUnreportedRoom() {
		e.advance()
		if e.record.live[sb.ID] == nil {
			return nil
		}
		decisions, err = e.state.Create(e.Now(), e.describe(sb), c.Request)
	}
	if err != nil {
		return e.refuseCreate(sb, c, err)
	}
	e.record.addContainer(sb, c)
	e.logDecisions(decisions)
	e.forgetRefusal(sb.ID, c.Name)
	return nil
}

// refuseCreate returns the refusal only where the plugin enforces.
func (e *Engine) refuseCreate(sb *sandbox, c node.Container, refusal error) error {
	e.noteRefusedCreate(sb, &c, refusal)
	if e.settings.Enforcing() {
		return refusal
	}
	e.record.addContainer(sb, c) // it will run all the same
	e.syncPolicy()
	return nil
}

// findUnreportedRoom does not wait for the next Tick, and reports whether it has found any.
func (e *Engine) findUnreportedRoom() bool {
	ended := e.noticeEndedPods(holdsCPUs)
	return e.followBudgets() || ended
}

// Start is the first event at which a container's cgroup exists, and the last before its first instruction.
func (e *Engine) Start(ctx context.Context, pod node.Pod, c node.Container) error {
	return e.tell(ctx, pod.ID, func() {
		sb, known := e.record.editContainer(pod.ID, c.ID)
		if known == nil {
			sb, known = e.admitStarting(pod, c)
		}
		if known != nil && known.Phase == node.Created {
			known.SpecCPUs = c.SpecCPUs
			e.begin(sb, known)
		}
	})
}

// Started has the container's cgroup read once more, since an update can be lost until now.
func (e *Engine) Started(ctx context.Context, sandboxID, id string) error {
	return e.tell(ctx, sandboxID, func() {
		sb, c := e.record.editContainer(sandboxID, id)
		if c == nil || c.Phase >= node.Running {
			return
		}
		if c.Phase == node.Created { // CRI-O may have started it while we were registering
			e.begin(sb, c)
		}
		c.Phase = node.Running
		c.Applications++
	})
}

// admitStarting adds a container that was created while we were registering, unless
// a later instance or sandbox shows the event to be stale.
func (e *Engine) admitStarting(pod node.Pod, c node.Container) (*sandbox, *node.Container) {
	for _, sb := range e.record.live {
		for other := range sb.Live {
			if samePod(sb.Pod, &pod) || sb.ID == pod.ID && other.Name == c.Name && other.Phase != node.Created {
				return nil, nil
			}
		}
	}
	sb := e.admit(pod)
	if sb == nil {
		return nil, nil
	}
	c.Phase = node.Created
	e.record.addContainer(sb, c)
	e.syncPolicy()
	return sb, sb.Container(c.ID)
}

func (e *Engine) begin(sb *sandbox, c *node.Container) {
	c.Phase = node.Starting
	c.Applications++
	e.state.Start(sb.ID, c.ID)
	e.survey(sb)
}

// Stop leaves a container's CPUs with its pod.
func (e *Engine) Stop(ctx context.Context, sandboxID, id string, exitCode int32) (Outcome, error) {
	outcome, err := e.submit(ctx, event{pod: sandboxID, takesUpdates: true, apply: infallible(func() {
		e.markStopped(sandboxID, id)
		e.logDecisions(e.state.Stop(e.Now(), sandboxID, id, exitCode != 0))
	})})
	return outcome, unlessBusy(err)
}

// Remove frees what a finished init container has left.
func (e *Engine) Remove(ctx context.Context, sandboxID, id string) error {
	return e.tell(ctx, sandboxID, func() {
		e.markStopped(sandboxID, id)
		e.logDecisions(e.state.Remove(sandboxID, id))
	})
}

func (e *Engine) markStopped(sandboxID, id string) {
	if _, c := e.record.editContainer(sandboxID, id); c != nil {
		c.Phase = node.Stopped
	}
}
