// Package bootparams reads which CPUs the kernel was told at boot to leave alone.
package bootparams

import (
	"strings"

	"github.com/nri-cpupin/nri-cpupin/internal/quiet"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Isolation is what only a reboot can change. A list that cannot be read, such as one with a stride, counts as empty.
type Isolation struct {
	NoTick       cpuset.Set // nohz_full
	NoCallbacks  cpuset.Set // rcu_nocbs, which nohz_full implies
	NoManagedIRQ cpuset.Set // isolcpus=managed_irq
}

// Read returns the isolation of the running kernel.
func Read(host quiet.Host) Isolation {
	var found Isolation
	// A kernel without CONFIG_NO_HZ_FULL ignores the parameter, so only sysfs can tell.
	tickless, _ := host.Read(quiet.CPUsDir + "/nohz_full")
	found.NoTick, _ = cpuset.Parse(tickless)

	line, _ := host.Read("proc/cmdline")
	for word := range strings.FieldsSeq(line) {
		name, value, _ := strings.Cut(word, "=")
		if name == "--" { // the rest is for init
			break
		}
		switch name {
		case "rcu_nocbs":
			found.NoCallbacks, _ = cpuset.Parse(value)
		case "isolcpus":
			list := strings.TrimLeft(value, "abcdefghijklmnopqrstuvwxyz_,")
			if flags := strings.TrimSuffix(value, list); strings.Contains(flags, "managed_irq,") {
				found.NoManagedIRQ, _ = cpuset.Parse(list)
			}
		}
	}
	found.NoCallbacks = found.NoCallbacks.Union(found.NoTick)
	return found
}
