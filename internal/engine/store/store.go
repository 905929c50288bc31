// Package store knows what the checkpoint says at start, and when it has to be saved.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/problems"
	"github.com/nri-cpupin/nri-cpupin/internal/settings"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/bounded"
	"github.com/nri-cpupin/nri-cpupin/pkg/checkpoint"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

const (
	topic = "checkpoint"
	// releasedName is the checkpoint once its CPUs have been given back. They are then only a preference.
	releasedName = "released.json"
	// loadTime is how long a hanging disk may keep the plugin from starting.
	loadTime = 5 * time.Second
)

// Store is not safe for concurrent use, but for Lost.
type Store struct {
	path     string
	host     checkpoint.Host
	problems *problems.Board
	writer   *checkpoint.Writer
	loaded

	last     checkpoint.Checkpoint
	revision uint64 // of the state that it was made from
	stale    bool
	failed   bool
	errors   int
	written  atomic.Bool // the file should be there
}

type loaded struct {
	found    checkpoint.Checkpoint
	invalid  error
	released checkpoint.Checkpoint // read only if there is no checkpoint
}

// Open reads the state directory, and changes nothing.
func Open(stateDir string, online cpuset.Set, board *problems.Board) (*Store, error) {
	host, err := checkpoint.ThisHost(online)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(stateDir, checkpoint.FileName)
	result, finished := bounded.Start(func() (l loaded) {
		l.found, l.invalid = checkpoint.Load(path, host)
		if errors.Is(l.invalid, fs.ErrNotExist) {
			l.released, _ = checkpoint.Load(filepath.Join(stateDir, releasedName), host) // it is only a preference
		}
		return l
	}).Wait(loadTime)
	if !finished {
		result.invalid = checkpoint.ErrSlowDisk
	}
	return &Store{path: path, host: host, problems: board, writer: checkpoint.NewWriter(path), loaded: result}, nil
}

// Found reports whether Open found a file of this boot, valid or not.
func (s *Store) Found() bool {
	return !errors.Is(s.invalid, fs.ErrNotExist) && !errors.Is(s.invalid, checkpoint.ErrEarlierBoot)
}

// Before returns what that file tells of earlier settings.
func (s *Store) Before() settings.Before {
	return settings.Before{Reserved: s.found.Reserved, Damaged: s.Found() && s.found.Reserved.IsZero()}
}

// Start returns what is valid of that file, and moves an invalid one aside.
func (s *Store) Start(now time.Time, in *node.Settings, log logrus.FieldLogger) (checkpoint.Checkpoint, error) {
	start := checkpoint.Checkpoint{BootID: s.host.BootID}
	switch {
	case errors.Is(s.invalid, fs.ErrNotExist):
		start.Snapshot = s.released.AfterReboot()
	case errors.Is(s.invalid, checkpoint.ErrEarlierBoot):
		start.Snapshot = s.found.AfterReboot()
		log.Info("ignoring the checkpoint: it is from an earlier boot")
	case s.invalid == nil && in.MayEnforce():
		start = s.found
	case s.invalid == nil:
		start.Snapshot = s.found.WithoutPods()
	case !in.MayEnforce():
	case in.Config.OnInvalidCheckpoint == "fail" && !in.Resetting:
		return start, fmt.Errorf("the checkpoint %s is invalid: %w. Delete it, or set onInvalidCheckpoint: repair; "+
			"either way the assignments are rebuilt from the running containers, with no drain", s.path, s.invalid)
	default:
		s.keepAside(now, log.WithField("why", s.invalid.Error()))
		if errors.Is(s.invalid, checkpoint.ErrCPUsChanged) {
			start = s.found // policy.Restore takes out the CPUs that have gone
		}
	}
	start.Hostname = s.host.Hostname
	s.last = start
	return start, nil
}

func (s *Store) keepAside(now time.Time, log *logrus.Entry) {
	s.errors++
	if !errors.Is(s.invalid, checkpoint.ErrSlowDisk) {
		aside, err := checkpoint.KeepAside(s.path, now)
		log = log.WithField("keptAs", aside)
		if err != nil {
			log = log.WithError(err)
		}
	}
	log.Warn("the checkpoint is invalid: rebuilding the assignments")
}

// Snapshot returns the state as of Start or the last Save.
func (s *Store) Snapshot() policy.Snapshot { return s.last.Snapshot }

// Errors counts invalid files and failed saves.
func (s *Store) Errors() int { return s.errors }

// MarkStale has the next Save write.
func (s *Store) MarkStale() { s.stale = true }

// Retry is MarkStale if the last write has failed.
func (s *Store) Retry() { s.stale = s.stale || s.failed }

// Save notes the state, and writes it if it has changed and is in force. A failure fails no container.
func (s *Store) Save(state *policy.State, withheld *cpuset.Set, in *node.Settings) {
	if state.Revision() == s.revision && withheld == s.last.Withheld && !s.stale {
		return
	}
	s.revision, s.stale = state.Revision(), false
	s.last.Snapshot, s.last.Withheld = state.Snapshot(), withheld
	if !in.Enforcing() || in.Resetting {
		return
	}
	err := s.writer.Save(s.last)
	s.failed = err != nil
	if s.failed {
		s.errors++
	}
	s.written.Store(err == nil)
	s.problems.SetError(topic, "the checkpoint cannot be saved; pinning continues", err)
}

// Lost reports whether somebody has removed the file. It waits for the disk.
func (s *Store) Lost() bool {
	if !s.written.Load() {
		return false
	}
	_, err := os.Stat(s.path)
	return errors.Is(err, fs.ErrNotExist)
}

// Discard deletes the file.
func (s *Store) Discard() {
	s.problems.SetError(topic, "the checkpoint is out of date and cannot be removed", s.takeAway(func() error { return os.Remove(s.path) }))
}

// Retire keeps the file only as a preference. It is the last step of a release, during which nothing is saved.
func (s *Store) Retire() error {
	return s.takeAway(func() error { return os.Rename(s.path, filepath.Join(filepath.Dir(s.path), releasedName)) })
}

// ForgetRetired deletes what Retire has left.
func ForgetRetired(stateDir string) error { return os.RemoveAll(filepath.Join(stateDir, releasedName)) }

func (s *Store) takeAway(how func() error) error {
	s.written.Store(false)
	err, finished := bounded.Start(how).Wait(checkpoint.Patience)
	switch {
	case !finished:
		return checkpoint.ErrSlowDisk
	case errors.Is(err, fs.ErrNotExist):
		return nil
	}
	return err
}
