package plugin

import (
	"context"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/quiet"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

func (p *Plugin) host() quiet.Host { return quiet.Host(p.Kubelet.HostRoot) }

// awaitQuiet holds back a container's first instruction. The work began at its create, so it is mostly done by now.
func (p *Plugin) awaitQuiet(ctx context.Context, pod *node.Pod, c *node.Container) {
	if !c.Quiet.ChangesNode() || !p.engine.View().Settings.Enforcing() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, p.ReplyTime*2/3)
	defer cancel()
	if !p.quiet.Await(ctx, c) {
		p.Log.WithFields(logrus.Fields{"namespace": pod.Namespace, "pod": pod.Name, "container": c.Name}).Warn("it starts before its CPUs are quiet")
	}
}

func (p *Plugin) quietState() node.QuietState {
	state := p.quiet.State()
	state.IRQBalance = p.balancer.State()
	return state
}

func (p *Plugin) restoreQuiet(ctx context.Context) error {
	machine, err := topology.Read(p.SysfsRoot)
	if err != nil {
		return err
	}
	return quiet.Restore(ctx, p.host(), p.StateDir, machine)
}
