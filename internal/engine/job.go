package engine

import (
	"context"
	"errors"
	"sync"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
)

// queueLength is never reached by a runtime, which waits most of a second for each event.
const queueLength = 1024

// ErrBusy means that an event was not decided before its context ended.
var ErrBusy = errors.New("it is too busy to answer in time; its status says more")

// Outcome is what the runtime may have to be told after an event.
type Outcome struct {
	View *node.View
	// Subject is for the container that is being created or resized. It is nil if its spec is to stay.
	Subject *enforce.Target
	// Targets are those that have changed, if the event's reply can carry updates.
	Targets []enforce.Target
	// Complete is false if there was no time to wait for Targets. They then come with a later Outcome.
	Complete bool
}

// An event is one change to the node.
type event struct {
	apply func() error
	pod   string // the sandbox that it is about, if any
	// subject, if set, returns Outcome.Subject.
	subject      func(*node.View) *enforce.Target
	takesUpdates bool
	// dropIfLate is set if the runtime is told that the event has failed when its caller stops waiting.
	dropIfLate bool
	// undo, if set, takes the event out of the record after a panic.
	undo func()
}

// A job is an event on its way, and the answer that its caller waits for.
type job struct {
	event
	done chan struct{}

	mu          sync.Mutex
	outcome     Outcome // guarded by mu
	err         error   // guarded by mu
	left        bool    // guarded by mu; the caller waits no more
	refusedLate bool    // guarded by mu; it has left with an error
}

func newJob(ev event) *job { return &job{event: ev, done: make(chan struct{}), err: ErrBusy} }

// submit waits for an event until ctx ends. One that is decided by then is answered, while its
// cgroups are still being written. One that is not gives ErrBusy, and takes place later.
func (e *Engine) submit(ctx context.Context, ev event) (Outcome, error) {
	j := newJob(ev)
	select {
	case e.queue <- j:
	default:
		return Outcome{}, ErrBusy
	}
	select {
	case <-j.done:
	case <-ctx.Done():
	case <-e.stopped:
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.left, j.refusedLate = true, j.err != nil
	return j.outcome, j.err
}

// tell submits an event that cannot be refused. If it is late, it is only late.
func (e *Engine) tell(ctx context.Context, pod string, apply func()) error {
	_, err := e.submit(ctx, event{pod: pod, apply: infallible(apply)})
	return unlessBusy(err)
}

func infallible(apply func()) func() error {
	return func() error {
		apply()
		return nil
	}
}

func unlessBusy(err error) error {
	if errors.Is(err, ErrBusy) {
		return nil
	}
	return err
}

func (j *job) subjectIn(view *node.View) *enforce.Target {
	if j.subject == nil {
		return nil
	}
	return j.subject(view)
}

func (j *job) abandoned() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.left
}

// decided leaves the answer that serves if the caller cannot wait for the rest.
func (j *job) decided(outcome Outcome, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.outcome, j.err = outcome, err
}

// fail reports whether the runtime will hear that the event has failed. Its caller may have left with another answer.
func (j *job) fail(err error) (heard bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.left {
		return j.dropIfLate && j.refusedLate
	}
	j.outcome, j.err = Outcome{}, err
	return true
}

// finish calls answer only if the caller will get what it returns, so that no Target is taken and lost.
func (j *job) finish(answer func() (Outcome, error)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.left {
		j.outcome, j.err = answer()
	}
	close(j.done)
}
