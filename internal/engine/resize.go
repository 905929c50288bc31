package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// ResizeTime is how long a resize may take to be confirmed. A later plugin can fail it, and nobody says so.
const ResizeTime = 5 * time.Second

// podResizeTime is how long the kubelet may take over the rest of a pod, once a container has been resized.
const podResizeTime = 30 * time.Second

// Resize is a container's new size.
type Resize struct {
	Sandbox, Container string
	Size               policy.Size
	Period             int64
	CPUs               cpuset.Set // in its spec, once the resize has taken place
}

type pendingResize struct {
	sandbox string
	expires time.Time
}

// ProposeResize sets aside the CPUs that a resize adds, or refuses it. The
// Outcome's Subject is the container as it will be. A busy engine is as in Create.
func (e *Engine) ProposeResize(ctx context.Context, r Resize) (Outcome, error) {
	pod := e.View().Pod(r.Sandbox)
	mustWait := e.mayBePinned(pod != nil && pod.Guaranteed, r.Size.MilliCPU)
	var proposal *policy.Proposal
	outcome, err := e.submit(ctx, event{
		pod: r.Sandbox, takesUpdates: true, dropIfLate: mustWait,
		apply: func() (err error) {
			proposal, err = e.proposeResize(r)
			return err
		},
		subject: func(view *node.View) *enforce.Target { return e.targetAfter(view, r, proposal) },
	})
	if !mustWait {
		err = unlessBusy(err)
	}
	return outcome, err
}

func (e *Engine) proposeResize(r Resize) (*policy.Proposal, error) {
	// Even a refusal edits the pod, which has its quota read again: the kubelet has just written it.
	sb, c := e.record.editContainer(r.Sandbox, r.Container)
	if c == nil || c.Phase == node.Stopped {
		return nil, nil
	}
	if r.Size.MilliCPU > c.MilliCPU {
		e.followBudgets()
		e.followBudget(sb)
	}
	// The quota that shows the new request exactly is lifted again before the resize is confirmed.
	if sb.Guaranteed {
		sb.proposedBudget = cmp.Or(e.budgetByQuota(sb), sb.proposedBudget)
	}
	if _, unconfirmed := e.resizes[c.ID]; unconfirmed {
		e.enforcer.Retell()
	}
	proposal, err := e.state.ProposeResize(r.Sandbox, r.Container, r.Size)
	if err != nil {
		e.noteRefusedResize(sb, err)
		if e.settings.Enforcing() {
			return nil, err
		}
		return nil, nil
	}
	e.forgetRefusal(sb.ID, c.Name)
	e.resizes[c.ID] = pendingResize{r.Sandbox, e.Now().Add(ResizeTime)}
	if c.ResizingSince.IsZero() {
		c.ResizingSince = e.Now()
	}
	return &proposal, nil
}

// targetAfter returns the Target that a container will have once a proposal is confirmed.
func (e *Engine) targetAfter(view *node.View, r Resize, proposal *policy.Proposal) *enforce.Target {
	now := view.Pod(r.Sandbox).Container(r.Container)
	if proposal == nil || now == nil {
		return nil
	}
	after, pod, c := *view, *view.Pod(r.Sandbox), *now
	after.Shared, pod.Holding.CPUs, c.Placement = proposal.Shared, proposal.PodCPUs, proposal.Placement
	return e.enforcer.TargetOf(&after, &pod, &c)
}

// ConfirmResize records that the runtime has applied a resize.
func (e *Engine) ConfirmResize(ctx context.Context, r Resize) error {
	return e.tell(ctx, r.Sandbox, func() {
		delete(e.resizes, r.Container)
		sb, c := e.record.editContainer(r.Sandbox, r.Container)
		if c == nil || c.Phase == node.Stopped {
			return
		}
		c.Inherits = c.Inherits && c.MilliCPU == r.Size.MilliCPU
		c.Size, c.Period, c.ResizingSince = r.Size, r.Period, time.Time{}
		c.Applications++
		if !r.CPUs.IsZero() {
			c.SpecCPUs, c.RunsOn = r.CPUs, r.CPUs
		}
		e.logDecisions(e.state.ConfirmResize(sb.ID, c.ID, r.Size))
		sb.resizingUntil = e.Now().Add(podResizeTime)
		e.followBudget(sb)
	})
}

func (e *Engine) expireResizes() {
	for id, pending := range e.resizes {
		if e.Now().Before(pending.expires) {
			continue
		}
		delete(e.resizes, id)
		e.state.WithdrawResize(id)
		e.enforcer.Retell()
		if _, c := e.record.editContainer(pending.sandbox, id); c != nil {
			c.ResizingSince = time.Time{}
		}
	}
}
