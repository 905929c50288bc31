package cgroups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"strings"
	"sync"

	"github.com/nri-cpupin/nri-cpupin/internal/kernel"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// systemd queues the values that were written to slices behind systemd's back. It
// rewrites a unit's cgroup from its own properties at every reload, so it must be
// told; it can take seconds to answer, so no writer waits for that.
//
// It is never told of a scope. Setting any property applies all of them again, which
// resets a container's memory.oom.group and takes away the devices that a hook gave it.
type systemd struct {
	kernel kernel.Kernel
	wake   chan struct{}

	mu     sync.Mutex
	untold map[unitProperty]any // guarded by mu
}

type unitProperty struct{ dir, name string }

func newSystemd(k kernel.Kernel) *systemd {
	return &systemd{kernel: k, wake: make(chan struct{}, 1), untold: map[unitProperty]any{}}
}

func (s *systemd) remember(dir, property string, value any) {
	if s == nil || !strings.HasSuffix(dir, ".slice") {
		return
	}
	s.mu.Lock()
	s.untold[unitProperty{dir, property}] = value
	s.mu.Unlock()
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *systemd) next() (key unitProperty, value any, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, value = range maps.All(s.untold) {
		delete(s.untold, key)
		return key, value, true
	}
	return key, nil, false
}

func (s *systemd) putBack(key unitProperty, value any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, newer := s.untold[key]; !newer {
		s.untold[key] = value
	}
}

// HasSystemd reports whether systemd manages this tree and can be reached.
func (t *Tree) HasSystemd() bool { return t.systemd != nil }

// Written signals that TellSystemd has work. Without systemd it never does.
func (t *Tree) Written() <-chan struct{} {
	if t.systemd == nil {
		return nil
	}
	return t.systemd.wake
}

// TellSystemd makes systemd remember what was written to its slices' cgroups.
// What it could not deliver, or what systemd refused, stays queued.
func (t *Tree) TellSystemd(ctx context.Context) error {
	if t.systemd == nil {
		return nil
	}
	return t.kernel.WithSystemd(ctx, t.systemd.deliver)
}

func (s *systemd) deliver(set kernel.SetProperty) (err error) {
	failed := map[unitProperty]any{}
	for key, value, ok := s.next(); ok; key, value, ok = s.next() {
		delete(failed, key)
		if !s.kernel.Exists(key.dir, ".") {
			continue // systemd would keep a drop-in for a slice that is gone
		}
		unit := path.Base(key.dir)
		failure := set(unit, key.name, value)
		if failure == nil || !s.kernel.Exists(key.dir, ".") {
			continue
		}
		failed[key], err = value, fmt.Errorf("setting %s of %s: %w", key.name, unit, failure)
		if !errors.Is(failure, kernel.ErrRefused) {
			break
		}
	}
	for key, value := range failed {
		s.putBack(key, value)
	}
	return err
}

// SystemdRestoresCPUs reports whether somebody has set AllowedCPUs on a group's scope
// since it was made, so that a reload brings that value back.
func (t *Tree) SystemdRestoresCPUs(group string) bool {
	return t.systemd != nil && t.kernel.Exists(kernel.SystemdDir+"/transient", path.Base(group)+".d/50-AllowedCPUs.conf")
}

func bitmask(set cpuset.Set) []byte {
	mask := []byte{}
	for id := range set.All() {
		mask = append(mask, make([]byte, id/8+1-len(mask))...)
		mask[id/8] |= 1 << (id % 8)
	}
	return mask
}
