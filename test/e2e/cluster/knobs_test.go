package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const (
	defaultMask   = "/proc/irq/default_smp_affinity"
	watchdogMask  = "/proc/sys/kernel/watchdog_cpumask"
	workqueueMask = "/sys/devices/virtual/workqueue/cpumask"
	writebackMask = "/sys/devices/virtual/workqueue/writeback/cpumask"
)

func interruptMask(irq string) string { return "/proc/irq/" + irq + "/smp_affinity_list" }

func resumeLatency(cpu int) string {
	return fmt.Sprintf("/sys/devices/system/cpu/cpu%d/power/pm_qos_resume_latency_us", cpu)
}

// knobs are the values of the kernel's files that make a CPU quiet, by path.
type knobs map[string]string

// findKnobs leaves out the interrupts that are unused, or that the kernel lets nobody move.
func findKnobs(t *testing.T) knobs {
	t.Helper()
	found := knobs{defaultMask: "", watchdogMask: "", workqueueMask: "", writebackMask: ""}
	for cpu := range allCPUs.count() {
		found[resumeLatency(cpu)] = ""
	}
	movable := onNode(t, `for irq in $(awk -F: '$1 ~ /^ *[0-9]+$/ { print $1 }' /proc/interrupts); do
		file=/proc/irq/$irq/smp_affinity_list
		if read mask <$file && echo $mask >$file; then echo $irq; fi
		done`)
	for _, irq := range strings.Fields(movable) {
		found[interruptMask(irq)] = ""
	}
	found, err := found.reread()
	check.OK(t, err)
	return found
}

func (k knobs) files() []string { return slices.Sorted(maps.Keys(k)) }

// script prints the same files, on the node or in a container.
func (k knobs) script() string { return "grep -H . " + strings.Join(k.files(), " ") }

func (k knobs) reread() (knobs, error) {
	output, err := tryNode(k.script())
	return parseKnobs(output), err
}

func parseKnobs(output string) knobs {
	k := knobs{}
	for line := range strings.Lines(output) {
		if file, value, found := strings.Cut(line, ":"); found && strings.HasPrefix(file, "/") {
			k[file] = strings.TrimSpace(value)
		}
	}
	return k
}

// only returns the knobs whose paths have this prefix.
func (k knobs) only(prefix string) knobs {
	some := maps.Clone(k)
	maps.DeleteFunc(some, func(file, _ string) bool { return !strings.HasPrefix(file, prefix) })
	return some
}

func (k knobs) mask(file string) (mask cpus, err error) {
	if file == watchdogMask || strings.HasSuffix(file, "_list") {
		err = mask.UnmarshalText([]byte(k[file]))
		return mask, err
	}
	bits, err := strconv.ParseUint(k[file], 16, 16)
	return cpus(bits), err
}

// avoid fails unless each of these masks has some CPUs, and none of the quiet ones.
func (k knobs) avoid(quiet cpus, files ...string) error {
	var faults []error
	for _, file := range files {
		if mask, err := k.mask(file); err != nil || mask == 0 || mask&quiet != 0 {
			faults = append(faults, fmt.Errorf("%s is %q, want it off CPUs %v", file, k[file], quiet))
		}
	}
	return errors.Join(faults...)
}

// await waits until the node has these values.
func (k knobs) await(t *testing.T) {
	t.Helper()
	k.awaitFiles(t, func(now knobs) error {
		var faults []error
		for _, file := range k.files() {
			faults = append(faults, equal(file, now[file], k[file]))
		}
		return errors.Join(faults...)
	})
}

// awaitFiles waits until what the same files hold now meets the condition.
func (k knobs) awaitFiles(t *testing.T, condition func(knobs) error) {
	t.Helper()
	eventually(t, func() error {
		now, err := k.reread()
		if err != nil {
			return err
		}
		return condition(now)
	})
}

// write gives the node these values.
func (k knobs) write(t *testing.T) {
	t.Helper()
	var script strings.Builder
	for _, file := range k.files() {
		fmt.Fprintf(&script, "echo %s >%s\n", k[file], file)
	}
	onNode(t, "%s", &script)
}
