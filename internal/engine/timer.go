package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Tick is the event of time passing: it notices what nobody reports.
func (e *Engine) Tick(ctx context.Context) error {
	return e.tell(ctx, "", func() {
		e.followKubepods()
		e.findUnreportedRoom()
		e.noticeStarts()
		e.store.stale = e.store.stale || e.Problems.Has(checkpointTopic)
	})
}

// RepairDrift puts right what others have changed in the cgroups.
func (e *Engine) RepairDrift(ctx context.Context) error { return e.tell(ctx, "", e.enforcer.FindDrift) }

// Audit looks at all that Tick and RepairDrift pass over to save time.
func (e *Engine) Audit(ctx context.Context) error {
	err := e.tell(ctx, "", func() {
		if e.settings.Options.PinMemory {
			e.readTopology() // huge page pools change without any CPU doing so
		}
		e.noticeEndedPods(anyPod)
		for _, sb := range e.record.inOrder() {
			e.noticeEndedContainers(sb)
		}
	})
	return errors.Join(err, e.tell(ctx, "", e.enforcer.Audit))
}

// advance frees the CPUs whose last task has gone, and hands out what is free.
func (e *Engine) advance() {
	e.expireResizes()
	e.forgetPastRefusals()
	for _, d := range e.state.Draining() {
		topic := "drain " + d.ID
		if e.Tree.Occupied(d.Cgroup) {
			if !e.Problems.Has(topic) {
				e.Problems.Set(topic, fmt.Sprintf("%s/%s/%s has ended, but CPUs %s go to no other pod until its last task has gone", d.Namespace, d.Pod, d.Name, d.CPUs))
			}
			continue
		}
		e.state.Drained(d.ID)
		if e.Problems.Has(topic) {
			e.Problems.Clear(topic)
			e.logDecision(policy.Decision{Namespace: d.Namespace, Pod: d.Pod, Container: d.Name, Action: policy.Released, CPUs: d.CPUs, Reason: "its last task has gone"})
		}
	}
	e.logDecisions(e.state.Advance(e.Now()))
}
