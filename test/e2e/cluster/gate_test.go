package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const gateFile = "/opt/nri/plugins/98-nri-cpupin-gate"

// TestGate goes through one node's life. Each part can run alone.
func TestGate(t *testing.T) {
	cpuset.use(t)
	awaitGate(t)
	t.Run("rollouts", testRollouts)
	t.Run("no-uninstall", testWhatIsNoUninstall)
	t.Run("reboot", testReboot)
	t.Run("release", testRelease)
	t.Run("uninstall", testUninstall)
}

func awaitGate(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		page, err := fetch("/metrics")
		return errors.Join(err, contains("the metrics", page, "\nnri_cpupin_gate_connected 1\n"))
	})
	if runtimeName == "containerd-1.7" {
		check.OK(t, contains("doctor", execPlugin(t, "doctor"), "1.7.26"))
		onNode(t, "test ! -e "+gateFile)
		return
	}
	awaitOutput(t, "there", "test -x %s && echo there", gateFile)
}

// In each rollout of both DaemonSets a pinned and a shared pod come, and those of the last one go.
func testRollouts(t *testing.T) {
	before, held := cpuset.use(t), metric(t, "gate_held_total")
	var ending []string
	for round := range 10 {
		pinned, shared := guaranteed(fmt.Sprint("pinned-", round), "2"), guaranteed(fmt.Sprint("shared-", round), "100m")
		pinned.witness = before.of("resident/helper").pid
		pinned.spec, shared.spec = object{"runtimeClassName": "crun"}, object{"runtimeClassName": "crun"} // quicker
		old, oldPID := awaitPluginPod(t, ready), pluginPID(t)
		onHost(t, "kubectl -n kube-system rollout restart daemonset/nri-cpupin daemonset/nri-cpupin-gate")
		if round%2 == 1 { // the others come while it is being stopped
			awaitOutput(t, "ended", "kill -0 %d 2>/dev/null || echo ended", oldPID)
		}
		create(t, pinned, shared)
		remove(t, ending...)
		awaitRollout(t)
		now := awaitPluginPod(t, ready)
		// A successor that overlapped the old pod would have exited at least once.
		check.OK(t, errors.Join(equal("the pod was replaced", now.Metadata.UID != old.Metadata.UID, true), equal("restarts", now.first().RestartCount, 0)))

		after := cpuset.awaitPins(t, pins{pinned.name + "/app": 2, shared.name + "/app": 0})
		first := firstSeen(t, pinned.name+"/app")
		check.OK(t, errors.Join(
			equal("the first CPUs of "+pinned.name, first[0], after.of(pinned.name+"/app").cpus),
			equal("those of them that a shared container had then", first[0]&first[len(first)-1], 0),
			equal("pinned CPUs that "+shared.name+" started on", firstSeen(t, shared.name+"/app")[0]&before.of("resident/app").cpus, 0),
			equal("late pins", metric(t, "late_pins_total"), 0)))
		undisturbed(t, before, after, "resident/app")
		ending = []string{pinned.name, shared.name}
	}
	held = metric(t, "gate_held_total") - held
	t.Logf("%v of 10 pinned pods were held back", held)
	check.OK(t, equal("a pod came while the plugin was away", held > 0, true))
	check.OK(t, contains("the events", onHost(t, "kubectl get events --field-selector type=Warning"), "needs exclusive CPUs", "the kubelet will retry"))
}

func testWhatIsNoUninstall(t *testing.T) {
	before := cpuset.use(t)
	const both = "pods -l app.kubernetes.io/instance=nri-cpupin"
	const cutOff = "iptables -%s OUTPUT -d 10.0.2.97 -p tcp --syn -j DROP"
	for name, end := range map[string]func(){
		"both pods are deleted":          func() { onHost(t, "kubectl -n kube-system delete "+both) },
		"both pods are deleted by force": func() { onHost(t, "kubectl -n kube-system delete --force "+both) },
		"an eviction": func() {
			name := awaitPluginPod(t, ready).Metadata.Name
			eviction := object{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": object{"name": name}}
			check.OK(t, send(http.MethodPost, "/api/v1/namespaces/kube-system/pods/"+name+"/eviction", eviction))
		},
		"both DaemonSets are replaced": func() {
			onHost(t, "kubectl -n kube-system get daemonsets -o json | kubectl replace --force -f -")
		},
		"the API server is away": func() {
			onNode(t, cutOff, "I")
			defer onNode(t, cutOff, "D")
			onNode(t, "kill %[1]d; while kill -0 %[1]d 2>/dev/null; do sleep 0.2; done", pluginPID(t))
		},
	} {
		onNode(t, "rm -f /var/lib/nri-cpupin/released.json")
		old := pluginPID(t)
		end()
		awaitOutput(t, "ended", "kill -0 %d 2>/dev/null || echo ended", old)
		cpuset.awaitRunning(t)
		check.OK(t, equal("what was given back when "+name, onNode(t, "ls /var/lib/nri-cpupin | grep released || true"), ""))
		check.OK(t, equal("late pins after "+name, metric(t, "late_pins_total"), 0))
		undisturbed(t, before, cpuset.awaitPins(t, nil), residentNames...)
		if runtimeName != "containerd-1.7" {
			onNode(t, "test -x "+gateFile)
		}
	}
}

func testReboot(t *testing.T) {
	if runtimeName == "containerd-1.7" {
		t.Skip("SKIPPED: containerd 1.7.24 launches no gate")
	}
	cpuset.use(t)
	// With the spacer gone, a pod that was placed afresh would land on its CPUs.
	create(t, guaranteed("spacer", "4"))
	cpuset.awaitPins(t, pins{"spacer/app": 4})
	create(t, guaranteed("large", "4"), guaranteed("small", "1"))
	want := pins{"large/app": 4, "small/app": 1}
	cpuset.awaitPins(t, pins{"spacer/app": 4, "large/app": 4, "small/app": 1})
	remove(t, "spacer")
	before := cpuset.awaitPins(t, want)
	reboot(t, "resident", "large", "small")
	after := cpuset.awaitPins(t, want)
	for _, name := range []string{"large/app", "small/app"} {
		startedOn(t, name, before.of(name).cpus)
		check.OK(t, equal("the CPUs of "+name, after.of(name).cpus, before.of(name).cpus))
	}
}

// reboot returns once these pods run again, and checks what holds after every boot. The resident must be among them.
func reboot(t *testing.T, pods ...string) {
	t.Helper()
	restarts := map[string]int{}
	for _, name := range pods {
		restarts[name] = awaitPod(t, name, ready).first().RestartCount
	}
	before, err := takeSnapshot()
	check.OK(t, err)
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	oldBoot := onNode(t, bootID)
	onNode(t, "systemctl reboot --no-block")
	check.Within(t, 3*patience, func() error {
		boot, err := tryNode(bootID)
		return errors.Join(err, equal("rebooted", boot != oldBoot, true))
	})
	// The node answers long before its kubelet has started the pods again.
	for _, name := range pods {
		check.Within(t, 3*patience, func() error {
			p, err := get[podInfo](podsPath + name)
			if err != nil {
				return err
			}
			return errors.Join(equal("restarts of "+name, p.first().RestartCount, restarts[name]+1), ready(p))
		})
	}
	pinned := before.of("resident/app").cpus
	startedOn(t, "resident/app", pinned)
	awaitSnapshot(t, func(s snapshot) error { return equal("the resident's CPUs", s.of("resident/app").cpus, pinned) })
	awaitStatus(t, func(s status) error { return equal("problems", fmt.Sprint(s.Problems), "[]") })
	awaitGate(t)
	check.OK(t, equal("late pins", metric(t, "late_pins_total"), 0))
	t.Logf("%v containers were held back; the gates have %s", metric(t, "gate_held_total"),
		onNode(t, "for pid in $(pgrep nri-cpupin-g); do grep VmHWM /proc/$pid/status; done | xargs"))
	check.OK(t, equal("gates of over 12 MiB", onNode(t, "for pid in $(pgrep nri-cpupin-g); do awk '/VmHWM/ && $2 > 12288' /proc/$pid/status; done"), ""))
}

func testRelease(t *testing.T) {
	before := cpuset.use(t)
	restarts := awaitPluginPod(t, ready).first().RestartCount
	configure(t, "mode: release")
	awaitAsFound(t, before)
	awaitStatus(t, func(s status) error {
		return errors.Join(equal("mode", s.Mode, "release"), equal("problems", fmt.Sprint(s.Problems), "[]"))
	})
	setConfig(t, "mode: enforce")
	undisturbed(t, before, cpuset.awaitPins(t, nil), residentNames...)
	check.OK(t, equal("restarts of the plugin", awaitPluginPod(t, ready).first().RestartCount, restarts))
}

func testUninstall(t *testing.T) {
	cpuset.use(t)
	knobs := findKnobs(t)
	setValues(t, "{partitions: true, reporter: {enabled: true}, config: {quiet: {containers: all}}}")
	before := partition.use(t)
	awaitGate(t)
	awaitCondition(t, "True")
	awaitStatus(t, func(s status) error { return equal("quiet CPUs", s.Quiet.CPUs, before.of("resident/app").cpus) })
	follow(t, "install.md", "uninstall")
	awaitUninstalled(t, before)
	knobs.await(t)

	// The next plugin puts the same CPUs back.
	follow(t, "install.md", "manifest")
	undisturbed(t, before, cpuset.use(t), residentNames...)
	awaitGate(t)
	follow(t, "install.md", "manifest-delete")
	awaitUninstalled(t, before)

	// After a reboot, the runtime still has the gate that it launched.
	create(t, guaranteed("free", "2"))
	startedOn(t, "free/app", allCPUs)
}

func awaitUninstalled(t *testing.T, before snapshot) {
	t.Helper()
	awaitOutput(t, "", "pgrep '^nri-cpupin' || true")
	awaitAsFound(t, before)
	check.OK(t, equal("our objects", onHost(t, "kubectl -n kube-system get %s -l app.kubernetes.io/name=nri-cpupin -o name", ourKinds), ""))
	node, err := request(http.MethodGet, ownNodePath, nil)
	check.OK(t, errors.Join(err, equal("the node has our condition", strings.Contains(string(node), "CPUPinning"), false)))
}

// awaitAsFound waits until the residents run on as if there had been no plugin.
func awaitAsFound(t *testing.T, before snapshot) {
	t.Helper()
	awaitOutput(t, "", "ls /var/lib/nri-cpupin/checkpoint.json /opt/nri 2>/dev/null || true")
	// A reload would bring back whatever systemd still remembers.
	onNode(t, "systemctl daemon-reload")
	after, err := takeSnapshot()
	check.OK(t, err)
	for _, p := range after.processes {
		check.OK(t, equal("the CPUs of "+p.name+" in "+p.cgroup, p.cpus, allCPUs))
	}
	for _, name := range residentNames {
		check.OK(t, equal("the process of "+name, after.of(name).pid, before.of(name).pid))
	}
	app := after.of("resident/app")
	check.OK(t, errors.Join(
		equal("the container's quota", quota(t, app.scope()), "200000"),
		equal("the pod's quota", quota(t, app.podCgroup()), "250000"),
		equal("exclusive lists", exclusiveLists(t), ""),
		equal("narrowed cgroups", onNode(t, "grep -rvx 0-15 --include cpuset.cpus.effective %s || true", kubepods), "")))
}
