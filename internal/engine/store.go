package engine

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/nri-cpupin/nri-cpupin/internal/bounded"
	"github.com/nri-cpupin/nri-cpupin/pkg/checkpoint"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

const checkpointTopic = "checkpoint"

// store is the checkpoint.
type store struct {
	path     string
	writer   *checkpoint.Writer
	saved    checkpoint.Checkpoint // as last loaded or saved
	revision uint64                // of the state that it was made from
	stale    bool                  // it must be saved whatever the revision
}

// SaveAgain writes the checkpoint, whose file has been lost.
func (e *Engine) SaveAgain(ctx context.Context) {
	_ = e.tell(ctx, "", func() { e.store.stale = true }) // only a panic fails it, which is logged
}

// save writes the checkpoint if the state has changed. A failure fails no container: the next Tick tries again.
func (e *Engine) save() {
	s := &e.store
	if e.state.Revision() == s.revision && !s.stale {
		return
	}
	s.revision, s.stale = e.state.Revision(), false
	s.saved.Snapshot, s.saved.Withheld = e.state.Snapshot(), e.machine.withheld
	if !e.settings.Enforcing() || e.settings.Resetting {
		return
	}
	err := s.writer.Save(s.saved)
	if err != nil {
		e.counters.CheckpointErrors++
	}
	e.Problems.SetError(checkpointTopic, "the checkpoint cannot be saved; pinning goes on", err)
}

func (e *Engine) discardCheckpoint() {
	e.Problems.SetError(checkpointTopic, "the checkpoint is out of date and cannot be removed", e.store.remove())
}

func (s *store) remove() error {
	err, finished := bounded.Start(func() error { return os.Remove(s.path) }).Wait(checkpoint.Patience)
	switch {
	case !finished:
		return checkpoint.ErrSlowDisk
	case errors.Is(err, fs.ErrNotExist):
		return nil
	}
	return err
}

// RemoveCheckpoint is the last step of a reset, during which nothing is saved.
func (e *Engine) RemoveCheckpoint() error { return e.store.remove() }

// onlyDraining returns a snapshot in which no pod holds CPUs, and ended containers' tasks still do.
func onlyDraining(snap policy.Snapshot) policy.Snapshot {
	snap.Pods = nil
	return snap
}
