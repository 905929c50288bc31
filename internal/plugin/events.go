package plugin

import (
	"cmp"
	"context"

	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// CPUsVariable tells a pinned container's processes the CPUs that it was created with.
const CPUsVariable = "NRI_CPUPIN_CPUS"

// Configure subscribes to the events that have a handler. Every runtime knows
// them all: UpdatePodSandbox, which older ones refuse, is not among them.
func (p *Plugin) Configure(_ context.Context, _, runtime, version string) (api.EventMask, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runtimeName, p.runtimeVersion = runtime, version
	return 0, nil
}

// RunPodSandbox confines the pause container.
func (p *Plugin) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return p.handle(ctx, "RunPodSandbox", nil, func() error {
		p.confinePod(p.survey(p.sandboxOf(pod)))
		return nil
	})
}

// sandboxOf returns a sandbox, and admits it if it is new.
func (p *Plugin) sandboxOf(pod *api.PodSandbox) *sandbox {
	if sb := p.sandboxes[pod.GetId()]; sb != nil {
		return sb
	}
	sb := newSandbox(pod)
	p.supersede(sb)
	p.sandboxes[sb.ID] = sb
	if p.learnKubepods(sb) {
		p.followMachine(false)
	}
	if sb.fence != "" && !p.fenced(sb) && p.Tree.Nests() {
		p.dirty = true
	}
	return sb
}

// supersede ends the pod's other sandboxes, which the runtime may list as if they ran.
func (p *Plugin) supersede(sb *sandbox) {
	for _, old := range p.sandboxes {
		if old.samePod(sb) {
			p.endSandbox(old.ID, "its pod has a new sandbox")
		}
	}
}

// StopPodSandbox frees all that the pod holds.
func (p *Plugin) StopPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return p.handle(ctx, "StopPodSandbox", nil, func() error {
		p.endSandbox(pod.GetId(), "its sandbox has stopped")
		return nil
	})
}

// RemovePodSandbox does what StopPodSandbox does, in case that never came.
func (p *Plugin) RemovePodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return p.handle(ctx, "RemovePodSandbox", nil, func() error {
		p.endSandbox(pod.GetId(), "its sandbox was removed")
		return nil
	})
}

func (p *Plugin) endSandbox(id, why string) {
	if sb := p.sandboxes[id]; sb != nil && sb.Guaranteed {
		delete(p.fences, sb.Cgroup)
	}
	delete(p.sandboxes, id)
	p.record(p.state.EndPod(id, why))
}

// CreateContainer places a container, or refuses it.
func (p *Plugin) CreateContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	var adjust *api.ContainerAdjustment
	r := &reply{}
	err := p.handle(ctx, "CreateContainer", r, func() error {
		sb := p.sandboxOf(pod)
		c := p.newContainer(sb, ctr)
		if sb.Guaranteed {
			p.supersede(sb)
			p.noticeEndedContainers(sb)
			p.advance()
		}
		decisions, err := p.state.Create(p.Now(), p.describe(sb), c.Request)
		if err != nil && p.noticeEndedPods(true) {
			p.advance()
			decisions, err = p.state.Create(p.Now(), p.describe(sb), c.Request)
		}
		if err != nil {
			if err = p.refused(err); err == nil {
				sb.add(c) // it will run all the same
				p.syncPolicy()
			}
			return err
		}
		p.record(decisions)
		p.forgetRefusal(sb.Namespace, sb.Name, c.Name)
		sb.add(c)
		r.subject, r.finish = c, func() { adjust = p.adjustment(sb, c) }
		return nil
	})
	return adjust, r.updates, err
}

func (p *Plugin) adjustment(sb *sandbox, c *container) *api.ContainerAdjustment {
	if !p.active() || p.options.Sandboxed(sb.Handler) {
		return nil
	}
	want, pinned := p.target(sb, c)
	adjust := &api.ContainerAdjustment{}
	if !pinned && p.partitioning && p.fenced(sb) {
		want.cpus = cpuset.Set{} // a reload would bring it back, and void a partition that has grown into it
	}
	if !want.cpus.IsZero() {
		adjust.SetLinuxCPUSetCPUs(p.text(want.cpus))
	}
	if !want.mems.IsZero() {
		adjust.SetLinuxCPUSetMems(want.mems.String())
	}
	if want.quota < 0 && p.Tree.MisreadsNoQuota(c.Cgroup) {
		adjust.SetLinuxCPUQuota(0) // in a new spec this means none
	} else if want.quota != 0 {
		adjust.SetLinuxCPUQuota(want.quota)
	}
	if pinned {
		adjust.AddEnv(CPUsVariable, want.cpus.String())
	}
	c.told, c.kernel = c.told.with(want), c.kernel.with(want)
	return adjust
}

// StartContainer is the first event at which the container's cgroup exists, and
// the last before its first instruction.
func (p *Plugin) StartContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) error {
	return p.handle(ctx, "StartContainer", nil, func() error {
		if sb, c := p.starting(pod, ctr); c != nil && c.phase == created {
			p.begin(sb, c)
		}
		return nil
	})
}

// PostStartContainer checks once more, since an update can be lost until now.
func (p *Plugin) PostStartContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) error {
	return p.handle(ctx, "PostStartContainer", nil, func() error {
		if sb, c := p.instance(pod, ctr); c != nil && c.phase < running {
			if c.phase == created || c.raced { // CRI-O may have started it while we were registering
				p.begin(sb, c)
			}
			c.phase = running
		}
		return nil
	})
}

// starting returns a container that is about to start. An unknown one was created
// while we were registering, unless a later instance or sandbox shows the event to be stale.
func (p *Plugin) starting(pod *api.PodSandbox, ctr *api.Container) (*sandbox, *container) {
	if sb, c := p.instance(pod, ctr); c != nil {
		return sb, c
	}
	told := newSandbox(pod)
	for sb, c := range p.live {
		if sb.ID == told.ID && c.Name == ctr.GetName() && c.phase != created || sb.ID != told.ID && sb.samePod(told) {
			return nil, nil
		}
	}
	sb := p.sandboxOf(pod)
	c := p.newContainer(sb, ctr)
	sb.add(c)
	p.syncPolicy()
	return sb, c
}

// begin checks the cgroup of a container that starts.
func (p *Plugin) begin(sb *sandbox, c *container) {
	c.phase = starting
	p.state.Start(sb.ID, c.ID)
	p.confinePod(p.survey(sb))
	if !p.readKernel(c) && c.raced {
		c.kernel = setting{} // unknown, so the next reply tells it again
	}
	c.raced = false
	want, pinned := p.target(sb, c)
	p.dirty = p.dirty || !c.kernel.meets(want) || pinned && p.partitioning
}

// StopContainer leaves the CPUs with the pod.
func (p *Plugin) StopContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) ([]*api.ContainerUpdate, error) {
	r := &reply{}
	err := p.handle(ctx, "StopContainer", r, func() error {
		if _, c := p.instance(pod, ctr); c != nil {
			c.phase = stopped
		}
		p.record(p.state.Stop(p.Now(), cmp.Or(pod.GetId(), ctr.GetPodSandboxId()), ctr.GetId(), ctr.GetExitCode() != 0))
		return nil
	})
	return r.updates, err
}

// RemoveContainer frees what a finished init container has left.
func (p *Plugin) RemoveContainer(ctx context.Context, pod *api.PodSandbox, ctr *api.Container) error {
	return p.handle(ctx, "RemoveContainer", nil, func() error {
		if _, c := p.instance(pod, ctr); c != nil {
			c.phase = stopped
		}
		p.record(p.state.Remove(cmp.Or(pod.GetId(), ctr.GetPodSandboxId()), ctr.GetId()))
		return nil
	})
}
