// Package verify compares the kernel with the assignments.
package verify

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/internal/config"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/status"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Result is the output of "verify -o json".
type Result struct {
	OK         bool      `json:"ok"`
	Containers []Finding `json:"containers"`
	Notes      []string  `json:"notes"`
}

// Finding is what the kernel says of one pinned container's CPUs.
type Finding struct {
	Namespace string     `json:"namespace"`
	Pod       string     `json:"pod"`
	Name      string     `json:"name"`
	CPUs      cpuset.Set `json:"cpus"`
	Partition bool       `json:"partition"`
	// Faults are where the kernel disagrees with the assignment.
	Faults []string `json:"faults"`
	// These may run on its CPUs too. Only a partition promises to keep processes off.
	Processes     []Neighbour `json:"processes"`
	KernelThreads []Neighbour `json:"kernelThreads"`
	Interrupts    []Neighbour `json:"interrupts"`
	Throttled     uint64      `json:"throttledPeriods"`
	PodThrottled  uint64      `json:"podThrottledPeriods"`
}

type verifier struct {
	proc                            string
	tree                            *cgroups.Tree
	report                          *status.Report
	processes, kthreads, interrupts []Neighbour
	occupied                        map[string]cpuset.Set // every container cgroup in use, with its CPUs
}

// Run checks every pinned container of the report. Proc is where /proc is.
func Run(r *status.Report, tree *cgroups.Tree, proc string) Result {
	v := verifier{proc: proc, tree: tree, report: r, interrupts: interrupts(proc)}
	v.processes, v.kthreads = processes(proc)
	result := Result{OK: true, Containers: []Finding{}, Notes: slices.Clone(r.Problems)}
	if r.Mode == node.Observe || r.Mode == node.Standby {
		result.Notes = append(result.Notes, "nothing is enforced in mode "+string(r.Mode)+": "+r.ModeReason)
	}
	for _, c := range r.Waiting {
		result.Notes = append(result.Notes, c.Key()+" is not pinned: it waits for CPUs in the shared pool")
	}
	for _, c := range r.Containers {
		pod, _ := cgroups.ParsePod(path.Dir(c.Cgroup))
		switch {
		case !c.Runs():
		case tree.Exists(pod.Kubepods) && !tree.Exists(c.Cgroup):
			result.Notes = append(result.Notes, c.Key()+" has no cgroup: it has not started yet, or has ended")
		default:
			f := v.check(c, pod)
			result.Containers, result.OK = append(result.Containers, f), result.OK && len(f.Faults) == 0
		}
	}
	return result
}

func (v *verifier) check(c status.Container, pod cgroups.Pod) Finding {
	f := Finding{Namespace: c.Namespace, Pod: c.Pod, Name: c.Name, CPUs: c.CPUs, Faults: []string{}}
	fault := func(format string, args ...any) { f.Faults = append(f.Faults, fmt.Sprintf(format, args...)) }
	if cpus, err := v.tree.EffectiveCPUs(c.Cgroup); err != nil {
		fault("its cpuset cannot be read (%v); check --cgroup-root", err)
	} else if !cpus.Equal(c.CPUs) {
		fault("the kernel runs it on CPUs %s", cmp.Or(cpus.String(), "of its parent"))
	}
	if mems, err := v.tree.Mems(c.Cgroup); err == nil && !c.Mems.IsZero() && !mems.Equal(c.Mems) {
		fault("its memory is on nodes %s, not %s", mems, c.Mems)
	}
	for _, group := range []struct{ name, path string }{{"it", c.Cgroup}, {"its pod", pod.Group}} {
		if quota, _, err := v.tree.Quota(group.path); err == nil && quota != cgroups.NoQuota {
			fault("%s has a CFS quota, so it can be throttled", group.name)
		}
	}
	f.Throttled, f.PodThrottled = v.tree.Throttled(c.Cgroup), v.tree.Throttled(pod.Group)
	partition := v.tree.Partition(c.Cgroup)
	f.Partition = partition.Valid() && partition.CPUs.Equal(c.CPUs)
	if c.Enforcement == config.Partition && !f.Partition {
		fault("its partition is not in force: the kernel says %q", cmp.Or(partition.Kind, "member"))
	}

	own, held := []string{c.Cgroup}, c.CPUs.Union(c.Idle)
	for _, sibling := range v.report.Containers {
		if c.Inherits && sibling.Inherits && path.Dir(sibling.Cgroup) == pod.Group {
			own = append(own, sibling.Cgroup)
		}
	}
	var intruders []string
	for group, cpus := range v.containerGroups(pod.Kubepods) {
		if cpus.Overlaps(held) && !slices.Contains(own, group) {
			intruders = append(intruders, fmt.Sprintf("%s may run on CPUs %s", v.nameOf(group), cpus.Intersect(held)))
		}
	}
	slices.Sort(intruders)
	f.Faults = append(f.Faults, intruders...)

	var ownTasks []cgroups.Task
	for _, group := range own {
		ownTasks = append(ownTasks, v.tree.Tasks(group)...)
	}
	f.Processes = slices.DeleteFunc(on(v.processes, c.CPUs), func(n Neighbour) bool {
		// One of its own that has exited since the scan is in its cgroup no more.
		_, err := os.Stat(filepath.Join(v.proc, strconv.Itoa(n.ID), "cgroup"))
		return err != nil || slices.ContainsFunc(ownTasks, func(t cgroups.Task) bool { return t.PID == n.ID })
	})
	f.KernelThreads, f.Interrupts = on(v.kthreads, c.CPUs), on(v.interrupts, c.CPUs)
	return f
}

// containerGroups walks the tree itself, so that it also finds what the plugin has never heard of.
func (v *verifier) containerGroups(kubepods string) map[string]cpuset.Set {
	if v.occupied != nil {
		return v.occupied
	}
	v.occupied = map[string]cpuset.Set{}
	for _, parent := range []string{kubepods, cgroups.Class(kubepods, cgroups.Burstable), cgroups.Class(kubepods, cgroups.BestEffort)} {
		for _, pod := range v.tree.Children(parent) {
			if _, isPod := cgroups.ParsePod(pod); !isPod {
				continue
			}
			for _, group := range v.tree.Children(pod) {
				if cpus, err := v.tree.EffectiveCPUs(group); err == nil && (v.tree.Occupied(group) || v.nameOf(group) != group) {
					v.occupied[group] = cpus
				}
			}
		}
	}
	return v.occupied
}

func (v *verifier) nameOf(group string) string {
	for _, c := range slices.Concat(v.report.Containers, v.report.Waiting, v.report.Shared) {
		if c.Cgroup == group && c.State != policy.HeldStopped {
			return c.Key()
		}
	}
	return group
}

// Draw returns the result as text.
func (r *Result) Draw() string {
	var page status.Page
	faulty := 0
	for _, f := range r.Containers {
		verdict := "ok"
		if len(f.Faults) > 0 {
			verdict, faulty = "FAIL", faulty+1
		}
		page.Heading("%s %s/%s/%s on CPUs %s", verdict, f.Namespace, f.Pod, f.Name, f.CPUs)
		for _, fault := range f.Faults {
			page.Item("  fault:           ", "%s", fault)
		}
		if len(f.Faults) == 0 {
			page.Item("  other pods:      ", "none may run there")
		}
		page.Item("  other processes: ", "%s", summarize(f.Processes))
		page.Item("  kernel threads:  ", "%s", summarize(f.KernelThreads))
		page.Item("  interrupts:      ", "%s", summarize(f.Interrupts))
		page.Item("  throttled:       ", "in %d periods, its pod in %d", f.Throttled, f.PodThrottled)
		if !f.Partition && len(f.Processes) > 0 && len(f.Faults) == 0 {
			page.Item("  ", "Only enforcement: partition keeps the host's processes off these CPUs.")
		}
	}
	for _, note := range r.Notes {
		page.Heading("Note: %s", note)
	}
	if r.OK {
		page.Heading("The kernel agrees with every assignment (%d checked).", len(r.Containers))
	} else {
		page.Heading("The kernel disagrees with %d of %d assignments.", faulty, len(r.Containers))
	}
	return page.String()
}

// summarize lists every name once, with how many there are of it.
func summarize(neighbours []Neighbour) string {
	counts := map[string]int{}
	var names []string
	for _, n := range neighbours {
		name, _, _ := strings.Cut(n.Name, "/") // kworker/3:1
		if counts[name]++; counts[name] == 1 {
			names = append(names, name)
		}
	}
	for i, name := range names {
		if counts[name] > 1 {
			names[i] += "(" + strconv.Itoa(counts[name]) + ")"
		}
	}
	if len(names) == 0 {
		return "none"
	}
	return strconv.Itoa(len(neighbours)) + ": " + strings.Join(names, ", ")
}
