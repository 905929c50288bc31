package enforce

import (
	"strings"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups/naming"
)

// podGroups is what the cgroups of one pod are believed to say.
type podGroups struct {
	pod         *node.Pod
	surveyed    bool // since the pod last changed
	vouched     bool // its last check for drift needed only inotify, so it is left out while nothing changes
	own         group
	mayBeFenced bool  // it is Burstable, and an earlier run or sandbox may have given its cgroup a cpuset
	period      int64 // of the pod's own quota
	wroteQuota  int64 // the last that we gave it
	liftedQuota int64 // what a Burstable pod is to get back
	quotaErr    error // why that could not be read or written
	containers  []*group
	helpers     []*group // those that NRI cannot update, such as the pause container's
}

// needsFence reports whether a pod's own cgroup has to keep it off pinned CPUs, since no class does.
func (e *Enforcer) needsFence(pod *node.Pod) bool {
	return e.tree.Nests() && (pod.Guaranteed || pod.Burstable && !e.view.BurstableCPUs.IsZero())
}

// keepsFence is also true once the need has passed: the kernel does not let a cpuset with tasks become empty again.
func (e *Enforcer) keepsFence(groups *podGroups) bool {
	return e.needsFence(groups.pod) || !groups.own.CPUs.IsZero()
}

// classOf returns the fence of a pod's class, or nil.
func (e *Enforcer) classOf(pod *node.Pod) *group {
	if !pod.Path.InClass() {
		return nil
	}
	return e.classes[naming.Class(pod.Path.Kubepods, pod.Path.QoS)]
}

func (e *Enforcer) planFor(pod *node.Pod) plan {
	class, groups := e.classOf(pod), e.pods[pod.ID]
	ownHolds := !e.needsFence(pod) || groups == nil || groups.own.err == nil
	classHolds := class != nil && class.err == nil || !pod.Path.InClass() && e.needsFence(pod)
	return plan{view: e.view, pod: pod, fenced: ownHolds && classHolds}
}

// reconcile writes all that differs in one pod.
func (e *Enforcer) reconcile(id string) {
	delete(e.due, id) // first, so that a pod which causes a panic does so once
	e.untold[id] = true
	groups := e.pods[id]
	pod := groups.pod
	e.drift.stir()
	if !groups.surveyed {
		e.survey(groups)
	}
	if e.keepsFence(groups) {
		e.setCPUs(&groups.own, goal{CgroupValues: node.CgroupValues{CPUs: plan{view: e.view, pod: pod}.fence()}})
	}
	plan := e.planFor(pod)
	for _, helper := range groups.helpers {
		e.setCPUs(helper, plan.helper(helper))
	}
	// Its shared containers leave a CPU before a pinned one arrives.
	for _, pinnedOnes := range []bool{false, true} {
		for c := range pod.Live {
			if g := find(groups.containers, c.Cgroup); g != nil && pinned(c) == pinnedOnes {
				e.recheckResizing(pod, c, g)
				e.setContainer(g, plan.container(c))
			}
		}
	}
	e.setPodQuota(groups, plan)
	e.makePartitions(pod)
}

// recheckResizing reads a cpuset that the runtime may have replaced with the pool of some time ago.
func (e *Enforcer) recheckResizing(pod *node.Pod, c *node.Container, g *group) {
	if c.ResizingSince.IsZero() {
		return
	}
	if found, err := e.tree.CPUs(g.path); err == nil && (!pinned(c) || !found.Within(pod.Holding.CPUs)) {
		g.CPUs = found
	}
}

// survey reads those of a pod's cgroups that are new, or that the runtime or the kubelet may have written.
func (e *Enforcer) survey(groups *podGroups) {
	pod := groups.pod
	sandboxed := e.view.Settings.Options.Sandboxed(pod.Handler)
	e.drift.checker.Renew(pod.Cgroup) // a static pod returns with the same UID
	if groups.mayBeFenced {
		groups.own.CPUs, _ = e.tree.CPUs(pod.Cgroup) // one that cannot be read is written when it is next needed
		groups.mayBeFenced = false
	}
	var containers, helpers []*group
	for c := range pod.Live {
		if c.Phase == node.Created || sandboxed {
			continue
		}
		g := find(groups.containers, c.Cgroup)
		if g == nil || g.applications != c.Applications {
			g = e.readContainer(pod, c)
		}
		containers = append(containers, g)
	}
	for _, path := range e.tree.Children(pod.Cgroup) {
		isHelper := strings.Contains(path[len(pod.Cgroup):], "conmon") || pod.IsPause(path)
		// A sandboxed runtime may run its workload in any of them, which only a fence makes needless to write.
		if !isHelper && !sandboxed || sandboxed && e.tree.Nests() {
			continue
		}
		g := find(groups.helpers, path)
		if g == nil {
			g = e.readCPUs(path)
		}
		helpers = append(helpers, g)
	}
	groups.containers, groups.helpers, groups.surveyed = containers, helpers, true
	if pod.Pinnable() {
		e.readPodQuota(groups)
	}
}

func (e *Enforcer) readPodQuota(groups *podGroups) {
	quota, period, err := e.tree.Quota(groups.own.path)
	groups.own.Quota, groups.period, groups.quotaErr = quota, int64(period), e.report(err)
	groups.liftedQuota = 0
	if groups.pod.Burstable && quota < 0 {
		groups.liftedQuota = e.tree.NotedQuota(groups.own.path)
	}
}

func (e *Enforcer) setPodQuota(groups *podGroups, plan plan) {
	want := plan.podQuota(groups.period, groups.liftedQuota)
	// One that we gave back in the middle of a resize can be that of the pod's old size.
	oursIsStale := want > 0 && groups.own.Quota == groups.wroteQuota && groups.own.Quota > 0 && groups.own.Quota != want
	if !groups.pod.Pinnable() || groups.quotaErr != nil || !quotaDiffers(groups.own.Quota, want) && !oursIsStale {
		return
	}
	if groups.pod.Burstable && want < 0 {
		groups.liftedQuota = groups.own.Quota
		e.tree.NoteQuota(groups.own.path, groups.liftedQuota)
	}
	groups.quotaErr = e.report(e.tree.SetQuota(groups.own.path, want))
	if groups.quotaErr != nil {
		return
	}
	groups.own.Quota, groups.wroteQuota = want, want
	if groups.pod.Burstable && want > 0 {
		e.tree.NoteQuota(groups.own.path, 0)
	}
}
