// Package plugin speaks NRI, owns the one policy.State, and carries out its decisions.
//
// Every event, whether from the runtime or from a timer, goes through handle:
// decide, save the checkpoint, write cgroups, reply.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/config"
	"github.com/nri-cpupin/nri-cpupin/internal/kubelet"
	"github.com/nri-cpupin/nri-cpupin/internal/status"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/checkpoint"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Params is what a Plugin needs from outside.
type Params struct {
	Config    config.File
	Kubelet   kubelet.Paths
	Socket    string
	StateDir  string
	SysfsRoot string
	Tree      *cgroups.Tree
	Log       logrus.FieldLogger
	Now       func() time.Time
	// Replied is told how long each answer to the runtime took.
	Replied func(event string, took time.Duration)
	// Changed is called after each synchronisation and change of settings. It must not block.
	Changed func()
	// Reset makes the plugin undo all pinning instead of doing it.
	Reset bool
}

// Plugin is the NRI plugin. It is safe for concurrent use.
type Plugin struct {
	Params
	writer *checkpoint.Writer

	mu sync.Mutex // guards all below
	settings
	machine
	enforcement

	state     *policy.State
	sandboxes map[string]*sandbox // the live ones, by ID

	runtimeName, runtimeVersion string
	synchronizations            int  // until the first, the state is only the checkpoint's word
	connected                   bool // and synchronised

	stored  checkpoint.Checkpoint // as last loaded or saved
	decided uint64                // the state's revision when it was last saved
	unsaved bool
	// hadCheckpoint is set if there was a file of this boot at start, valid or not.
	hadCheckpoint bool

	counters status.Counters
	refusals []status.Refusal
	problems map[string]string // by topic
}

// New reads the machine, the settings and the checkpoint. It changes nothing on the node.
func New(params Params) (*Plugin, error) {
	p := &Plugin{
		Params: params, writer: checkpoint.NewWriter(checkpointPath(params.StateDir)),
		sandboxes: map[string]*sandbox{}, problems: map[string]string{},
		enforcement: enforcement{fences: map[string]cpuset.Set{}, resizes: map[string]*resize{}, partitions: map[string]*partition{}, contests: map[string]*contest{}},
		counters:    status.Counters{Refusals: map[policy.Cause]int{}},
	}
	if err := p.readTopology(); err != nil {
		return nil, err
	}
	p.usable = p.topology.Online
	if err := p.start(); err != nil {
		return nil, err
	}
	p.checker = cgroups.NewChecker(p.Tree)
	switch {
	case p.Tree.Empty():
		p.problem("cgroups", "there is no cgroup tree, so the plugin works through its replies alone; check --cgroup-root")
	case !p.Tree.HasCPUSets():
		p.problem("cgroups", "the cgroup tree has no cpuset controller, so the plugin sets cpusets through its replies alone")
	}
	return p, nil
}

// Close releases what the plugin holds open, and changes nothing on the node.
func (p *Plugin) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checker.Close()
}

// A reply collects what the runtime is told in answer to one request.
type reply struct {
	updates []*api.ContainerUpdate
	told    []*container // whom the updates are for
	// subject is the container that the request is about. Its handler answers for it.
	subject *container
	// finish, if set, runs once all else has been done.
	finish func()
}

// handle runs one event, and carries out what follows from it. Where the runtime
// takes no updates in answer, r is nil, and what it must be told waits for the next reply.
func (p *Plugin) handle(ctx context.Context, event string, r *reply, decide func() error) (err error) {
	if begin := time.Now(); event != "" {
		defer func() { p.Replied(event, time.Since(begin)) }()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err // the runtime has gone on without us; the next Synchronize will tell how
	}
	defer func() {
		if cause := recover(); cause != nil {
			p.counters.Panics++
			p.Log.WithField("stack", string(debug.Stack())).Errorf("internal error: %v", cause)
			p.rebuild(p.stored.Snapshot)
			err = fmt.Errorf("nri-cpupin: internal error, which its log describes: %v", cause)
		}
	}()
	if p.hotplugged() { // any event may hand out CPUs
		p.followMachine(true)
	}
	if err = decide(); err != nil {
		r, err = nil, fmt.Errorf("nri-cpupin: %w", err) // a runtime drops the updates that come with an error
	}
	if p.synchronizations > 0 {
		p.advance()
		p.save()
		p.enforce(r)
	}
	if r != nil && r.finish != nil {
		r.finish()
	}
	return err
}

// advance frees the CPUs whose last task has gone, and hands out what is free.
func (p *Plugin) advance() {
	p.expireResizes()
	for _, d := range p.state.Draining() {
		if !p.Tree.Occupied(d.Cgroup) {
			p.state.Drained(d.ID)
			if p.problems["drain "+d.ID] != "" {
				p.record([]policy.Decision{{Namespace: d.Namespace, Pod: d.Pod, Container: d.Name, Action: policy.Released, CPUs: d.CPUs, Reason: "its last task has gone"}})
				p.problem("drain "+d.ID, "")
			}
		} else if p.problems["drain "+d.ID] == "" {
			p.problem("drain "+d.ID, fmt.Sprintf("%s/%s/%s has ended, but CPUs %s go to no other pod until its last task has gone", d.Namespace, d.Pod, d.Name, d.CPUs))
		}
	}
	p.record(p.state.Advance(p.Now()))
}

// record logs and counts decisions.
func (p *Plugin) record(decisions []policy.Decision) {
	for _, d := range decisions {
		cpus, level := d.CPUs, logrus.InfoLevel
		switch d.Action {
		case policy.Pinned:
			p.counters.Pins++
		case policy.PinnedLate:
			p.counters.Pins++
			p.counters.LatePins++
			level = logrus.WarnLevel
		case policy.Waiting:
			cpus, level = p.state.Shared(), logrus.WarnLevel
		case policy.OutOfLine:
			level = logrus.WarnLevel
		case policy.Shared:
			cpus = p.state.Shared()
		}
		p.logFor(d.Namespace, d.Pod, d.Container, logrus.Fields{"cpus": cpus.String(), "why": d.Reason}).Log(level, p.would(string(d.Action)))
	}
}

func (p *Plugin) logFor(namespace, pod, container string, fields logrus.Fields) *logrus.Entry {
	fields["namespace"], fields["pod"], fields["container"] = namespace, pod, container
	return p.Log.WithFields(fields)
}

func (p *Plugin) would(action string) string {
	if p.active() {
		return action
	}
	return "would be " + action
}

// refused records a refusal, and returns it unless the plugin only watches.
func (p *Plugin) refused(err error) error {
	const remembered = 20
	var refusal *policy.Refusal
	if !errors.As(err, &refusal) {
		return err
	}
	p.counters.Refusals[refusal.Cause]++
	p.forgetRefusal(refusal.Namespace, refusal.Pod, refusal.Container)
	p.refusals = append(p.refusals[max(len(p.refusals)-remembered+1, 0):], status.NewRefusal(p.Now(), refusal))
	p.logFor(refusal.Namespace, refusal.Pod, refusal.Container, logrus.Fields{"why": refusal.Detail}).Warn(p.would("refused"))
	if p.active() {
		return err
	}
	return nil
}

func (p *Plugin) forgetRefusal(namespace, pod, name string) {
	p.refusals = slices.DeleteFunc(p.refusals, func(r status.Refusal) bool {
		return r.Namespace == namespace && r.Pod == pod && r.Name == name
	})
}

// problem keeps a message in the status until it is replaced by "", and logs it once.
func (p *Plugin) problem(topic, message string) {
	if message == "" {
		delete(p.problems, topic)
	} else if p.problems[topic] != message {
		p.problems[topic] = message
		p.Log.Warn(message)
	}
}

// failure is problem for an error, which may be nil.
func (p *Plugin) failure(topic, consequence string, err error) {
	if err == nil {
		p.problem(topic, "")
	} else {
		p.problem(topic, consequence+": "+err.Error())
	}
}

func sortedValues[V any](m map[string]V) []V {
	values := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}
