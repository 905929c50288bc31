package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const (
	kubeVirtLabel   = "kubevirt.io/cpumanager"
	requiredPlugins = "required-plugins.noderesource.dev"
)

// launcherPod is shaped like one of KubeVirt's, whose label kubevirt.io is its role.
func launcherPod(role string, selector, annotations object) object {
	launcher := pod{name: "launcher"}
	containers := launcher.render([]container{{name: "compute", cpu: "2"}, {name: "guest-console-log", cpu: "100m"}})
	// This is valid, but some kinds of mutation fail on it.
	containers[0]["env"] = []object{{"name": "TWICE", "value": "1"}, {"name": "TWICE", "value": "2"}}
	launcher.spec = object{"containers": containers, "nodeSelector": selector}
	manifest := launcher.manifest()
	manifest["metadata"] = object{"name": launcher.name, "labels": object{"kubevirt.io": role}, "annotations": annotations}
	return manifest
}

func TestIntegrationKubeVirtPolicy(t *testing.T) {
	applyExample(t, "kubevirt")
	const launcher, ours = "virt-launcher", `["nri-cpupin"]`
	dedicated, pinning := object{kubeVirtLabel: "true"}, object{pinningLabel: "true"}
	// The cases that must stay as they are come last, when the policy is known to be in force.
	for _, c := range []struct {
		name, role                    string
		selector, annotations         object
		wantSelector, wantAnnotations object
	}{
		{"today's label", launcher, dedicated, nil, pinning, object{requiredPlugins: ours}},
		{"the old label", launcher, object{"cpumanager": "true"}, nil, pinning, object{requiredPlugins: ours}},
		{
			"both labels, among other things", launcher,
			object{kubeVirtLabel: "true", "cpumanager": "true", "zone": "a"}, object{"kubevirt.io/domain": "vm"},
			object{pinningLabel: "true", "zone": "a"}, object{"kubevirt.io/domain": "vm", requiredPlugins: ours},
		},
		{"another plugin in brackets", launcher, dedicated, object{requiredPlugins: `["other"]`}, pinning, object{requiredPlugins: `["nri-cpupin", "other"]`}},
		{"other plugins on lines", launcher, dedicated, object{requiredPlugins: "- one\n- two\n"}, pinning, object{requiredPlugins: "- nri-cpupin\n- one\n- two"}},
		{"no dedicated CPUs", launcher, object{"zone": "a"}, nil, object{"zone": "a"}, nil},
		{"no selector", launcher, nil, nil, nil, nil},
		{"not a launcher", "virt-handler", dedicated, nil, dedicated, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			awaitAdmission(t, podsPath, launcherPod(c.role, c.selector, c.annotations), func(p admittedPod) error {
				return errors.Join(equal("its selector", fmt.Sprint(p.Spec.NodeSelector), fmt.Sprint(c.wantSelector)),
					equal("its annotations", fmt.Sprint(p.Metadata.Annotations), fmt.Sprint(c.wantAnnotations)))
			})
		})
	}

	t.Run("a launcher starts pinned on a node without KubeVirt's label", func(t *testing.T) {
		cpuset.use(t)
		labelNode(t)
		t.Cleanup(func() { remove(t, "launcher") })
		check.OK(t, send(http.MethodPost, podsPath, launcherPod(launcher, dedicated, nil)))
		s := cpuset.awaitPins(t, pins{"launcher/compute": 2, "launcher/guest-console-log": 0})
		startedOn(t, "launcher/compute", s.of("launcher/compute").cpus)
	})
}

// For isolateEmulatorThread, KubeVirt moves all threads but the virtual CPUs' into a threaded child of the container's cgroup.
// No snapshot is taken while that exists, since its cgroup.procs cannot be read.
func TestIntegrationKubeVirtHousekeeping(t *testing.T) {
	cpuset.use(t)
	create(t, guaranteed("machine", "2"))
	app := cpuset.awaitPins(t, pins{"machine/app": 2}).of("machine/app")
	startedOn(t, "machine/app", app.cpus)

	// The container's shell stands for a virtual CPU's thread, and the shell's sleep for the emulator's.
	var emulator string
	eventually(t, func() (err error) {
		emulator, err = tryNode(fmt.Sprintf("pgrep -P %d -f sleep", app.pid))
		return err
	})
	housekeeping := cpuRange(app.cpus.highest(), app.cpus.highest())
	onNode(t, `cd %s
		echo +cpuset >cgroup.subtree_control
		mkdir housekeeping
		echo threaded >housekeeping/cgroup.type
		echo +cpuset >housekeeping/cgroup.subtree_control
		echo %s >housekeeping/cpuset.cpus
		echo %s >housekeeping/cgroup.threads`, app.cgroup, housekeeping, emulator)
	awaitThreads := func(virtualCPUs cpus) {
		t.Helper()
		eventually(t, func() error {
			output, err := tryNode(fmt.Sprintf("grep -h Cpus_allowed_list /proc/%d/status /proc/%s/status", app.pid, emulator))
			allowed, parseErr := parseAllowed(output)
			return errors.Join(err, parseErr, equal("the CPUs of the two threads", fmt.Sprint(allowed), fmt.Sprint([]cpus{virtualCPUs, housekeeping})))
		})
	}
	awaitThreads(app.cpus)

	repairs := metric(t, "drift_repairs_total")
	writeCpusets(t, allCPUs, app.scope(), app.cgroup)
	eventually(t, func() error { return equal("a repair was counted", metric(t, "drift_repairs_total") > repairs, true) })
	awaitThreads(app.cpus)

	resize(t, "machine", "4")
	grown := awaitStatus(t, func(s status) error { return equal("its CPUs", s.of("machine/app").CPUs.count(), 4) })
	awaitThreads(grown.of("machine/app").CPUs)
	// After a resize the quota is back for a moment.
	eventually(t, func() error {
		output, err := tryNode(nodeBinary + " verify")
		return errors.Join(err, contains("verify", output, "default/machine"))
	})
}
