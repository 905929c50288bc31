package enforce

import (
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// A cgroup that needs more than MaxRepairs repairs, each within ContestWindow of the last, has another
// writer. It is still repaired each time, and is reported until it has been left alone for ContestMemory.
const (
	MaxRepairs    = 3
	ContestWindow = 90 * time.Second
	ContestMemory = 5 * time.Minute
)

const (
	// resizeGrace lets the runtime apply a resize before it confirms it.
	resizeGrace = 5 * time.Second
	// reloadGrace is how long after a reload of systemd a difference is blamed on it.
	reloadGrace = 10 * time.Second
)

// drift is the state of the search for what others have changed.
type drift struct {
	checker  *cgroups.Checker
	contests map[string]*contest // by cgroup
	repairs  int
	// vouched is set while the checker alone has answered for the pod that is being checked.
	vouched bool
	// fullRounds is how many more rounds ask about every pod, whatever inotify shows.
	fullRounds int

	reloaded   time.Time // systemd's own stamp
	graceUntil time.Time

	// Most cgroups name the same CPUs, which are formatted once.
	lastCPUs cpuset.Set
	lastList string
}

type contest struct {
	repairs int
	last    time.Time
	counted bool // in this round
}

// stir notes a change of pods or beliefs. The checker takes two rounds to drop the watch of a group that has gone.
func (d *drift) stir() { d.fullRounds = 2 }

func (d *drift) contested(cgroup string) bool {
	return d.contests[cgroup] != nil && d.contests[cgroup].repairs > MaxRepairs
}

// findDrift compares the cgroups with what they are believed to say, and marks the pods that differ.
func (e *Enforcer) findDrift(look Look) {
	calm := look != Audit && e.drift.fullRounds == 0 && e.drift.checker.Untouched()
	if !calm {
		e.drift.checker.NewRound(look == Audit)
		e.drift.fullRounds = max(e.drift.fullRounds, 1) // until this one is over, since a panic may end it
	}
	if look == Audit {
		e.problems.Clear(writeTopic)
		e.writeFailed = false
		e.partitions.sweepDue = e.partitions.sweepDue || e.view.Settings.Partitioning
	}
	e.beginRound()
	if e.view.Settings.Enforcing() {
		e.checkAll(calm)
	}
	e.drift.fullRounds = max(e.drift.fullRounds-1, 0)
}

func (e *Enforcer) checkAll(calm bool) {
	for _, class := range e.classes {
		if class.err != nil {
			class.rewrite = true
		} else {
			e.checkCPUs(class, cpuset.Set{})
		}
	}
	for id, groups := range e.pods {
		if calm && groups.vouched || e.due[id] {
			continue
		}
		e.drift.vouched = true
		due := e.checkPod(groups)
		groups.vouched = e.drift.vouched && !due
		if due {
			e.mark(id)
		}
	}
	e.checkPartitions()
}

func (e *Enforcer) beginRound() {
	d := &e.drift
	if at := systemdReloadedAt(); !at.Equal(d.reloaded) {
		d.reloaded, d.graceUntil = at, e.now().Add(reloadGrace)
	}
	for cgroup, c := range d.contests {
		c.counted = false
		if age := e.now().Sub(c.last); age > ContestMemory || age > ContestWindow && !d.contested(cgroup) {
			delete(d.contests, cgroup)
			e.problems.Clear("contest " + cgroup)
		}
	}
}

// checkPod reports whether anything in a pod is to be written.
func (e *Enforcer) checkPod(groups *podGroups) (due bool) {
	pod := groups.pod
	if e.keepsFence(groups) && e.checkCPUs(&groups.own, cpuset.Set{}) {
		due = true
	}
	for _, helper := range groups.helpers {
		due = e.checkCPUs(helper, cpuset.Set{}) || due
	}
	for c := range pod.Live {
		g := find(groups.containers, c.Cgroup)
		switch {
		case g == nil:
		case !c.ResizingSince.IsZero() && e.now().Sub(c.ResizingSince) <= resizeGrace:
			e.drift.vouched = false
		default:
			changed := []bool{e.checkCPUs(g, c.SpecCPUs), e.checkQuota(g, c), e.checkMems(g, c)}
			due = due || slices.Contains(changed, true)
		}
	}
	return e.checkPodQuota(groups) || due
}

func (e *Enforcer) checkCPUs(g *group, spec cpuset.Set) (due bool) {
	d := &e.drift
	if !g.CPUs.Equal(d.lastCPUs) {
		d.lastCPUs, d.lastList = g.CPUs, g.CPUs.String()
	}
	if d.checker.Knows(g.path, d.lastList) {
		return worthRetrying(g.err)
	}
	d.vouched = false
	lags := e.tree.SystemdLags(g.path) // first, since it may catch up during the read
	same, err := d.checker.Names(g.path, d.lastList)
	if same || err != nil {
		return worthRetrying(g.err)
	}
	found, err := e.tree.CPUs(g.path)
	if err != nil || cgroups.Forbidden(g.err) {
		return false
	}
	// Under crun, found is that of the scope's child, which stays right when systemd resets the scope.
	difference := fmt.Sprintf("its cpuset is %q, not %q", found, g.CPUs)
	switch {
	case lags: // this is an earlier value of our own
	case found.IsZero() && !e.tree.Occupied(g.path): // systemd turns the controller off while a pod has no container
	case found.Equal(g.CPUs) || !spec.IsZero() && found.Equal(spec):
		e.logRepair(g.path, "the cpuset of its spec has been applied again")
	default:
		e.countRepair(g.path, difference)
	}
	d.checker.Renew(g.path) // turning a controller off and on makes its files anew
	g.CPUs, g.rewrite, g.reattach = found, true, true
	return true
}

func (e *Enforcer) checkQuota(g *group, c *node.Container) (due bool) {
	if !c.HasQuota() || !pinned(c) && !g.wroteQuota && g.quotaErr == nil {
		return false
	}
	if e.drift.checker.KnowsQuota(g.path, g.Quota) {
		return worthRetrying(g.quotaErr)
	}
	e.drift.vouched = false
	found, _, err := e.tree.Quota(g.path)
	if err == nil {
		e.drift.checker.FoundQuota(g.path, found)
	}
	if err != nil || found == g.Quota || g.Quota > 0 && found > 0 {
		return worthRetrying(g.quotaErr)
	}
	const difference = "its CFS quota has changed"
	if found == c.TrueQuota() { // the runtime or systemd has applied its spec again
		e.logRepair(g.path, difference)
	} else {
		e.countRepair(g.path, difference)
	}
	e.drift.checker.Renew(g.path) // as in checkCPUs
	g.Quota = found
	return true
}

func (e *Enforcer) checkMems(g *group, c *node.Container) (due bool) {
	if !c.HadMems {
		return false
	}
	e.drift.vouched = false
	found, err := e.tree.Mems(g.path)
	if err != nil || found.Equal(g.Mems) {
		return false
	}
	e.countRepair(g.path, "its cpuset.mems is "+found.String())
	g.Mems = found
	return true
}

// checkPodQuota blames no other agent: the kubelet writes a pod's quota at each attempt at a resize.
func (e *Enforcer) checkPodQuota(groups *podGroups) (due bool) {
	failed := worthRetrying(groups.quotaErr)
	if groups.pod.CgroupCPUs.IsZero() && !failed {
		return false
	}
	if e.drift.checker.KnowsQuota(groups.own.path, groups.own.Quota) && groups.quotaErr == nil {
		return false
	}
	e.drift.vouched = false
	believed, lags := groups.own.Quota, e.tree.SystemdLags(groups.own.path)
	e.readPodQuota(groups)
	if groups.quotaErr == nil {
		e.drift.checker.FoundQuota(groups.own.path, groups.own.Quota)
	}
	differs := quotaDiffers(believed, groups.own.Quota)
	if differs {
		e.drift.checker.Renew(groups.own.path)
	}
	if differs && !lags {
		e.logRepair(groups.own.path, "it has a CFS quota")
	}
	return differs || failed
}

// countRepair is logRepair for a difference that counts against its cgroup.
func (e *Enforcer) countRepair(cgroup, difference string) {
	d := &e.drift
	if e.now().Before(d.graceUntil) {
		e.logRepair(cgroup, difference+", after a reload of systemd")
		return
	}
	if d.contests[cgroup] == nil {
		d.contests[cgroup] = &contest{}
	}
	if c := d.contests[cgroup]; !c.counted { // several differences found together are one edit
		c.repairs, c.last, c.counted = c.repairs+1, e.now(), true
	}
	if d.contested(cgroup) {
		e.problems.Set("contest "+cgroup, "another agent keeps changing "+cgroup+", which is repaired each time; stop that agent")
	}
	e.logRepair(cgroup, difference)
}

func (e *Enforcer) logRepair(cgroup, difference string) {
	e.log.WithFields(logrus.Fields{"cgroup": cgroup, "why": difference}).Warn("repairing drift")
	e.drift.repairs++
}
