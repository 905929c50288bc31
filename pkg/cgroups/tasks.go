package cgroups

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/cgroups/v3"
)

// Task is a process in a cgroup. Name and State are empty if it cannot be seen
// from this PID namespace.
type Task struct {
	PID   int    `json:"pid"`
	Name  string `json:"name"`
	State string `json:"state"`
}

// Occupied reports whether a task is in the group or below it, in any hierarchy.
// What cannot be read counts as occupied.
func (t *Tree) Occupied(group string) bool {
	return slices.ContainsFunc(t.v2First, func(hierarchy string) bool {
		// Unlike the list of tasks, this also counts one that is half-way out.
		if events, err := t.kernel.Read(dir(hierarchy, group), "cgroup.events"); err == nil {
			return strings.Contains(events, "populated 1")
		}
		return t.anyBelow(dir(hierarchy, group), func(pids string, err error) bool { return pids != "" || err != nil })
	})
}

// anyBelow gives the list of tasks of a directory and of each below it to found, until that returns true.
func (t *Tree) anyBelow(dir string, found func(pids string, err error) bool) bool {
	pids, err := t.kernel.Read(dir, "cgroup.procs")
	if Gone(err) && !t.kernel.Exists(dir, ".") {
		return false
	}
	if Gone(err) {
		err = nil
	}
	return found(pids, err) || slices.ContainsFunc(t.kernel.Subdirs(dir), func(child string) bool { return t.anyBelow(dir+"/"+child, found) })
}

// Tasks returns the processes in the group and below it, in any hierarchy.
func (t *Tree) Tasks(group string) []Task {
	var pids []int
	for _, hierarchy := range t.hierarchies {
		t.anyBelow(dir(hierarchy, group), func(list string, _ error) bool {
			for text := range strings.FieldsSeq(list) {
				if pid, err := strconv.Atoi(text); err == nil {
					pids = append(pids, pid)
				}
			}
			return false
		})
	}
	slices.Sort(pids)
	var tasks []Task
	for _, pid := range slices.Compact(pids) {
		status := ProcStatus("/proc/" + strconv.Itoa(pid))
		task := Task{pid, status["Name"], status["State"]}
		if t.frozen(pid, group) {
			task.State = "frozen" // /proc shows it as merely asleep
		}
		tasks = append(tasks, task)
	}
	return tasks
}

// frozen reports whether the process's own cgroup, at or below group, is frozen.
func (t *Tree) frozen(pid int, group string) bool {
	legacy, unified, _ := cgroups.ParseCgroupFileUnified("/proc/" + strconv.Itoa(pid) + "/cgroup")
	// These paths are relative to our cgroup namespace, so only what follows the group's name is of use.
	name := group[strings.LastIndex(group, "/")+1:]
	return slices.ContainsFunc(t.hierarchies, func(hierarchy string) bool {
		_, below, _ := strings.Cut(legacy["freezer"], name)
		state, _ := t.kernel.Read(dir(hierarchy, group+below), "freezer.state")
		_, below, _ = strings.Cut(unified, name)
		events, _ := t.kernel.Read(dir(hierarchy, group+below), "cgroup.events")
		return state == "FROZEN" || strings.Contains(events, "frozen 1")
	})
}

// ProcStatus returns the fields of the status file in a directory of /proc, or none if the task is gone.
func ProcStatus(dir string) map[string]string {
	data, _ := os.ReadFile(dir + "/status")
	fields := map[string]string{}
	for line := range strings.Lines(string(data)) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			fields[key] = strings.TrimSpace(value)
		}
	}
	return fields
}
