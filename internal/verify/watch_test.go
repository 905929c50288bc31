package verify

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/quiet"
)

// CPU 0 is offline at first, so CPU 1 changes its column.
const (
	countsBefore = `           CPU1       CPU2
  24:        100          7  PCI-MSIX-0000:00:03.0    1-edge      eth0-rx
  25:          9          0  PCI-MSIX-0000:00:03.0    2-edge      eth0-tx
  26:        500          0  IO-APIC   4-edge      ttyS0, serial
 LOC: 4294967290          1   Local timer interrupts
 ERR:          0`
	countsAfter = `           CPU0       CPU1       CPU2
  24:          1        918          7  PCI-MSIX-0000:00:03.0    1-edge      eth0-rx
  25:         50          9         50  PCI-MSIX-0000:00:03.0    2-edge      eth0-tx
  26:          0          2          0  IO-APIC   4-edge      ttyS0, serial
  30:          0          3          0  PCI-MSIX-0000:00:04.0    2-edge      nvme0q2
 LOC:          1       2494          1   Local timer interrupts
 ERR:          5`
)

func (n *rig) watch(after string) *Watched {
	n.put(interruptCounters, countsBefore)
	n.put(softIRQCounters, "CPU0 CPU1\n RCU: 5 10")
	watched, err := Watch(&n.report, n.Host, func() time.Duration {
		n.put(interruptCounters, after)
		n.put(softIRQCounters, "CPU0 CPU1\n RCU: 5 50")
		return 10 * time.Second
	})
	n.must(err)
	return watched
}

func TestWatchCountsBySource(t *testing.T) {
	n := newRig(t)
	n.put(quiet.InterruptMask(30), "1")
	n.makeManaged(30)
	watched := n.watch(countsAfter)
	var got []string
	for _, s := range watched.CPUs[0].Sources {
		got = append(got, fmt.Sprintf("%d %s %s", s.Count, s.Kind, s.label()))
	}
	want := []string{"2500 per-cpu LOC (Local timer interrupts)", "818 movable 24 (eth0-rx)", "40 softirq RCU", "3 managed 30 (nvme0q2)", "2 movable 26 (ttyS0, serial)"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	n.wantText(Result{Watch: watched}, "CPU 1 of default/db/app was interrupted in 10s", "818 movable [2] 24 (eth0-rx)",
		"[2] it has been moved", "nohz_full=1,", "rcu_nocbs=1,", "isolcpus=managed_irq,1,")

	n.put(quiet.InterruptMask(24), "0-7")
	n.wantText(Result{Watch: n.watch(countsAfter)}, "[2] the plugin should have moved it")

	n.report.Containers[0].Quiet = node.Quiet{}
	n.put(quiet.CPUsDir+"/nohz_full", "1-3")
	n.put("proc/cmdline", "quiet isolcpus=domain,managed_irq,1-3")
	n.wantText(Result{Watch: n.watch(countsAfter)}, "[1] nohz_full is set", "[2] make the container quiet", "40 softirq [1] RCU", "isolcpus=managed_irq is set")
}

func TestWatchOfACPUThatGoesOffline(t *testing.T) {
	n := newRig(t)
	n.wantText(Result{Watch: n.watch("CPU0 CPU2\n 24: 900 900 eth0-rx")}, "CPU 1 of default/db/app was offline")
}

func TestWatchFailsBeforeItWaits(t *testing.T) {
	n := newRig(t)
	for _, prepare := range []func(){func() {}, func() { n.put(interruptCounters, "24: 1 2") }} {
		prepare()
		_, err := Watch(&n.report, n.Host, func() time.Duration { panic("it waits") })
		if err == nil || !strings.Contains(err.Error(), "--host-root") {
			t.Errorf("got %v", err)
		}
	}
}
