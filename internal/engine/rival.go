package engine

import (
	"context"

	"github.com/nri-cpupin/nri-cpupin/internal/kubelet"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
)

// A container that reaches the plugin with a cpuset shows that something else sets them:
// the kubelet's static policy, whatever its files say, or another NRI plugin.

// rival is the evidence of that.
type rival struct {
	container   string // NAMESPACE/POD/NAME; empty if there is no rival
	sandbox, id string
}

// NoteCPUSet records that something else has given a running container a cpuset. That may have been
// a person, or a policy since turned off, so it counts only while the kubelet's policy is unknown.
func (e *Engine) NoteCPUSet(ctx context.Context, pod node.Pod, c node.Container) error {
	return e.tell(ctx, "", func() {
		if !e.inputs.Kubelet.RunsNone() {
			e.noteRival(&pod, &c)
		}
	})
}

func (e *Engine) noteRival(pod *node.Pod, c *node.Container) {
	if e.inputs.Kubelet.StaticIn != "" || e.inputs.Resetting || pod.RuntimeSetsCPUs {
		return
	}
	known := e.rival.container != ""
	e.rival = rival{pod.Namespace + "/" + pod.Name + "/" + c.Name, pod.ID, c.ID}
	if !known {
		e.applySettings()
	}
}

// watchForRival looks at a container that is being created.
func (e *Engine) watchForRival(pod *node.Pod, c *node.Container) {
	switch {
	case pod.Cgroup == "" || pod.RuntimeSetsCPUs:
	case !c.Spec.CPUs.IsZero():
		e.noteRival(pod, c)
	case e.rival.container == "":
	case !e.inputs.Kubelet.RunsNone() || !e.rivalsContainerLives():
		// The static policy gives every container a cpuset. Another plugin may pick only some.
		e.rival = rival{}
		e.applySettings()
	}
}

func (e *Engine) rivalsContainerLives() bool {
	sb := e.record.live[e.rival.sandbox]
	if sb == nil {
		return false
	}
	c := sb.Container(e.rival.id)
	return c != nil && c.Phase != node.Stopped
}

// clearsRival reports whether a change of the kubelet's settings outdates the evidence.
func clearsRival(before, after kubelet.Settings) bool {
	return after.RunsNone() && (!before.RunsNone() || before.Launch != after.Launch)
}
