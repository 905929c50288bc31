package inventory

import (
	"slices"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
)

// What the runtime does not report, or reports late, is read from the cgroups.

// Unsurveyed reports whether Survey has work left.
func (v *Inventory) Unsurveyed() bool { return len(v.unsurveyed) > 0 }

// Survey looks at the cgroups of the pods that the runtime has listed, for as long as it may.
func (v *Inventory) Survey(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for id := range v.unsurveyed {
		v.survey(v.live[id])
		if time.Now().After(deadline) {
			break
		}
	}
}

// survey notes what there is of a pod's cgroups, so that their end can be noticed.
func (v *Inventory) survey(sb *Sandbox) {
	delete(v.unsurveyed, sb.ID)
	sb.sawCgroup = sb.sawCgroup || v.tree.Exists(sb.Cgroup)
	v.sawAnyCgroup = v.sawAnyCgroup || sb.sawCgroup
	if sb.pause == "" && sb.sawCgroup {
		sb.pause = v.pauseCgroup(sb)
	}
	if !sb.Pinnable() {
		return
	}
	for c := range sb.Live {
		if c.Phase == node.Created || c.Seen == node.SeenTasks {
			continue
		}
		if seen := v.sight(c.Cgroup); seen > c.Seen {
			v.Edit(sb.ID).Container(c.ID).Seen = seen
		}
	}
}

func (v *Inventory) sight(cgroup string) node.Sighting {
	switch {
	case !v.tree.Exists(cgroup):
		return node.Unseen
	case v.tree.Occupied(cgroup):
		return node.SeenTasks
	}
	return node.SeenCgroup
}

func (v *Inventory) pauseCgroup(sb *Sandbox) string {
	for _, cgroup := range v.tree.Children(sb.Cgroup) {
		if sb.IsPause(cgroup) && v.tree.Occupied(cgroup) {
			return cgroup
		}
	}
	return ""
}

// setUpTime is how long the OCI runtime is left alone with a new cgroup. It forks there, and the kernel can pass over a child if the cpuset is written then.
const setUpTime = 3 * time.Second

// NoticeStarts detects the starts that were missed while we were registering, and those that CRI-O never reports: of containers that it restores.
func (v *Inventory) NoticeStarts() {
	for _, sb := range v.Select(&v.created, hasCreated) {
		for c := range sb.Live {
			switch {
			case c.Phase != node.Created || !v.tree.Occupied(c.Cgroup):
			case c.MayStartUnseen || !c.TasksSince.IsZero() && v.now().Sub(c.TasksSince) >= setUpTime:
				v.Advance(sb.ID, c.ID, node.Starting)
			case c.TasksSince.IsZero():
				v.Edit(sb.ID).Container(c.ID).TasksSince = v.now()
			}
		}
	}
}

func hasCreated(sb *Sandbox) bool {
	return slices.ContainsFunc(sb.Containers, func(c node.Container) bool { return c.Phase == node.Created })
}

// NoticeStops detects an exit whose Stop is late or lost.
func (v *Inventory) NoticeStops(sb *Sandbox) {
	for c := range sb.Live {
		if c.Seen == node.SeenTasks && !v.tree.Occupied(c.Cgroup) || c.Seen == node.SeenCgroup && !v.tree.Exists(c.Cgroup) {
			v.Stop(sb.ID, c.ID)
			v.policy.Stop(v.now(), sb.ID, c.ID, false)
		}
	}
}

// BeforeCreate ends all that a new container of this sandbox may succeed, but whose end has not been reported.
func (v *Inventory) BeforeCreate(sb *Sandbox) {
	v.endPredecessors(sb.Pod)
	v.NoticeStops(sb)
}

// NoticeEnds detects pods that end without StopPodSandbox, which a restarted containerd
// never sends for the pods that it found. It reports whether any had ended.
func (v *Inventory) NoticeEnds(among func(*Sandbox) bool) bool {
	return v.endThoseGone(v.Sorted(among))
}

// NoticeEndsOfHolders is NoticeEnds among the pods that hold CPUs.
func (v *Inventory) NoticeEndsOfHolders() bool {
	return v.endThoseGone(v.Select(&v.holders, func(sb *Sandbox) bool { return !sb.Holding.CPUs.IsZero() }))
}

func (v *Inventory) endThoseGone(among []*Sandbox) bool {
	ended := slices.DeleteFunc(among, func(sb *Sandbox) bool { return !v.hasEnded(sb) })
	for _, sb := range ended {
		v.End(sb.ID, "its cgroup shows that it has ended")
	}
	return len(ended) > 0
}

func (v *Inventory) hasEnded(sb *Sandbox) bool {
	if sb.pause != "" && v.tree.Exists(sb.pause) {
		return false
	}
	if sb.sawCgroup && !v.tree.Exists(sb.Cgroup) {
		return true
	}
	// The kubelet makes a pod's cgroup first, so one that was never seen had gone before we got to its events.
	if !sb.sawCgroup && sb.ByKubelet && v.sawAnyCgroup && v.cgroupGone(sb.Pod) {
		return true
	}
	return sb.pause != "" && !v.tree.Occupied(sb.Cgroup)
}

func (v *Inventory) cgroupGone(pod *node.Pod) bool {
	return v.tree.HasCPUSets() && v.tree.Exists(pod.Path.Kubepods) && !v.tree.Exists(pod.Cgroup)
}
