package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/config"
	"github.com/nri-cpupin/nri-cpupin/internal/kubelet"
	"github.com/nri-cpupin/nri-cpupin/internal/status"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// settings is the configuration file and the kubelet's files, and what follows from them.
type settings struct {
	config       config.Config // the last good one
	configData   []byte
	unparsable   []byte // so that a bad file is parsed only once
	parseErr     error
	kubelet      kubelet.Settings
	kubeletFiles []kubelet.File

	options           policy.Options
	reservedFrom      string
	mode, modeReason  string
	partitioning      bool
	enforcementReason string
}

// active reports whether the plugin may change the node.
func (s *settings) active() bool { return s.mode == status.Enforce }

// files is the configuration file and the kubelet's, as read at one moment.
type files struct {
	config    []byte
	configErr error
	kubelet   []kubelet.File
}

// readFiles is called without the lock: their disk may hang.
func (p *Plugin) readFiles() files {
	data, err := p.Config.Read()
	return files{data, err, p.Kubelet.Read()}
}

// takeConfig takes the file if it has changed and is good. Accepted is as in CheckCPUs.
func (p *Plugin) takeConfig(read files, accepted cpuset.Set) (changed bool, err error) {
	data, err := read.config, read.configErr
	if err != nil || p.mode != "" && bytes.Equal(data, p.configData) {
		return false, err
	}
	if p.parseErr != nil && bytes.Equal(data, p.unparsable) {
		return false, p.parseErr
	}
	c, err := p.Config.Parse(data)
	if p.unparsable, p.parseErr = data, err; err != nil {
		return false, err
	}
	if err := c.CheckCPUs(p.topology.Online, accepted); err != nil {
		return false, p.Config.Blame(err)
	}
	if c.Enforcement == config.Partition && c.Mode != status.Observe {
		if err := p.whyNoPartitions(); err != nil {
			return false, p.Config.Blame(c.Fault("enforcement", fmt.Errorf("%w; or write auto, which falls back to cpuset", err)))
		}
	}
	p.config, p.configData = c, data
	return true, nil
}

func (p *Plugin) whyNoPartitions() error {
	err := p.Tree.CanPartition()
	if errors.Is(err, cgroups.ErrNoCapability) {
		return fmt.Errorf("%w: apply deploy/partition-patch.yaml", err)
	}
	return err
}

func (p *Plugin) takeKubelet(files []kubelet.File) (changed bool) {
	if slices.Equal(files, p.kubeletFiles) {
		return false
	}
	p.kubelet, p.kubeletFiles = kubelet.Parse(files), files
	p.failure("kubelet", "some of the kubelet's settings cannot be read", p.kubelet.Problem)
	return true
}

// reload follows changes to the configuration file and the kubelet's files.
func (p *Plugin) reload(read files) {
	changed, err := p.takeConfig(read, p.options.Reserved)
	if p.failure("config", "the configuration is invalid, so the last good one stays", err); changed {
		p.Log.WithField("file", p.Config.Path).Info("reloaded the configuration")
	}
	if p.takeKubelet(read.kubelet) || changed {
		p.applySettings()
		p.Changed()
	}
}

// applySettings works out what the files and the machine mean, and logs and applies what has changed.
func (p *Plugin) applySettings() {
	old := p.settings
	var reserved cpuset.Set
	reserved, p.reservedFrom = p.kubelet.Reserve(p.config.ReservedCPUs, p.topology, p.usable)
	p.options = p.config.Options(reserved)
	p.chooseMode()
	p.chooseEnforcement()

	if !reserved.Equal(old.options.Reserved) || p.reservedFrom != old.reservedFrom {
		p.Log.WithFields(logrus.Fields{"cpus": reserved.String(), "from": p.reservedFrom}).Info("reserved CPUs")
	}
	if p.mode != old.mode {
		p.Log.WithField("why", p.modeReason).Info("mode: " + p.mode)
	}
	if p.partitioning != old.partitioning || p.enforcementReason != old.enforcementReason {
		p.Log.WithField("why", p.enforcementReason).Info("enforcement: " + p.mechanism())
		p.dirty, p.sweepDue = true, true
	}
	if p.usable.Within(reserved) {
		p.problem("reserved", fmt.Sprintf("no container can be pinned: CPUs %s are reserved, by %s, and pods have no others", reserved, p.reservedFrom))
	} else {
		p.problem("reserved", "")
	}
	switch {
	case p.state == nil:
	case p.active() && !old.active():
		p.rebuild(policy.Snapshot{}) // what would have been is void: adopt what is
	case !reflect.DeepEqual(p.options, old.options):
		p.record(p.state.SetOptions(p.options))
	}
	p.giveWay()
}

// giveWay deals with what enforcing has left, once the plugin only watches.
func (p *Plugin) giveWay() {
	if p.kubelet.RunsStatic() {
		p.discardCheckpoint() // the kubelet is free to move every container now
	}
	// Not before the kubelet really runs so: until then, this is all that guards the pinned CPUs.
	if p.enforced && p.kubelet.RunsStatic() {
		p.failure("dissolve", "partitions or narrowed cgroups may keep CPUs from the kubelet", p.releaseTree())
		p.enforced = false
		clear(p.partitions)
	}
	if p.problem("left", ""); p.enforced && !p.active() {
		p.problem("left", "the cpusets and partitions of mode enforce stay as they are; to undo them, stop the plugin and run nri-cpupin reset")
	}
}

func (p *Plugin) chooseMode() {
	switch {
	case p.Reset && p.whosePins() != nil:
		p.mode, p.modeReason = status.Standby, "pinned containers may be the kubelet's"
	case p.Reset && !p.kubelet.RunsStatic():
		p.mode, p.modeReason = status.Enforce, "undoing all pinning"
	case p.config.Mode == status.Observe:
		p.mode, p.modeReason = status.Observe, "the configuration says so: nothing on the node is changed"
	case p.kubelet.StaticIn != "":
		p.mode = status.Standby
		p.modeReason = fmt.Sprintf("the kubelet's CPU manager policy is static (%s), so the plugin changes nothing; it takes over once that policy is none", p.kubelet.StaticIn)
	default:
		p.mode, p.modeReason = status.Enforce, "the kubelet's CPU manager policy is not static"
	}
}

func (p *Plugin) chooseEnforcement() {
	if p.config.Enforcement == config.CPUSet || p.Reset {
		p.partitioning, p.enforcementReason = false, "the configuration does not ask for partitions"
	} else if err := p.whyNoPartitions(); err != nil {
		p.partitioning, p.enforcementReason = false, err.Error()
	} else {
		p.partitioning, p.enforcementReason = true, "enforcement is "+p.config.Enforcement+", and this node has cpuset partitions"
	}
}

func (s *settings) mechanism() string {
	if s.partitioning {
		return config.Partition
	}
	return config.CPUSet
}
