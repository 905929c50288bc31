package cluster

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

func TestRestartOfRuntime(t *testing.T) {
	inBothModes(t, func(t *testing.T, e enforcement) {
		e.use(t)
		create(t, guaranteed("elder", "3"))
		before := e.awaitPins(t, pins{"elder/app": 3})

		t.Cleanup(func() { onNode(t, "systemctl start %s", runtimeService) })
		onNode(t, "systemctl stop %s", runtimeService)
		awaitUnreadyButAlive(t)
		onNode(t, "systemctl start %s", runtimeService)
		awaitStatus(t, func(status) error { return nil })
		after := e.awaitPins(t, pins{"elder/app": 3})
		undisturbed(t, before, after, residentNames...)
		undisturbed(t, before, after, "elder/app", "nri-cpupin")

		// containerd reports no end for a pod that is older than the daemon.
		remove(t, "elder")
		e.stillPins(t, before)
	})
}

func TestRestartOfPlugin(t *testing.T) {
	before := cpuset.use(t)
	old := awaitPluginPod(t, ready)
	onHost(t, "kubectl -n kube-system rollout restart daemonset/nri-cpupin")
	awaitRollout(t)
	p := awaitPluginPod(t, ready)
	check.OK(t, equal("the pod was replaced", p.Metadata.UID != old.Metadata.UID, true))
	// A successor that overlapped the old pod would have exited at least once.
	check.OK(t, equal("restarts", p.first().RestartCount, 0))
	cpuset.stillPins(t, before)
}

func TestRestartOfKubelet(t *testing.T) {
	before := cpuset.use(t)
	onNode(t, "systemctl restart kubelet")
	cpuset.stillPins(t, before)
}

// stillPins checks that a new pod is pinned from its start, and that the resident pin has stayed.
func (e enforcement) stillPins(t *testing.T, before snapshot) {
	t.Helper()
	create(t, guaranteed("later", "2"))
	after := e.awaitPins(t, pins{"later/app": 2})
	startedOn(t, "later/app", after.of("later/app").cpus)
	undisturbed(t, before, after, "resident/app")
}

func TestRestartOfNode(t *testing.T) {
	cpuset.use(t)
	// With the spacer gone, a pod that was placed afresh would land on its CPUs.
	create(t, guaranteed("spacer", "4"))
	cpuset.awaitPins(t, pins{"spacer/app": 4})
	create(t, guaranteed("large", "4"), guaranteed("small", "1"))
	cpuset.awaitPins(t, pins{"spacer/app": 4, "large/app": 4, "small/app": 1})
	remove(t, "spacer")
	want := pins{"large/app": 4, "small/app": 1}
	before := cpuset.awaitPins(t, want)
	restarts := awaitPod(t, "resident", running).first().RestartCount
	// Without its DaemonSet the plugin is sure to lose the race. Its checkpoint stays.
	stopPlugin(t)
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	oldBoot := onNode(t, bootID)
	onNode(t, "test -s /var/lib/nri-cpupin/checkpoint.json; systemctl reboot --no-block")
	check.Within(t, 3*patience, func() error {
		boot, err := tryNode(bootID)
		return errors.Join(err, equal("rebooted", boot != oldBoot, true))
	})
	// The node answers long before its kubelet has started the pods again.
	check.Within(t, 3*patience, func() error {
		p, err := get[podInfo](podsPath + "resident")
		if err != nil {
			return err
		}
		return errors.Join(equal("restarts", p.first().RestartCount, restarts+1), ready(p))
	})
	startedOn(t, "resident/app", allCPUs)

	cpuset.install(t)
	after := cpuset.awaitPins(t, want)
	for _, name := range []string{"resident/app", "large/app", "small/app"} {
		check.OK(t, equal("the CPUs of "+name+" after the reboot", after.of(name).cpus, before.of(name).cpus))
	}
	awaitStatus(t, func(s status) error {
		return errors.Join(equal("late", s.of("resident/app").Late, true), equal("problems", fmt.Sprint(s.Problems), "[]"))
	})
	check.OK(t, equal("a late pin was counted", metric(t, "late_pins_total") >= 1, true))
}
