package inventory

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
)

// What the runtime reports, one event at a time.

// Run is Admit for a sandbox that is certainly there.
func (v *Inventory) Run(pod node.Pod) (isNew bool) {
	v.ended.remove(pod.ID)
	sb, isNew := v.Admit(pod)
	v.survey(sb)
	return isNew
}

// Admit returns a sandbox, which it adds if it is new. It returns nil for one that has ended.
func (v *Inventory) Admit(pod node.Pod) (sb *Sandbox, isNew bool) {
	if sb := v.live[pod.ID]; sb != nil || v.ended.has(pod.ID) {
		return sb, false
	}
	v.endPredecessors(&pod)
	return v.add(pod), true
}

// End frees all that a sandbox holds. Why goes into the log.
func (v *Inventory) End(id, why string) {
	v.remove(id)
	v.ended.add(id)
	v.policy.EndPod(id, why)
}

// endPredecessors ends the pod's other sandboxes, which the runtime may list as if they ran.
func (v *Inventory) endPredecessors(pod *node.Pod) {
	for _, old := range slices.Clone(v.byUID[pod.UID]) {
		if samePod(old.Pod, pod) {
			v.End(old.ID, "its pod has a new sandbox")
		}
	}
}

// Add replaces the earlier instance of a container's name.
func (v *Inventory) Add(sb *Sandbox, c node.Container) {
	v.Edit(sb.ID)
	sb.Containers = slices.DeleteFunc(sb.Containers, func(old node.Container) bool { return old.Name == c.Name })
	sb.Containers = append(sb.Containers, c)
}

// Superseded reports whether a later instance or sandbox shows an event about an unknown container to be stale.
func (v *Inventory) Superseded(pod *node.Pod, name string) bool {
	for sb := range v.All {
		for other := range sb.Live {
			if other.Phase != node.Created && (samePod(sb.Pod, pod) || sb.ID == pod.ID && other.Name == name) {
				return true
			}
		}
	}
	return false
}

// Advance moves a container on to Starting or Running. After each its cgroup is read again, since an update can be lost until it runs.
func (v *Inventory) Advance(sandboxID, id string, to node.Phase) {
	sb, c := v.EditContainer(sandboxID, id)
	if c == nil || c.Phase > to {
		return
	}
	created := c.Phase == node.Created
	c.Phase = to
	c.Applications++
	if created { // CRI-O may have started it while we were registering
		v.endPredecessors(sb.Pod)
		v.policy.Start(sandboxID, id)
		v.survey(sb)
	}
}

// Stop marks a container as ended. What becomes of its CPUs is for the caller to tell the policy.
func (v *Inventory) Stop(sandboxID, id string) {
	if _, c := v.EditContainer(sandboxID, id); c != nil {
		c.Phase = node.Stopped
	}
}
