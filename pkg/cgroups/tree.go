// Package cgroups knows the paths and quirks of the kernel's cgroups and of the
// cgroupfs and systemd drivers.
//
// A group is named by its path below the tree's root, such as
// "/kubepods/burstable/pod1234", whichever hierarchies it is in.
package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nri-cpupin/nri-cpupin/internal/sys/kernel"
)

// Tree is the cgroup hierarchies below one directory. It is safe for concurrent use.
type Tree struct {
	kernel      kernel.Kernel
	hierarchies []string
	v2First     []string // the same, in the order in which they tell most cheaply of a task
	cpuset, cpu string   // the hierarchies that have these controllers, if any
	unified     bool     // cgroup v2 alone
	systemd     *systemd
}

// Open finds the hierarchies at root: cgroup v2, a directory of v1 hierarchies,
// or a subtree of any one. A root with none gives a Tree that is Empty.
func Open(root string) *Tree { return OpenOn(kernel.Linux{}, root) }

// OpenOn is Open on a given kernel.
func OpenOn(k kernel.Kernel, root string) *Tree {
	t := &Tree{kernel: k, unified: k.Exists(root, "cgroup.controllers")}
	isGroup := func(dir string) bool {
		return t.kernel.Exists(dir, "cgroup.procs") || t.kernel.Exists(dir, "cgroup.controllers") || t.kernel.Exists(dir, "cpuset.cpus")
	}
	if isGroup(root) {
		t.hierarchies = []string{root}
	} else {
		entries, _ := os.ReadDir(root)
		for _, entry := range entries {
			// "cpu" and "cpuacct" are links to "cpu,cpuacct".
			if dir, err := filepath.EvalSymlinks(filepath.Join(root, entry.Name())); err == nil && isGroup(dir) && !slices.Contains(t.hierarchies, dir) {
				t.hierarchies = append(t.hierarchies, dir)
			}
		}
	}
	for _, dir := range t.hierarchies {
		if t.kernel.Exists(dir, "cgroup.controllers") {
			t.v2First = slices.Insert(t.v2First, 0, dir)
		} else {
			t.v2First = append(t.v2First, dir)
		}
		var controllers []string
		if t.unified {
			list, _ := t.kernel.Read(dir, "cgroup.controllers")
			controllers = strings.Fields(list)
		}
		if slices.Contains(controllers, "cpuset") || t.kernel.Exists(dir, "cpuset.cpus") {
			t.cpuset = dir
		}
		if slices.Contains(controllers, "cpu") || t.kernel.Exists(dir, "cpu.cfs_quota_us") {
			t.cpu = dir
		}
	}
	// systemd's unit names mean this tree only if it is the machine's whole tree.
	if !t.Empty() && t.isMachineRoot(t.hierarchies[0]) && t.kernel.Exists(kernel.SystemdDir, "private") {
		t.systemd = newSystemd(k)
	}
	return t
}

func (t *Tree) isMachineRoot(dir string) bool {
	return t.kernel.Exists(dir, "release_agent") || t.kernel.Exists(dir, "cgroup.controllers") && !t.kernel.Exists(dir, "cgroup.type")
}

// ForPolling returns the same tree for one goroutine that reads a few files again and again, as in kernel.Polling.
func (t *Tree) ForPolling() *Tree {
	polling := *t
	if t.kernel == (kernel.Linux{}) {
		polling.kernel = &kernel.Polling{}
	}
	return &polling
}

// Empty reports whether there is no hierarchy.
func (t *Tree) Empty() bool { return len(t.hierarchies) == 0 }

// HasCPUSets reports whether the cpuset controller is there.
func (t *Tree) HasCPUSets() bool { return t.cpuset != "" }

// Nests reports whether a group's cpuset bounds every group below it, whatever
// they name. So it is on v2; on v1 a parent cannot be narrower than a child.
func (t *Tree) Nests() bool { return t.unified && t.HasCPUSets() }

// String names the cgroup version.
func (t *Tree) String() string {
	switch {
	case t.Empty():
		return "no cgroup tree"
	case t.unified:
		return "cgroup v2"
	}
	return "cgroup v1"
}

// Exists reports whether some hierarchy has the group.
func (t *Tree) Exists(group string) bool {
	return group != "" && slices.ContainsFunc(t.hierarchies, func(dir string) bool { return t.kernel.Exists(dir, group) })
}

// Children returns the groups directly below group that can have a cpuset.
func (t *Tree) Children(group string) []string {
	if t.cpuset == "" || group == "" {
		return nil
	}
	names := t.kernel.Subdirs(filepath.Join(t.cpuset, group))
	for i, name := range names {
		names[i] = group + "/" + name
	}
	return names
}

// Gone reports whether err means that the group, or its controller, is not there.
func Gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

// Forbidden reports whether err is the kernel's refusal to let a process write the
// root of its own cgroup namespace, which is its container's group.
func Forbidden(err error) bool { return errors.Is(err, unix.EPERM) }

// dir returns a group's directory in a hierarchy, or one that never exists.
func dir(hierarchy, group string) string {
	if hierarchy == "" || group == "" {
		return ""
	}
	return hierarchy + group
}

func (t *Tree) write(dir, name, value string) error {
	if err := t.kernel.Write(dir, name, value); err != nil {
		return fmt.Errorf("writing %q: %w", value, err)
	}
	return nil
}
