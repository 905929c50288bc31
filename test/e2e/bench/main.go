// Command bench measures nri-cpupin on a private containerd. run.sh starts it.
//
// Comparisons alternate between the plugin and no plugin on one node, so that
// whatever else the machine does weighs on both sides.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/plugin"
)

// config keeps the plugin off this machine's interrupts, whatever the environment says.
const config = "quiet: {containers: none}"

type bench struct {
	*node.Node
	t      check.T
	plugin *plugin.Plugin
	pods   int // started so far, for their names
}

func main() {
	t := &check.Program{}
	benchmark, err := choose(os.Args[1:])
	check.OK(t, err)
	b := &bench{Node: node.Start(t, node.Containerd), t: t, plugin: plugin.Install(t, node.Dir, config)}
	fmt.Printf("\n== %s: %s, cgroup v%d, %d CPUs\n", os.Args[1], b.RuntimeVersion(), node.CgroupVersion(), b.CPUs.Size())
	benchmark(b)
}

func choose(args []string) (func(*bench), error) {
	if len(args) > 0 && args[0] == "servers" {
		o, err := parseOptions(args[1:], thisMachine())
		return func(b *bench) { b.servers(o) }, err
	}
	plain := map[string]func(*bench){"start": (*bench).start, "polling": (*bench).polling, "rest": (*bench).rest}
	if len(args) != 1 || plain[args[0]] == nil {
		return nil, errors.New("usage: run.sh bench [start|polling|rest]..., or run.sh bench servers [FLAG...]")
	}
	return plain[args[0]], nil
}

// program returns the path of a command that run.sh has built beside this one.
func (b *bench) program(name string) string {
	self, err := os.Executable()
	check.OK(b.t, err)
	return filepath.Join(filepath.Dir(self), name)
}

// A side is one half of a comparison.
type side string

const (
	withoutPlugin side = "without the plugin"
	withPlugin    side = "with the plugin"
)

// alternate calls measure without the plugin and then with it, rounds times.
func (b *bench) alternate(rounds int, measure func(side)) {
	for range rounds {
		measure(withoutPlugin)
		b.plugin.Start()
		measure(withPlugin)
		b.plugin.Quit()
		b.plugin.Reset()
	}
}

func (b *bench) runPod(qos node.QoS, milliCPU int64) *node.Pod {
	b.pods++
	return b.RunPod(fmt.Sprint("pod-", b.pods), qos, milliCPU)
}

// runShared runs idle containers in pods of the three classes in turn.
func (b *bench) runShared(pods, containersPerPod int) {
	for i := range pods {
		qos, milliCPU := node.QoS(i%3), int64(100) // under a smaller quota, runc takes seconds to start one
		if qos == node.BestEffort {
			milliCPU = 0
		}
		pod := b.runPod(qos, milliCPU*int64(containersPerPod))
		for j := range containersPerPod {
			pod.Run(fmt.Sprint("app-", j), milliCPU)
		}
	}
}

// wantPlacement keeps a benchmark from measuring something other than it claims:
// a container that asks for one CPU is pinned with the plugin, and only then.
func (b *bench) wantPlacement(c *node.Container, s side) {
	cpus := c.CPUs()
	if (cpus.Size() == 1) != (s == withPlugin) {
		b.t.Fatalf("%v may run on CPUs %s %s", c, cpus, s)
	}
}

func median[T time.Duration | float64](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
