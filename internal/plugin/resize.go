package plugin

import (
	"cmp"
	"context"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// resizeTime is how long a resize may take to be confirmed. A later plugin can fail it, and nobody says so.
const resizeTime = 5 * time.Second

// A resize has been answered, and may or may not take place.
type resize struct {
	sandbox  *sandbox
	size     policy.Size
	period   int64
	change   setting      // what the runtime will apply
	alsoTold []*container // in the same reply
	expires  time.Time
}

// UpdateContainer proposes a resize in place. The kubelet's new quota goes into the
// spec as it is, since the pod's status is copied from there.
func (p *Plugin) UpdateContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container, resources *api.LinuxResources) ([]*api.ContainerUpdate, error) {
	r := &reply{}
	err := p.handle(ctx, "UpdateContainer", r, func() error {
		sb, c := p.instance(pod, ctr)
		if c == nil || c.phase == stopped {
			return nil
		}
		p.withdrawResize(c.ID)
		p.followPodQuota(sb)
		pending := &resize{sandbox: sb, change: settingOf(resources.GetCpu()), expires: p.Now().Add(resizeTime)}
		pending.size, pending.period = c.resized(resources)
		proposal, err := p.state.ProposeResize(sb.ID, c.ID, pending.size)
		if err := p.refused(err); err != nil {
			return err
		}
		p.resizes[c.ID] = pending
		if p.active() && !p.options.Sandboxed(sb.Handler) {
			r.subject, r.finish = c, func() { p.answerUpdate(r, c, pending, proposal, resources, ctr.GetLinux().GetResources().GetMemory()) }
		}
		return nil
	})
	return r.updates, err
}

// answerUpdate sets the cpuset that goes with the new size. containerd applies the
// whole spec again, whose own may be long out of date.
func (p *Plugin) answerUpdate(r *reply, c *container, pending *resize, proposal policy.Proposal, asked *api.LinuxResources, old *api.LinuxMemory) {
	pending.alsoTold = r.told
	want, _ := p.targetFor(pending.sandbox, c, proposal)
	want.quota = 0
	if c.told.with(pending.change).meets(want) && c.kernel.with(pending.change).meets(want) {
		return
	}
	pending.change = pending.change.with(want)
	unchanged := *c
	update := p.tell(r, &unchanged, want)
	// A reply that names this container replaces the request, and the swap limit would be lost.
	if swap := asked.GetMemory().GetSwap().GetValue(); swap != 0 {
		update.SetLinuxMemorySwap(swap)
	} else if swap, limit := old.GetSwap().GetValue(), old.GetLimit().GetValue(); swap > 0 {
		update.SetLinuxMemorySwap(swap - limit + cmp.Or(asked.GetMemory().GetLimit().GetValue(), limit))
	} else if swap < 0 {
		update.SetLinuxMemorySwap(swap)
	}
}

// PostUpdateContainer is the only sign that a resize has taken place.
func (p *Plugin) PostUpdateContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) error {
	return p.handle(ctx, "PostUpdateContainer", nil, func() error {
		sb, c := p.instance(pod, ctr)
		if c == nil || c.phase == stopped {
			return nil
		}
		done := p.resizes[c.ID]
		delete(p.resizes, c.ID)
		if done == nil { // it took longer than resizeTime
			resources := ctr.GetLinux().GetResources()
			done = &resize{change: settingOf(resources.GetCpu())}
			done.size, done.period = c.resized(resources)
		}
		p.record(p.state.ConfirmResize(sb.ID, c.ID, done.size))
		if p.active() {
			p.forgetRefusal(sb.Namespace, sb.Name, c.Name)
		}
		if sb.MilliCPU > 0 { // for a state that is built afresh
			sb.MilliCPU = max(sb.MilliCPU+done.size.MilliCPU-c.MilliCPU, done.size.MilliCPU)
		}
		c.Size, c.period = done.size, done.period
		c.told, c.kernel = c.told.with(done.change), c.kernel.with(done.change)
		c.harmfulQuota = c.harmfulQuota && done.change.quota <= 0
		p.readKernel(c)
		p.followPodQuota(sb)
		return nil
	})
}

// followPodQuota is due after each attempt at a resize, at which the kubelet writes the pod's quota.
func (p *Plugin) followPodQuota(sb *sandbox) {
	p.readPodQuota(sb)
	p.dirty = true
}

func (p *Plugin) expireResizes() {
	for id, pending := range p.resizes {
		if p.Now().After(pending.expires) {
			p.withdrawResize(id)
		}
	}
}

func (p *Plugin) withdrawResize(id string) {
	pending := p.resizes[id]
	if pending == nil {
		return
	}
	delete(p.resizes, id)
	p.state.WithdrawResize(id)
	for _, c := range pending.alsoTold {
		c.kernel.cpus = p.topology.Online // the reply was dropped, so it may run anywhere
		p.readKernel(c)
	}
	p.followPodQuota(pending.sandbox)
}
