package plugin

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Synchronize takes the runtime's word for what exists, and pins what started unseen.
func (p *Plugin) Synchronize(ctx context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	r := &reply{}
	err := p.handle(ctx, "Synchronize", r, func() error {
		p.takeInventory(pods, containers)
		p.synchronizations++
		p.resync()
		r.finish = func() {
			p.connected = true
			p.problem("runtime", "")
			p.Log.WithFields(logrus.Fields{"runtime": p.runtime(), "pods": len(p.sandboxes), "containers": len(containers)}).Info("synchronized")
			p.Changed()
		}
		return nil
	})
	return r.updates, err
}

func (p *Plugin) runtime() string { return strings.TrimSpace(p.runtimeName + " " + p.runtimeVersion) }

func (p *Plugin) takeInventory(pods []*api.PodSandbox, containers []*api.Container) {
	known := p.sandboxes
	p.sandboxes = map[string]*sandbox{}
	for _, pod := range pods {
		sb := newSandbox(pod)
		if old := known[sb.ID]; old != nil {
			sb.witness, sb.sawCgroup = old.witness, old.sawCgroup
		}
		p.sandboxes[sb.ID] = sb
	}
	// Of two instances of a name, the one that runs counts, or else the later.
	containers = slices.Clone(containers)
	slices.SortStableFunc(containers, func(a, b *api.Container) int {
		return cmp.Or(cmp.Compare(phaseOf(a), phaseOf(b)), cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()))
	})
	for _, ctr := range containers {
		if sb := p.sandboxes[ctr.GetPodSandboxId()]; sb != nil && phaseOf(ctr) != stopped {
			c := p.newContainer(sb, ctr)
			c.phase = phaseOf(ctr)
			sb.add(c)
		}
	}
	// The runtime lists stopped sandboxes too, and does not say which they are.
	busy := map[string]*sandbox{}
	for _, sb := range p.sandboxes {
		if len(sb.containers) > 0 {
			busy[sb.UID] = sb
			p.learnKubepods(sb)
		}
	}
	for _, sb := range sortedValues(p.sandboxes) {
		p.survey(sb)
		if len(sb.containers) > 0 {
			continue
		}
		replaced := busy[sb.UID] != nil && sb.samePod(busy[sb.UID])
		if replaced || !sb.sawCgroup && p.Tree.Confines() && p.Tree.Exists(sb.pod.Kubepods) {
			delete(p.sandboxes, sb.ID)
		} else if p.kubepods == "" {
			p.learnKubepods(sb)
		}
	}
}

func phaseOf(ctr *api.Container) phase {
	switch ctr.GetState() {
	case api.ContainerState_CONTAINER_CREATED:
		return created
	case api.ContainerState_CONTAINER_STOPPED:
		return stopped
	}
	return running
}

// leastQuota is the kernel's, in microseconds. systemd stretches a period to reach it.
const leastQuota = 1000

// resync reads the kernel afresh, and brings the policy in line with it and the inventory.
func (p *Plugin) resync() {
	clear(p.fences)
	for id := range p.resizes {
		p.withdrawResize(id)
	}
	for _, sb := range p.sandboxes {
		for group := range sb.helpers {
			sb.helpers[group], _ = p.Tree.CPUs(group)
		}
		p.readPodQuota(sb)
	}
	for sb, c := range p.live {
		if !p.readKernel(c) {
			continue
		}
		if found := p.Tree.Partition(c.Cgroup); found.Ours {
			p.adoptPartition(c.Cgroup, found)
		}
		// CRI-O forgets a resize when it restarts, but the quota that came with it tells.
		// 1% of a CPU in place of no quota tells nothing: see Tree.MisreadsNoQuota.
		misread := c.told.quota < 0 && c.kernel.quota <= max(c.period/100, leastQuota)
		c.harmfulQuota = c.harmfulQuota || misread && c.kernel.quota > 0 // every reload would bring it back
		if p.forgetful() && sb.Guaranteed && c.kernel.quota > 0 && c.kernel.quota != c.told.quota && !misread {
			c.MilliCPU = int(c.kernel.quota * 1000 / c.period)
			c.LimitMilliCPU = c.MilliCPU
		}
	}
	p.followMachine(false)
	p.syncPolicy()
	for sb, c := range p.live {
		// An earlier release kept the quota of a resize out of the spec, and so out of the pod's status.
		if at := p.placement(sb, c); c.told.quota < 0 && c.MilliCPU == at.MilliCPU && p.resizedInstance(sb, c) {
			c.harmfulQuota = true
		}
	}
	p.sweepDue, p.reattachDue, p.unsaved = true, true, true
}

func (p *Plugin) resizedInstance(sb *sandbox, c *container) bool {
	at, _ := p.state.Placement(sb.ID, c.ID)
	return at.Resized
}

func (p *Plugin) readPodQuota(sb *sandbox) {
	if quota, _, err := p.Tree.Quota(sb.Cgroup); sb.Guaranteed && err == nil {
		sb.quotaLifted = quota < 0
	}
}

func (p *Plugin) forgetful() bool { return strings.EqualFold(p.runtimeName, "cri-o") }

// readKernel replaces belief with what the container's cgroup says, if it can be read.
func (p *Plugin) readKernel(c *container) bool {
	cpus, err := p.Tree.CPUs(c.Cgroup)
	if err != nil {
		return false
	}
	c.sawCgroup, c.sawTasks, c.kernel.cpus = true, c.sawTasks || p.Tree.Occupied(c.Cgroup), cpus
	if mems, err := p.Tree.Mems(c.Cgroup); err == nil {
		c.kernel.mems = mems
	}
	// With no quota in the spec the kubelet sets none, and there is none to lift or give back.
	if quota, _, err := p.Tree.Quota(c.Cgroup); err == nil && c.told.quota != 0 {
		c.kernel.quota = quota
	}
	return true
}

func (p *Plugin) syncPolicy() {
	var sandboxes []policy.Sandbox
	var live []policy.Live
	for _, sb := range sortedValues(p.sandboxes) {
		sandboxes = append(sandboxes, p.describe(sb))
		for _, c := range sb.containers {
			if c.phase != stopped {
				live = append(live, policy.Live{
					Sandbox: sb.ID, Request: c.Request, Started: c.phase != created, CPUs: c.kernel.cpus,
					MayBeStale: p.forgetful() && (!c.sawCgroup || c.kernel.quota*1000/c.period != int64(c.MilliCPU)),
				})
			}
		}
	}
	p.record(p.state.Sync(p.Now(), sandboxes, live))
	p.dirty = true
}

// rebuild replaces the state with one made from a snapshot and the inventory.
func (p *Plugin) rebuild(snap policy.Snapshot) {
	state, decisions, err := policy.Restore(p.topology, p.usable, p.options, snap)
	if err != nil { // as for the zero Snapshot
		state = policy.New(p.topology, p.usable, p.options)
	}
	p.state = state
	if p.record(decisions); p.synchronizations > 0 {
		p.resync()
	}
}
