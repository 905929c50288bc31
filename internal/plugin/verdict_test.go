package plugin

import (
	"slices"
	"testing"
	"time"
)

// On cgroup v2 the verdict passes over a class that is fenced off, and must look into one that is not.
func TestVerdictSeesAFenceFall(t *testing.T) {
	n := serving(t, withV2)
	n.App("db", 2000)
	n.Burstable("web", 500)
	want := func(fault string) {
		t.Helper()
		for range 2 { // a fault must last
			n.clock.Add(time.Minute.Milliseconds())
			n.plugin.verifier.Reconcile(t.Context(), n.plugin.engine.View())
		}
		if got := n.report().Verification; got == nil || got.OK != (fault == "") || !got.OK && !slices.Contains(got.Faults, fault) {
			t.Errorf("want fault %q, got %+v", fault, got)
		}
	}
	want("")
	n.SetCgroup("/kubepods.slice/kubepods-burstable.slice", "cpuset.cpus", "0-7")
	want("default/db/app: default/web/app may run on CPUs 1,5")
	n.pass(time.Second)
	want("")
}
