package engine

import (
	"errors"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

const rememberedRefusals = 20

func (e *Engine) logDecisions(decisions []policy.Decision) {
	for _, d := range decisions {
		e.logDecision(d)
	}
}

// logDecision also counts it.
func (e *Engine) logDecision(d policy.Decision) {
	cpus, level := d.CPUs, logrus.InfoLevel
	switch d.Action {
	case policy.Pinned:
		e.counters.Pins++
	case policy.PinnedLate:
		e.counters.Pins++
		e.counters.LatePins++
		level = logrus.WarnLevel
	case policy.Waiting:
		cpus, level = e.state.Shared(), logrus.WarnLevel
	case policy.OutOfLine:
		level = logrus.WarnLevel
	case policy.Shared:
		cpus = e.state.Shared()
	}
	fields := logrus.Fields{"namespace": d.Namespace, "pod": d.Pod, "container": d.Container, "cpus": cpus.String(), "why": d.Reason}
	e.Log.WithFields(fields).Log(level, e.inThisMode(string(d.Action)))
}

func (e *Engine) inThisMode(action string) string {
	if e.settings.Enforcing() {
		return action
	}
	return "would be " + action
}

// noteRefusal logs and counts a refusal, and keeps it for the status.
func (e *Engine) noteRefusal(err error) {
	refusal, ok := errors.AsType[*policy.Refusal](err)
	if !ok {
		return
	}
	counts := map[policy.Cause]int{} // a new one, since Views share the old
	maps.Copy(counts, e.counters.Refusals)
	counts[refusal.Cause]++
	e.counters.Refusals = counts

	e.forgetRefusal(refusal.Namespace, refusal.Pod, refusal.Container)
	kept := e.refusals[max(len(e.refusals)-rememberedRefusals+1, 0):]
	e.refusals = append(slices.Clip(kept), node.NewNotice(e.Now(), refusal))

	fields := logrus.Fields{"namespace": refusal.Namespace, "pod": refusal.Pod, "container": refusal.Container, "why": refusal.Detail}
	e.Log.WithFields(fields).Warn(e.inThisMode("refused"))
}

func (e *Engine) forgetRefusal(namespace, pod, name string) {
	isIt := func(n node.Notice) bool { return n.Namespace == namespace && n.Pod == pod && n.Name == name }
	if slices.ContainsFunc(e.refusals, isIt) {
		e.refusals = slices.DeleteFunc(slices.Clone(e.refusals), isIt)
	}
}
