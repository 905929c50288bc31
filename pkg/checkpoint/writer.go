package checkpoint

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// Patience is the longest that Save waits for the disk.
	Patience = 400 * time.Millisecond
	// flushDelay lets a pod's burst of writes end first: they would queue behind an fsync.
	flushDelay = time.Second
)

// ErrSlowDisk means that a write has not finished. It goes on in the background.
var ErrSlowDisk = fmt.Errorf("the disk has not answered within %v", Patience)

// Writer saves checkpoints without ever letting a disk hold up its caller.
// It is safe for concurrent use.
type Writer struct {
	path    string
	step    step
	flusher *time.Timer

	mu       sync.Mutex
	next     *save // guarded by mu; newer data takes the place of its own
	writing  bool  // guarded by mu
	stalled  bool  // guarded by mu; a caller has given up on the write in progress
	flushing bool  // guarded by mu
	flushErr error // guarded by mu
}

type save struct {
	data []byte
	err  error // set before done is closed
	done chan struct{}
}

// NewWriter returns a Writer for the file at path.
func NewWriter(path string) *Writer {
	w := &Writer{path: path, step: direct}
	w.flusher = time.AfterFunc(time.Hour, func() { _ = w.Flush() })
	w.flusher.Stop()
	return w
}

// Save replaces the file, and flushes it a little later. With a nil error the
// checkpoint survives the death of this process. It also reports a failed flush.
func (w *Writer) Save(c Checkpoint) error {
	data, err := Encode(c)
	if err != nil {
		return err
	}
	w.mu.Lock()
	if w.next == nil {
		w.next = &save{done: make(chan struct{})}
	}
	s, stalled, flushErr := w.next, w.stalled, w.flushErr
	s.data = data
	w.flushErr = nil
	if !w.writing {
		w.writing = true
		go w.write()
	}
	w.mu.Unlock()
	if stalled {
		return errors.Join(ErrSlowDisk, flushErr)
	}
	timeout := time.NewTimer(Patience)
	defer timeout.Stop()
	select {
	case <-s.done:
		return errors.Join(s.err, flushErr)
	case <-timeout.C:
		w.mu.Lock()
		defer w.mu.Unlock()
		w.stalled = w.writing
		return errors.Join(ErrSlowDisk, flushErr)
	}
}

func (w *Writer) write() {
	for {
		w.mu.Lock()
		s := w.next
		w.next = nil
		if s == nil {
			w.writing, w.stalled = false, false
			w.mu.Unlock()
			w.flusher.Reset(flushDelay)
			return
		}
		w.mu.Unlock()
		s.err = replace(w.path, s.data, w.step)
		close(s.done)
	}
}

// Flush waits until the file is on the disk, unless another flush is doing so.
func (w *Writer) Flush() error {
	w.mu.Lock()
	busy := w.flushing
	w.flushing = true
	w.mu.Unlock()
	if busy {
		w.flusher.Reset(flushDelay)
		return nil
	}
	err := flush(w.path, w.step)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushing, w.flushErr = false, err
	return err
}
