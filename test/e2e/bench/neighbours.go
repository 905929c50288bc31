package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
)

const (
	neighbourRounds  = 5
	neighboursPerCPU = 4
)

// probeColumns name the figures that the probe prints, in its order.
var probeColumns = [...]string{
	"wake-up p50 (us)", "wake-up p99 (us)", "wake-up p99.9 (us)", "throughput (loops/s)",
	"polling: time lost (us/s)", "polling: gaps over 100 us", "polling: gaps over 1 ms", "polling: longest gap (us)",
}

// neighbours measures what a task gains from being pinned on a full node.
func (b *bench) neighbours() {
	fmt.Printf("A Guaranteed container with cpu: 1, beside %d Burstable pods that together\n", neighboursPerCPU*b.CPUs.Size())
	fmt.Printf("request all the other CPUs: medians of %d runs.\n", neighbourRounds)
	fmt.Printf("It sleeps, then computes, then polls the clock for 3 s. Gaps over 10 us are time lost.\n")
	b.compareBeside("spinning", "while :; do :; done")
	b.compareBeside("waking", `"$0" forever`)
}

func (b *bench) compareBeside(kind, script string) {
	count := neighboursPerCPU * b.CPUs.Size()
	request := int64((b.CPUs.Size() - 1) * 1000 / count)
	var noise []*node.Container
	for range count {
		pod := b.runPod(node.Burstable, request)
		defer pod.Delete()
		c := pod.RunSpec(b.withProbe("noise", request, "echo running; "+script))
		c.FirstLogLine()
		noise = append(noise, c)
	}

	samples := map[side]*[len(probeColumns)][]float64{withoutPlugin: {}, withPlugin: {}}
	b.alternate(neighbourRounds, func(s side) {
		for i, figure := range b.runProbe(s, noise[0]) {
			samples[s][i] = append(samples[s][i], figure)
		}
	})
	fmt.Printf("\n%-26s %12s %12s %7s\n", kind+" neighbours", "not pinned", "pinned", "ratio")
	for i, name := range probeColumns {
		base, ours := median(samples[withoutPlugin][i]), median(samples[withPlugin][i])
		fmt.Printf("%-26s %12.0f %12.0f %7s\n", name, base, ours, ratio(ours, base))
	}
}

func ratio(ours, base float64) string {
	if base == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", ours/base)
}

// withProbe describes a container whose script finds the probe in $0.
func (b *bench) withProbe(name string, milliCPU int64, script string) node.Spec {
	self, err := os.Executable()
	check.OK(b.t, err)
	probe := filepath.Join(filepath.Dir(self), "probe")
	return node.Spec{Name: name, MilliCPU: milliCPU, HostFile: probe, Command: []string{"sh", "-c", script, probe}}
}

func (b *bench) runProbe(s side, neighbour *node.Container) (figures [len(probeColumns)]float64) {
	pod := b.runPod(node.Guaranteed, 1000)
	defer pod.Delete()
	c := pod.RunSpec(b.withProbe("probe", 1000, `"$0" && sleep 2147483647`))
	line := c.FirstLogLine()
	words := strings.NewReader(line)
	for i := range figures {
		if _, err := fmt.Fscan(words, &figures[i]); err != nil {
			b.t.Fatalf("the probe printed %q: %v", line, err)
		}
	}
	b.wantPlacement(c, s)
	if both := c.CPUs().Intersection(neighbour.CPUs()); both.IsEmpty() != (s == withPlugin) {
		b.t.Fatalf("the probe shares CPUs %q with its neighbour %s", both, s)
	}
	return figures
}
