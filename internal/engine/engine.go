// Package engine applies events to the policy, one at a time. Each is decided, saved
// and enforced, and then the next View is published.
package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/problems"
	"github.com/nri-cpupin/nri-cpupin/internal/settings"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Params is what an Engine needs from outside.
type Params struct {
	Tree     *cgroups.Tree
	Problems *problems.Board
	Log      logrus.FieldLogger
	Now      func() time.Time
	// WorkTime is how long one event may work on other pods' cgroups. The rest is done between events.
	WorkTime time.Duration
	// Governors returns the cpufreq governors that the CPUs offer.
	Governors func() []string
	// Publish is given each new View. It must not block.
	Publish func(*node.View)
}

// Engine is safe for concurrent use.
type Engine struct {
	Params
	queue     chan *job
	stop      context.CancelFunc
	stopped   chan struct{}
	view      atomic.Pointer[node.View]
	busySince atomic.Pointer[time.Time] // nil between events

	// Only the goroutine of work touches these. It stands in for a lock, since
	// a caller can stop waiting for a goroutine, and not for a lock.
	inputs   settings.Inputs
	settings *node.Settings
	rival    rival
	runtime  node.Runtime
	machine  machine
	record   record
	state    *policy.State
	store    store
	enforcer *enforce.Enforcer
	resizes  map[string]pendingResize // by container ID
	refusals []node.Notice            // replaced, never written
	counters node.Counters
	// governors is what the CPUs offered when they were last asked.
	governors []string
	// conversionVotes counts the pods that bear out each way to convert a request to a weight.
	conversionVotes map[int]int
}

// New makes the first state, and changes nothing on the node. The Engine must be closed.
func New(params Params, boot *Boot, inputs settings.Inputs) (*Engine, error) {
	e := &Engine{
		Params: params, queue: make(chan *job, queueLength), stopped: make(chan struct{}),
		inputs: inputs, settings: &node.Settings{}, machine: boot.machine, record: newRecord(),
		resizes: map[string]pendingResize{}, conversionVotes: map[int]int{},
	}
	e.resolveSettings()
	if err := e.restore(boot); err != nil {
		return nil, err
	}
	e.enforcer = enforce.New(e.Tree, e.Problems, e.Log, e.Now, e.guard)
	e.publish(e.nextView())
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	go e.work(ctx)
	return e, nil
}

// Close waits a short while for the event in hand, and changes nothing on the node.
func (e *Engine) Close() {
	e.stop()
	select {
	case <-e.stopped:
	case <-time.After(time.Second):
	}
}

// Finish waits for the cgroup writes that are left, and returns the failures that the runtime cannot make up for.
func (e *Engine) Finish(ctx context.Context) error {
	errUnfinished := errors.New("unfinished")
	for {
		_, err := e.submit(ctx, event{apply: func() error {
			if e.enforcer.Busy() {
				return errUnfinished
			}
			return e.enforcer.Failures()
		}})
		if !errors.Is(err, errUnfinished) || ctx.Err() != nil {
			return err
		}
	}
}

// Check returns the first invariant of the policy that is broken.
func (e *Engine) Check(ctx context.Context) error {
	_, err := e.submit(ctx, event{apply: func() error { return e.state.Check() }})
	return err
}

// View returns the latest View.
func (e *Engine) View() *node.View { return e.view.Load() }

// BusyFor returns how long the event in hand has taken so far.
func (e *Engine) BusyFor() time.Duration {
	if since := e.busySince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

func (e *Engine) work(ctx context.Context) {
	defer close(e.stopped)
	defer e.enforcer.Close()
	for ctx.Err() == nil {
		// A chore that panics is not tried again before the next event.
		if len(e.queue) == 0 && e.hasChores() && e.run(newJob(event{apply: e.surveySome})) == nil {
			continue
		}
		select {
		case <-ctx.Done():
		case j := <-e.queue:
			_ = e.run(j) // its caller has it
		}
	}
}

func (e *Engine) hasChores() bool { return e.enforcer.Busy() || len(e.record.unsurveyed) > 0 }

// run takes one event all its way. A panic fails that event alone, and is returned.
func (e *Engine) run(j *job) error {
	e.busySince.Store(new(time.Now()))
	defer e.busySince.Store(nil)
	if j.dropIfLate && j.abandoned() {
		return nil
	}
	before := e.store.saved.Snapshot
	err := e.guard(func() { e.carryOut(j) })
	if err == nil {
		return nil
	}
	// The record is the runtime's word, and stays. The policy's state may be half changed, and is made anew.
	if j.fail(err) {
		_ = e.guard(j.undo)
	}
	if e.guard(func() { e.rebuild(before) }) != nil {
		_ = e.guard(func() { e.restoreState(before) })
	}
	_ = e.guard(func() { e.conclude(newJob(event{}), nil) })
	j.finish(func() (Outcome, error) { return Outcome{}, err })
	return err
}

func (e *Engine) guard(step func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			e.counters.Panics++
			e.Log.WithField("stack", string(debug.Stack())).Errorf("internal error: %v", cause)
			err = fmt.Errorf("internal error, which its log describes: %v", cause)
		}
	}()
	if step != nil {
		step()
	}
	return nil
}

func (e *Engine) carryOut(j *job) {
	if e.machine.mayHaveChanged() { // any event may hand out CPUs
		e.readTopology()
	}
	e.conclude(j, j.apply())
}

// workTimeFor keeps a backlog from slowing every event. Only a pod with CPUs of its own waits for the others.
func (e *Engine) workTimeFor(pod *node.Pod) time.Duration {
	if e.enforcer.Busy() && (pod == nil || pod.Holding.CPUs.IsZero()) {
		return e.WorkTime / 8
	}
	return e.WorkTime
}

// conclude does what follows from a decision: save, enforce, publish, answer.
func (e *Engine) conclude(j *job, refusal error) {
	synchronized := e.runtime.Synchronizations > 0
	if synchronized {
		e.advance()
		e.save()
	}
	view := e.nextView()
	j.decided(Outcome{View: view, Subject: j.subjectIn(view)}, refusal)
	if synchronized {
		e.enforcer.Apply(view, j.pod, time.Now().Add(e.workTimeFor(view.Pod(j.pod))))
	}
	e.publish(view)
	j.finish(func() (Outcome, error) {
		outcome := Outcome{View: view, Subject: j.subjectIn(view), Complete: true}
		// A runtime drops the updates that come with an error.
		if j.takesUpdates && refusal == nil {
			outcome.Targets = e.enforcer.TakeTargets()
		}
		return outcome, refusal
	})
}
