package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	resetTime = 30 * time.Second
	// NRI does not acknowledge a reply, and one that is still being sent is lost with the connection.
	replyTime = time.Second
)

// Undo gives every container all CPUs and its quota back, and removes the
// partitions and the checkpoint. The plugin must have been made with Reset.
func (p *Plugin) Undo(ctx context.Context) error {
	if err := p.whosePins(); err != nil {
		return err
	}
	if p.kubelet.RunsStatic() {
		p.Log.Info("the kubelet runs its static policy, so the containers' cpusets are its own, and stay")
		return errors.Join(p.releaseTree(), p.Tree.TellSystemd(ctx))
	}
	session, stop := context.WithTimeout(ctx, resetTime)
	defer stop()
	p.Changed = func() {
		if p.connected {
			time.AfterFunc(replyTime, stop)
		}
	}
	if err := p.Run(session); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	errs := []error{p.releaseTree(), p.Tree.TellSystemd(ctx)}
	if p.synchronizations == 0 {
		errs = append(errs, fmt.Errorf("containers are still pinned, since the runtime did not answer on %s; start it and run reset again", p.Socket))
	}
	for _, sb := range p.sandboxes {
		if p.podQuotaDue(sb) {
			errs = append(errs, fmt.Errorf("pod %s/%s has not got its CFS quota back: %s; run reset again", sb.Namespace, sb.Name, p.problems["write"]))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	p.discardCheckpoint()
	return nil
}

// whosePins fails if nothing shows whether pinned containers are ours or the kubelet's.
func (p *Plugin) whosePins() error {
	if p.hadCheckpoint || p.kubelet.Running != "" || len(p.kubeletFiles) > 0 && p.kubelet.StaticIn == "" && p.kubelet.Problem == nil {
		return nil
	}
	return fmt.Errorf("nothing was reset: %s has no checkpoint, and %s does not show which CPU manager policy the kubelet runs, "+
		"so pinned containers may be the kubelet's; check --state-dir and --kubelet-dir", p.StateDir, p.Kubelet.Dir)
}

// releaseTree undoes what outlives every container: exclusive lists, and the fences.
func (p *Plugin) releaseTree() error {
	var errs []error
	for _, kubepods := range p.Tree.FindKubepods() {
		_, err := p.Tree.SweepPartitions(kubepods, func(string) bool { return false })
		errs = append(errs, err)
		for _, fence := range p.Tree.Children(kubepods) {
			// The kernel does not let a cpuset with tasks become empty again.
			if names, _ := p.Tree.CPUs(fence); p.Tree.Nests() && !names.IsZero() && !p.Tree.Partition(fence).Valid() {
				errs = append(errs, p.Tree.SetCPUs(fence, p.topology.Online))
			}
		}
	}
	return errors.Join(errs...)
}
