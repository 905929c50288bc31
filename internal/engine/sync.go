package engine

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Synchronize takes the runtime's word for what exists, and pins what started unseen.
// Each pod comes with its live containers. On a large node most cgroups are written after it has returned.
func (e *Engine) Synchronize(ctx context.Context, runtime string, pods []node.Pod) (Outcome, error) {
	outcome, err := e.submit(ctx, event{takesUpdates: true, apply: func() error {
		e.takeInventory(pods)
		e.runtime = node.Runtime{Version: runtime, Connected: true, Synchronizations: e.runtime.Synchronizations + 1}
		e.resync()
		containers := 0
		for _, sb := range e.record.live {
			containers += len(sb.Containers)
		}
		e.Log.WithFields(logrus.Fields{"runtime": runtime, "pods": len(e.record.live), "containers": containers}).Info("synchronized")
		return e.surveySome()
	}})
	return outcome, unlessBusy(err)
}

// Disconnected records that the runtime is away. All containers stay as they are.
func (e *Engine) Disconnected(ctx context.Context) {
	_ = e.tell(ctx, "", func() { e.runtime.Connected = false }) // only a panic fails it, which is logged
}

func (e *Engine) takeInventory(pods []node.Pod) {
	known := map[string]sandbox{}
	for id, sb := range e.record.live {
		known[id] = *sb
		e.record.remove(id)
	}
	add := func(pod node.Pod) {
		sb := e.record.add(pod)
		sb.witness, sb.sawCgroup = known[pod.ID].witness, known[pod.ID].sawCgroup
		e.record.unsurveyed[pod.ID] = true
	}
	withContainers := map[string]*node.Pod{} // by UID
	for i, pod := range pods {
		if len(pod.Containers) > 0 {
			add(pod)
			e.record.ended.remove(pod.ID)
			e.machine.learnKubepods(&pod)
			withContainers[pod.UID] = &pods[i]
		}
	}
	// The runtime lists stopped sandboxes too, and does not say which they are.
	for _, pod := range pods {
		switch successor := withContainers[pod.UID]; {
		case len(pod.Containers) > 0:
		case e.record.ended.has(pod.ID), successor != nil && samePod(successor, &pod):
			e.record.ended.add(pod.ID)
		case e.Tree.Confines() && e.Tree.Exists(pod.Path.Kubepods) && !e.Tree.Exists(pod.Cgroup):
			e.record.ended.add(pod.ID)
		default:
			add(pod)
			if e.machine.kubepods == "" {
				e.machine.learnKubepods(&pod)
			}
		}
	}
}

// resync reads afresh what the kernel says of Guaranteed pods, and brings the policy in line with it and the record.
func (e *Engine) resync() {
	for _, sb := range e.record.live {
		if sb.Guaranteed {
			e.enforcer.AdoptPartitions(sb.Pod)
		}
	}
	e.followKubepods()
	e.syncPolicy()
	e.store.stale = true
}

func (e *Engine) syncPolicy() {
	var sandboxes []policy.Sandbox
	var live []policy.Live
	for _, sb := range e.record.inOrder() {
		e.record.edit(sb.ID)
		for c := range sb.Live {
			live = append(live, e.inspect(sb, c))
		}
		sandboxes = append(sandboxes, e.describeIfLarge(sb))
	}
	e.logDecisions(e.state.Sync(e.Now(), sandboxes, live))
	for _, sb := range e.record.live {
		for c := range sb.Live {
			// An earlier release kept the quota of a resize out of the spec, and so out of the pod's status.
			at, _ := e.state.Placement(sb.ID, c.ID)
			c.FalseQuota = c.FalseQuota || at.Resized && c.Spec.Quota < 0 && c.MilliCPU == at.MilliCPU
		}
	}
}

// describeIfLarge spares a read for a pod that has nothing to pin now. Its next create describes it again.
func (e *Engine) describeIfLarge(sb *sandbox) policy.Sandbox {
	held, _ := e.state.PodCPUs(sb.ID)
	if !held.IsZero() || slices.ContainsFunc(sb.Containers, func(c node.Container) bool { return c.MilliCPU >= 1000 }) {
		return e.describe(sb)
	}
	return sb.Sandbox
}

// leastQuota is the kernel's, in microseconds. systemd stretches a period to reach it.
const leastQuota = 1000

// inspect returns where a container runs now, and corrects what its spec says of its size.
func (e *Engine) inspect(sb *sandbox, c *node.Container) policy.Live {
	live := policy.Live{Sandbox: sb.ID, Request: c.Request, Started: c.Phase != node.Created, CPUs: c.RunsOn, MayBeStale: c.SizeMayBeStale}
	if !sb.Guaranteed || c.MilliCPU < 1000 && !c.SizeMayBeStale {
		return live
	}
	cpus, err := e.Tree.CPUs(c.Cgroup)
	if err != nil {
		return live
	}
	live.CPUs = cpus
	quota, _, err := e.Tree.Quota(c.Cgroup)
	switch {
	case err != nil || quota < 0 || c.Spec.Quota == 0:
	case c.Spec.Quota < 0 && quota <= max(c.Period/100, leastQuota):
		c.FalseQuota = true // crun has made 1% of a CPU of -1, and would again: see Tree.MisreadsNoQuota
	case c.SizeMayBeStale:
		// The quota that came with a resize outlasts the runtime's memory of it.
		if quota != c.Spec.Quota {
			c.MilliCPU = int(quota * 1000 / c.Period)
			c.LimitMilliCPU = c.MilliCPU
		}
		live.Request, live.MayBeStale = c.Request, quota*1000/c.Period != int64(c.MilliCPU)
	}
	return live
}

// rebuild replaces the state with one made from a snapshot and the record.
func (e *Engine) rebuild(snap policy.Snapshot) {
	e.restoreState(snap)
	if e.runtime.Synchronizations > 0 {
		e.resync()
	}
}

func (e *Engine) restoreState(snap policy.Snapshot) {
	m := &e.machine
	state, decisions, err := policy.Restore(m.topology, m.usable, e.settings.Options, snap)
	if err != nil { // as for the zero Snapshot
		state = policy.New(m.topology, m.usable, e.settings.Options)
	}
	e.state, e.store.stale = state, true
	e.record.editAll()
	e.logDecisions(decisions)
}
