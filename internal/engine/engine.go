// Package engine applies events one at a time. Each is decided, saved and enforced, and
// then the next View is published. What it knows is kept by the packages below it.
package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/machine"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/store"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/problems"
	"github.com/nri-cpupin/nri-cpupin/internal/settings"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Params is what an Engine needs from outside. It takes over Machine and Store.
type Params struct {
	Machine  *machine.Machine
	Store    *store.Store
	Tree     *cgroups.Tree
	Problems *problems.Board
	Log      logrus.FieldLogger
	Now      func() time.Time
	// Governors returns the cpufreq governors that the CPUs offer.
	Governors func() []string
	// Publish is given each new View. It must not block.
	Publish func(*node.View)
}

const (
	// workTime is how long one event may work on other pods' cgroups. The rest is done between events.
	workTime   = ReplyTime * 2 / 5
	surveyTime = workTime / 4
	// answerTime is what an event that waits for other pods' cgroups leaves for its own.
	answerTime = ReplyTime / 6
)

// Engine is safe for concurrent use.
type Engine struct {
	Params
	queue *queue
	stop  context.CancelFunc
	begin func() // lets an engine that has waited for the kubelet's settings work
	view  atomic.Pointer[node.View]
	// decided is the View that is being enforced, or else the published one.
	decided atomic.Pointer[node.View]
	// nextInputs is beside the queue, so that no change of the settings is lost.
	nextInputs atomic.Pointer[settings.Inputs]
	confining  atomic.Int64 // writes that callers make for late starts

	// Only the goroutine of work touches these. It replaces a lock, since
	// a caller can stop waiting for a goroutine, and not for a lock.
	owners    *owners
	enforcer  *enforce.Enforcer
	delivered bool // the last Targets went into a reply
}

// New makes the first state, and changes nothing on the node. The Engine must be closed.
// While the kubelet's settings are unread it decides nothing: every event is late until Reconfigure brings them.
func New(params Params, inputs settings.Inputs) (*Engine, error) {
	o, err := newOwners(params, inputs)
	if err != nil {
		return nil, err
	}
	e := &Engine{Params: params, queue: newQueue(), owners: o, enforcer: enforce.New(params.Tree, params.Problems, params.Log, params.Now)}
	e.publish(e.enforce(enforce.Order{}, time.Time{}))
	ctx, stop := context.WithCancel(context.Background())
	begun := make(chan struct{})
	e.stop, e.begin = stop, sync.OnceFunc(func() { close(begun) })
	e.queue.held.Store(inputs.KubeletUnread)
	if !inputs.KubeletUnread {
		e.begin()
	}
	go e.work(ctx, begun)
	return e, nil
}

// Close waits a short while for the current event, and changes nothing on the node.
func (e *Engine) Close() {
	e.stop()
	select {
	case <-e.queue.stopped:
	case <-time.After(time.Second):
	}
}

// Finish waits for the cgroup writes that are left. It returns the failures of a release that the runtime cannot make up for.
func (e *Engine) Finish(ctx context.Context) error {
	errUnfinished := errors.New("unfinished")
	for {
		_, err := e.queue.submit(ctx, &job{apply: func(o *owners) error {
			if o.enforced.Busy {
				return errUnfinished
			}
			return o.enforced.Failures
		}})
		if !errors.Is(err, errUnfinished) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

// View returns the latest View.
func (e *Engine) View() *node.View { return e.view.Load() }

// Newest returns the last View that was decided on, with what was last known of its enforcement.
func (e *Engine) Newest() *node.View {
	view := *e.decided.Load()
	view.Enforcement = e.View().Enforcement
	return &view
}

func (e *Engine) work(ctx context.Context, begun <-chan struct{}) {
	defer close(e.queue.stopped)
	defer e.enforcer.Close()
	select {
	case <-ctx.Done():
	case <-begun:
	}
	e.queue.held.Store(false)
	for ctx.Err() == nil {
		e.queue.reportLoss()
		if len(e.queue.jobs) == 0 && (e.owners.enforced.Busy || e.owners.pods.Unsurveyed()) {
			chore := newJob(enforce.Order{}, func(o *owners) { o.pods.Survey(surveyTime) })
			chore.state = passedLate
			if e.run(chore) == nil {
				continue // one that panics is not tried again before the next event
			}
		}
		select {
		case <-ctx.Done():
		case j := <-e.queue.jobs:
			_ = e.run(j) // its caller has it
		}
	}
}

// run takes one event all its way. A panic fails that event alone, and is returned.
func (e *Engine) run(j *job) error {
	e.queue.busySince.Store(new(time.Now()))
	defer e.queue.busySince.Store(nil)
	o, guard := e.owners, e.Problems.Guard
	before := o.store.Snapshot()
	err := guard(func() { e.carryOut(j) })
	if err == nil {
		return nil
	}
	// The inventory is what the runtime has said, and stays. The policy's state may be half changed, and is made anew.
	if j.undo != nil && j.insist() {
		_ = guard(func() { j.undo(o) })
	}
	rebuild := func() {
		o.restore(before)
		o.adoptAll()
	}
	if guard(rebuild) != nil {
		_ = guard(func() { o.restore(before) })
	}
	_ = guard(func() { e.publish(e.enforce(enforce.Order{}, time.Time{})) })
	j.answer(func() (Outcome, error) { return Outcome{}, err })
	return err
}

// carryOut is the order of steps: decide, save, enforce, and only then answer.
func (e *Engine) carryOut(j *job) {
	o := e.owners
	if inputs := e.nextInputs.Swap(nil); inputs != nil {
		was := o.mode.Settings().Options.Burstable
		o.mode.SetInputs(*inputs)
		o.followSettings()
		if is := o.mode.Settings().Options.Burstable; is == policy.AllBurstable && was != is && o.runtime.Synchronizations > 0 {
			e.queue.askForInventory() // only the runtime knows the devices of the running containers
		}
	}
	if o.machine.MayHaveChanged() { // any event may hand out CPUs
		o.followMachine(true)
		e.readmit()
	}
	o.resizes.Review()
	refusal := j.apply(o)
	e.readmit()
	if refusal != nil {
		j.order = enforce.Order{Pod: j.order.Pod} // a runtime drops the updates that come with an error
	}
	view := e.enforce(j.order, j.deadline)
	takeBack := func() {
		j.undo(o)
		view = e.enforce(enforce.Order{Pod: j.order.Pod}, time.Time{})
	}
	if !e.mayRun(j) {
		refusal = ErrLate
		takeBack()
	}
	accept := func() {
		if refusal == nil && j.accept != nil {
			j.accept(o)
		}
		e.publish(view)
	}
	switch j.answer(func() (Outcome, error) {
		accept()
		if errors.Is(refusal, ErrLate) {
			e.queue.refused.Add(1)
		}
		e.delivered = refusal == nil && j.order.WantsTargets
		return Outcome{view, o.enforced.Subject, o.enforced.Targets}, refusal
	}) {
	case passedLate:
		accept()
	case refusedLate:
		if refusal == nil {
			takeBack()
		}
		e.publish(view)
	}
}

// readmit puts CPUs that have been offline back into kubepods. Only then are they handed out.
func (e *Engine) readmit() {
	if missing := e.owners.machine.TakeMissing(); !missing.IsZero() {
		e.enforce(enforce.Order{Readmit: missing}, time.Time{})
		e.owners.followMachine(false)
	}
}

// mayRun reports whether nothing else can run on the CPUs that a job's container gets, if it gets any.
func (e *Engine) mayRun(j *job) bool {
	o, subject := e.owners, e.owners.enforced.Subject
	if subject == nil || subject.Container.Placement.CPUs.IsZero() || !j.insist() {
		return true
	}
	sure := !e.queue.hasLost() && !o.machine.Unsure() && e.confining.Load() == 0
	return sure && o.enforced.Vacated && !subject.Container.Placement.CPUs.Overlaps(o.resizes.Promised(j.order.Pod, j.order.Container))
}

// enforce does what follows from a decision, and returns the View that it has worked towards.
func (e *Engine) enforce(order enforce.Order, replyBy time.Time) *node.View {
	o := e.owners
	synchronized := o.runtime.Synchronizations > 0
	if synchronized {
		o.advance()
	}
	o.logDecisions()
	view := o.view()
	e.decided.Store(view) // before the disk and the kernel, which may hang
	if synchronized {
		o.store.Save(o.policy, o.machine.Withheld(), view.Settings)
	}
	// A backlog must not slow every event. Only a pod with CPUs of its own waits for the others.
	switch pod := view.Pod(order.Pod); {
	case order.Container != "" && pod != nil && !pod.Holding.CPUs.IsZero():
		order.Until = replyBy.Add(-answerTime)
	case o.enforced.Busy:
		order.Until = time.Now().Add(workTime / 8)
	default:
		order.Until = time.Now().Add(workTime)
	}
	order.Resend, order.Delivered, e.delivered = o.resizes.TakeDropped(), e.delivered, false
	o.enforced = e.enforcer.Apply(view, order)
	return view
}

// publish adds what enforcing has found out. The enforcer keeps view, so this works on a copy.
func (e *Engine) publish(view *node.View) {
	o, complete := e.owners, *view
	complete.Enforcement = o.enforced.Enforcement
	complete.Counters = node.Counters{
		Pins: o.log.pins, LatePins: o.log.latePins, Refusals: o.refusals.Counts(), DriftRepairs: o.enforced.Repairs, CheckpointErrors: o.store.Errors(),
	}
	e.view.Store(&complete)
	e.Publish(&complete)
}
