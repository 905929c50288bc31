// Package plugin wires the parts together, and has no logic of its own.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/enforce"
	"github.com/nri-cpupin/nri-cpupin/internal/engine"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/machine"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/store"
	"github.com/nri-cpupin/nri-cpupin/internal/follow"
	"github.com/nri-cpupin/nri-cpupin/internal/follow/quiet"
	"github.com/nri-cpupin/nri-cpupin/internal/follow/reaper"
	"github.com/nri-cpupin/nri-cpupin/internal/follow/statedir"
	"github.com/nri-cpupin/nri-cpupin/internal/gate/keeper"
	"github.com/nri-cpupin/nri-cpupin/internal/inspect/status"
	"github.com/nri-cpupin/nri-cpupin/internal/inspect/verify"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/nri"
	"github.com/nri-cpupin/nri-cpupin/internal/problems"
	"github.com/nri-cpupin/nri-cpupin/internal/settings"
	"github.com/nri-cpupin/nri-cpupin/internal/settings/config"
	"github.com/nri-cpupin/nri-cpupin/internal/settings/kubelet"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/device"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/dirlock"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/mounts"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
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
	// StatusSocket, if set, is a second socket for the status.
	StatusSocket string
	// Replied is told how long each answer to the runtime took.
	Replied func(event string, took time.Duration)
	// ReleaseFailure is why the last Release has failed.
	ReleaseFailure error
	// DroppedLogLines counts what Log has lost.
	DroppedLogLines func() int
}

// Plugin is the NRI plugin. It is safe for concurrent use.
type Plugin struct {
	Params
	problems  *problems.Board
	stateDir  *statedir.Keeper
	settings  *settings.Watcher
	machine   *machine.Machine // the engine's, once that is there
	store     *store.Store
	engine    *engine.Engine
	handler   *nri.Handler
	reaper    *reaper.Reaper
	quiet     *quiet.Keeper
	balancer  *quiet.Balancer
	gate      *keeper.Keeper
	verifier  *verify.Follower
	reporter  status.ReporterListener
	followers *follow.Runner
	// lastView, if set, stands in for a runtime that does not answer a release.
	lastView *node.View
	// end makes Run return an error.
	end context.CancelCauseFunc
}

// New reads the machine, the settings and the checkpoint. It changes no cgroup. The Plugin must be closed.
func New(params Params) (*Plugin, error) {
	p, err := prepare(params)
	if err != nil {
		return nil, err
	}
	inputs, err := p.settings.Start(p.machine.Topology().Online, p.store.Before())
	if err == nil {
		err = p.assemble(inputs)
	}
	if err != nil {
		p.stateDir.Release()
		return nil, err
	}
	p.addFollowers()
	p.addRelease(p.store.Found())
	return p, nil
}

// prepare claims the state directory, and reads what is in it.
func prepare(params Params) (_ *Plugin, err error) {
	p := &Plugin{Params: params, problems: problems.NewBoard(params.Log)}
	p.followers = follow.NewRunner(p.problems, p.Log)
	p.settings = &settings.Watcher{Config: p.Config, Kept: &settings.Kept{StateDir: p.StateDir}, Kubelet: p.Kubelet, Tree: p.Tree, Problems: p.problems, Log: p.Log}
	p.stateDir = &statedir.Keeper{Dir: p.StateDir, Report: p.Report, Log: p.Log}
	// A bad disk must not stop the pinning. The keeper goes on trying, and reports it.
	if err := p.stateDir.Claim(); errors.Is(err, dirlock.ErrSecondInstance) {
		return nil, err
	}
	p.machine, err = machine.Read(p.SysfsRoot, p.Tree, p.problems)
	if err == nil {
		p.store, err = store.Open(p.StateDir, p.machine.Topology().Online, p.problems)
	}
	if err != nil {
		p.stateDir.Release()
		return nil, err
	}
	return p, nil
}

func (p *Plugin) assemble(inputs settings.Inputs) (err error) {
	p.engine, err = engine.New(engine.Params{
		Tree: p.Tree, Problems: p.problems, Log: p.Log, Now: p.Now, Publish: p.followers.Publish,
		Machine: p.machine, Store: p.store, Governors: p.host().Governors,
	}, inputs)
	if err != nil {
		return err
	}
	p.handler = &nri.Handler{
		Engine: p.engine, Tree: p.Tree, Devices: device.Locator{Sysfs: p.SysfsRoot, Proc: "/proc"}, Problems: p.problems, Log: p.Log,
		Socket: p.Socket, StateDir: p.StateDir, Replied: p.Replied,
		BeforeStart: p.beforeStart,
	}
	p.quiet, p.balancer = quiet.NewKeeper(p.host(), p.StateDir), quiet.NewBalancer(p.host(), p.StateDir)
	p.verifier = &verify.Follower{Tree: p.Tree, Host: p.host(), Report: p.Report, QuietFaults: p.quietFaults, Now: p.Now, Log: p.Log}
	p.gate = &keeper.Keeper{StateDir: p.StateDir, HostRoot: p.Kubelet.HostRoot, Now: p.Now}
	p.reaper = reaper.New(p.Tree, p.engine.View, p.Log)
	return nil
}

// Run serves the runtime until ctx ends. It changes no container as it exits.
func (p *Plugin) Run(ctx context.Context) error {
	running, end := context.WithCancelCause(context.WithoutCancel(ctx))
	p.end = end
	defer context.AfterFunc(ctx, func() { end(nil) })()
	var background sync.WaitGroup
	background.Go(p.followers.Start(running))
	background.Go(func() { enforce.TellSystemd(running, p.Tree, p.problems) })
	background.Go(func() { end(p.watch(running)) })
	background.Go(func() {
		// Our parent is the runtime's shim, which has the node's mounts.
		if err := mounts.Watch(running, "/proc/self/mountinfo", fmt.Sprintf("/proc/%d/mountinfo", os.Getppid()), untilNextPoll); err != nil {
			end(err)
		}
	})
	end(p.handler.Run(running))
	background.Wait()
	if err := context.Cause(running); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// beforeStart holds back a pinned container's first instruction for what goes on in the background.
func (p *Plugin) beforeStart(ctx context.Context, pod *node.Pod, c *node.Container) {
	ctx, cancel := context.WithTimeout(ctx, engine.ReplyTime*2/3)
	defer cancel()
	p.awaitQuiet(ctx, pod, c)
	if !c.Placement.CPUs.IsZero() {
		enforce.AwaitFences(ctx, p.Tree, p.View(), pod)
	}
}

// Close releases what the plugin holds open. It changes nothing on the node that its successor can know of.
func (p *Plugin) Close() {
	p.engine.Close()
	p.closeQuiet()
	p.stateDir.Release()
}

// View returns the latest View.
func (p *Plugin) View() *node.View { return p.engine.View() }

// Ready reports whether the plugin is registered and synchronised.
func (p *Plugin) Ready() bool { return p.engine.View().Runtime.Connected }

// Health returns what only a restart of the plugin can fix.
func (p *Plugin) Health() error {
	if busy := p.engine.BusyFor(); busy > stuckTime {
		return fmt.Errorf("the plugin is stuck: it has worked on one event for %v, and containers that would be pinned wait; it restarts itself after %v", busy.Round(time.Second), giveUpTime)
	}
	if p.stateDir.Lost() {
		return errors.New("the state directory was removed from under its mount; restart the plugin's container")
	}
	return nil
}

// Report returns the status. It waits for no event.
func (p *Plugin) Report() status.Report {
	r := status.FromView(p.engine.View())
	r.Problems = p.problems.Messages()
	if err := p.settings.ConfigError(); err != nil {
		r.ConfigValid, r.ConfigError = false, err.Error()
	}
	r.KubeletPaths, r.KubeletSettingsValid = p.Kubelet, p.settings.KubeletError() == nil
	if err := p.Health(); err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
	p.reportQuiet(&r)
	p.reporter.AddTo(&r)
	r.Verification, r.Gate = p.verifier.Verdict(), p.gate.State()
	r.AddOrphans(p.reaper.Report())
	p.engine.AddCounts(&r.Counters)
	r.Counters.RuntimeUpdates, r.Counters.Panics, r.Counters.DroppedLogLines = p.handler.Updates(), p.problems.Panics(), p.DroppedLogLines()
	return r
}
