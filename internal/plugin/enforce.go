package plugin

import (
	"github.com/containerd/nri/pkg/api"

	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// enforcement is what has been done to the node.
//
// A runtime applies each update by running runc, so a change of the shared pool
// is written to the cgroups, and the runtime is told only where that fails.
type enforcement struct {
	pool cpuset.Set // the shared pool
	// fences are the cgroups of QoS classes and of Guaranteed pods that confine all
	// below them, with what each names.
	fences     map[string]cpuset.Set
	resizes    map[string]*resize    // by container ID
	partitions map[string]*partition // by cgroup
	checker    *cgroups.Checker
	contests   map[string]*contest // by cgroup

	enforced bool // the node has been changed
	dirty    bool // some cgroup may differ from its target
	untold   bool // the runtime must be told something
	// Work that is due at the next write.
	sweepDue, reattachDue bool

	lastSet  cpuset.Set // text's cache
	lastText string
}

// text is cpus.String(), which is the same for most containers.
func (p *Plugin) text(cpus cpuset.Set) string {
	if !cpus.Equal(p.lastSet) {
		p.lastSet, p.lastText = cpus, cpus.String()
	}
	return p.lastText
}

// placement is the policy's, unless all pinning is being undone.
func (p *Plugin) placement(sb *sandbox, c *container) policy.Placement {
	if !sb.Guaranteed {
		return policy.Placement{}
	}
	at, _ := p.state.Placement(sb.ID, c.ID)
	if c.ourMems = c.ourMems || !at.Mems.IsZero(); p.Reset {
		return policy.Placement{Size: at.Size}
	}
	return at
}

// poolFor returns the CPUs that the shared cgroups of a pod should name. Behind a
// fence they need only stay off their own pod's, so other pods cause them no write.
func (p *Plugin) poolFor(sb *sandbox, own, pool cpuset.Set) cpuset.Set {
	if p.fenced(sb) {
		return p.usable.Minus(own)
	}
	return pool
}

func (p *Plugin) fenced(sb *sandbox) bool {
	_, fenced := p.fences[sb.fence]
	return fenced
}

func (p *Plugin) heldBy(sb *sandbox) cpuset.Set {
	if !sb.Guaranteed || p.Reset {
		return cpuset.Set{}
	}
	held, _ := p.state.PodCPUs(sb.ID)
	return held
}

// target returns what a container's cgroup should say.
func (p *Plugin) target(sb *sandbox, c *container) (want setting, pinned bool) {
	return p.targetFor(sb, c, policy.Proposal{Placement: p.placement(sb, c), PodCPUs: p.heldBy(sb), Shared: p.pool})
}

func (p *Plugin) targetFor(sb *sandbox, c *container, at policy.Proposal) (want setting, pinned bool) {
	want.mems = at.Mems
	if at.Mems.IsZero() && c.ourMems {
		want.mems = p.memoryNodes
	}
	if !at.CPUs.IsZero() {
		want.cpus = at.CPUs
		if c.told.quota != 0 {
			want.quota = cgroups.NoQuota
		}
		return want, true
	}
	if min(c.told.quota, c.kernel.quota) < 0 {
		want.quota = c.quotaFor(at.Size)
	}
	inPod := len(c.Cgroup) > len(sb.Cgroup) && c.Cgroup[:len(sb.Cgroup)] == sb.Cgroup && (c.phase == created || c.sawCgroup)
	namesNothing := c.told.cpus.IsZero() && c.kernel.cpus.IsZero()
	switch {
	case !inPod || !p.fenced(sb):
		want.cpus = at.Shared
	case !c.outOfReach && (!namesNothing || !at.PodCPUs.IsZero()):
		want.cpus = p.poolFor(sb, at.PodCPUs, at.Shared)
	}
	return want, false
}

// enforce brings cgroups and runtime in line with the state. For an event that moves nothing it does nothing.
func (p *Plugin) enforce(r *reply) {
	if !p.active() {
		return
	}
	if p.dirty {
		p.enforced = true
		p.dissolvePartitions()
		p.writeCgroups()
		p.makePartitions()
		if p.reattachDue {
			p.reattach()
		}
		p.dirty, p.reattachDue, p.untold = false, false, true
	}
	if p.untold && r != nil {
		p.untold = false
		for sb, c := range p.live {
			if c != r.subject && !p.options.Sandboxed(sb.Handler) && p.resizes[c.ID] == nil {
				if want := p.forSpec(sb, c); p.mustTell(c, want) {
					p.tell(r, c, want)
				}
			}
		}
	}
}

// writes reports whether the plugin can change a container without the runtime.
func (p *Plugin) writes(c *container) bool {
	return p.Tree.Confines() && (c.sawCgroup || c.phase == created)
}

// forSpec returns what a running container's spec may be given. The kubelet copies a
// quota from there into the pod's status, and without one keeps the last that it saw.
func (p *Plugin) forSpec(sb *sandbox, c *container) setting {
	want, _ := p.target(sb, c)
	at := p.placement(sb, c)
	switch {
	case c.harmfulQuota:
		want.quota = c.quotaFor(at.Size)
	case want.quota < 0 && (p.writes(c) || at.Resized || p.Tree.MisreadsNoQuota(c.Cgroup)):
		want.quota = 0
	}
	return want
}

// mustTell is true as seldom as it can be: an update applies device rules again.
func (p *Plugin) mustTell(c *container, want setting) bool {
	switch {
	case c.harmfulQuota && want.quota > 0:
		return true
	case !p.writes(c):
		return !c.kernel.meets(want) || !c.told.meets(want)
	case p.Reset: // nothing will repair what a reload takes from the spec
		stale := !c.told.cpus.IsZero() && !c.told.meets(setting{cpus: want.cpus}) || c.told.quota < 0 && want.quota > 0
		if stale || p.Tree.SystemdRestoresCPUs(c.Cgroup) {
			return true
		}
	}
	return !c.told.meets(setting{mems: want.mems}) || c.phase != created && !c.kernel.meets(want)
}

func (p *Plugin) tell(r *reply, c *container, want setting) *api.ContainerUpdate {
	// Without IgnoreFailure, CRI-O would fail this request over a container that has just exited.
	update := &api.ContainerUpdate{ContainerId: c.ID, IgnoreFailure: true}
	update.SetLinuxCPUSetCPUs(p.text(want.cpus))
	if !want.mems.IsZero() {
		update.SetLinuxCPUSetMems(want.mems.String())
	}
	if want.quota != 0 {
		update.SetLinuxCPUQuota(want.quota)
	}
	c.told, c.kernel, c.raced = c.told.with(want), c.kernel.with(want), c.phase != running
	c.harmfulQuota = c.harmfulQuota && want.quota <= 0
	r.updates, r.told = append(r.updates, update), append(r.told, c)
	p.counters.RuntimeUpdates++
	return update
}

func (p *Plugin) writeCgroups() {
	p.pool = p.state.Shared()
	if p.Reset {
		p.pool = p.usable
	}
	if !p.Tree.HasCPUSets() {
		return
	}
	if p.kubepods != "" {
		p.setFence(cgroups.Class(p.kubepods, cgroups.Burstable), p.pool)
		p.setFence(cgroups.Class(p.kubepods, cgroups.BestEffort), p.pool)
	}
	for _, sb := range p.sandboxes {
		p.confinePod(sb)
	}
	// Others leave a CPU before its new owner arrives.
	for _, pinnedOnes := range []bool{false, true} {
		for sb, c := range p.live {
			if want, pinned := p.target(sb, c); pinned == pinnedOnes && c.phase != created && !p.options.Sandboxed(sb.Handler) && (!pinned || p.resizes[c.ID] == nil) {
				p.write(c, want)
			}
		}
	}
	for _, sb := range p.sandboxes {
		p.setPodQuota(sb)
	}
}

// write changes a container's cgroup. What fails is left for the runtime to do, and
// so is cpuset.mems: that write moves pages, which can take longer than a reply may.
func (p *Plugin) write(c *container, want setting) {
	if !c.kernel.meets(setting{cpus: want.cpus}) {
		err := p.Tree.SetCPUs(c.Cgroup, want.cpus)
		if c.outOfReach = cgroups.Forbidden(err); !c.outOfReach && p.wrote(err) {
			c.kernel.cpus = want.cpus
		}
	}
	if !c.kernel.meets(setting{quota: want.quota}) && p.wrote(p.Tree.SetQuota(c.Cgroup, want.quota)) {
		c.kernel.quota = want.quota
	}
}

func (p *Plugin) wrote(err error) bool {
	if err != nil && !cgroups.Gone(err) && p.problems["write"] == "" {
		p.failure("write", "a cgroup could not be written", err)
	}
	return err == nil
}

// setFence confines all that is below a cgroup in one write, where cpusets nest.
func (p *Plugin) setFence(group string, cpus cpuset.Set) {
	if !p.Tree.Nests() || p.fences[group].Equal(cpus) {
		return
	}
	delete(p.fences, group)
	if p.wrote(p.Tree.SetCPUs(group, cpus)) {
		p.fences[group] = cpus
	}
}

// confinePod writes a pod's own cgroup, and those that NRI cannot update.
func (p *Plugin) confinePod(sb *sandbox) {
	if !p.active() || p.pool.IsZero() {
		return
	}
	own := p.heldBy(sb)
	if sb.Guaranteed {
		p.setFence(sb.Cgroup, p.pool.Union(own))
	}
	for group, names := range sb.helpers {
		want := p.poolFor(sb, own, p.pool)
		if names.Equal(want) || p.fenced(sb) && names.IsZero() && own.IsZero() {
			continue
		}
		if err := p.Tree.SetCPUs(group, want); p.wrote(err) {
			sb.helpers[group] = want
		} else if cgroups.Gone(err) {
			delete(sb.helpers, group)
		}
	}
}

// setPodQuota lifts the quota of a pod that holds CPUs: it would throttle the
// pinned containers for what their shared siblings use.
func (p *Plugin) setPodQuota(sb *sandbox) {
	if !p.podQuotaDue(sb) {
		return
	}
	_, budget := p.state.PodCPUs(sb.ID)
	lift := !p.heldBy(sb).IsZero()
	quota, period, err := p.Tree.Quota(sb.Cgroup)
	switch {
	case err != nil:
	case lift:
		err = p.Tree.SetQuota(sb.Cgroup, cgroups.NoQuota)
	case quota == cgroups.NoQuota && sb.hasQuota && budget > 0:
		err = p.Tree.SetQuota(sb.Cgroup, int64(budget+sb.overheadMilliCPU)*int64(period)/1000)
	}
	if p.wrote(err) || cgroups.Gone(err) {
		sb.quotaLifted = lift
	}
}

func (p *Plugin) podQuotaDue(sb *sandbox) bool {
	return sb.Guaranteed && sb.quotaLifted == p.heldBy(sb).IsZero()
}
