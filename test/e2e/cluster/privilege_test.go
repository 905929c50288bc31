package cluster

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// These tests take away what the manifest grants, and watch a promise break.
// Things whose loss shows in different ways go in one rollout, to save time.

// rollOutWithout removes mounts from the plugin's container, and merges more into it and into the pod's spec.
func rollOutWithout(t *testing.T, mounts []string, container, spec object) {
	t.Helper()
	var deletions []object
	for _, path := range mounts {
		deletions = append(deletions, object{"mountPath": path, "$patch": "delete"})
	}
	container["name"], container["volumeMounts"] = "nri-cpupin", deletions
	spec["containers"] = []object{container}
	old := awaitPluginPod(t, ready)
	t.Cleanup(func() { stopPlugin(t) })
	check.OK(t, send(http.MethodPatch, daemonSetPath, object{"spec": object{"template": object{"spec": spec}}}))
	awaitPluginPod(t, func(p podInfo) error { return equal("the pod was replaced", p.Metadata.UID != old.Metadata.UID, true) })
}

func TestNeedsConfigurationSystemdHostPIDAndSysAdmin(t *testing.T) {
	cpuset.use(t)
	configure(t, "reservedCPUs: 0,15")
	rollOutWithout(t, []string{"/etc/nri-cpupin", "/host", "/run/systemd"},
		object{"args": []string{"--listen=[$(HOST_IP)]:9842", "--enforcement=auto"}}, object{"hostPID": false})
	awaitRollout(t)

	s := awaitStatus(t, func(status) error { return nil })
	check.OK(t, equal("reserved CPUs, with neither the ConfigMap's nor the drop-in's", s.ReservedCPUs, cpuRange(0, 0)))
	check.OK(t, equal("enforcement without the capability", s.Enforcement, string(cpuset)))
	check.OK(t, contains("the reason", s.EnforcementReason, "CAP_SYS_ADMIN"))
	report, _ := tryHost(kubectlExec + "verify")
	check.OK(t, contains("verify", report, "default/resident"))
	findings, _, _ := strings.Cut(report, "\nNote:") // one says that the kubelet was not found
	check.OK(t, equal("verify names the kubelet without hostPID", strings.Contains(findings, "kubelet"), false))

	// Only its class confines a new neighbour. A resident may have a cpuset below its scope, which systemd leaves alone.
	create(t, guaranteed("exposed", "4"), pod{name: "neighbour", containers: []container{{name: "app"}}})
	pinned := awaitSnapshot(t, func(s snapshot) error {
		return errors.Join(equal("CPUs", s.of("exposed/app").cpus.count(), 4), equal("the neighbour's CPUs", s.of("neighbour/app").cpus.count(), 10))
	}).of("exposed/app").cpus
	stopPlugin(t)
	onNode(t, "systemctl daemon-reload")
	awaitSnapshot(t, func(s snapshot) error {
		return equal("pinned CPUs that a reload gave back to a neighbour", s.of("neighbour/app").cpus&pinned, pinned)
	})
}

func TestNeedsCgroupsAndHostRoot(t *testing.T) {
	cpuset.use(t)
	// A running kubelet never reads this file.
	const setPolicy = `sed -i 's/"policyName":"[a-z]*"/"policyName":"%s"/' /var/lib/kubelet/cpu_manager_state`
	t.Cleanup(func() { onNode(t, setPolicy, "none") })
	onNode(t, setPolicy, "static")
	awaitStatus(t, func(s status) error { return equal("mode", s.Mode, "standby") })

	// The containers of these pods get cpusets from the runtime, which later tests do not expect.
	t.Cleanup(func() { remove(t, "resident", "burstable", "besteffort") })
	rollOutWithout(t, []string{"/sys/fs/cgroup", "/host"}, object{}, object{})
	awaitRollout(t)
	awaitStatus(t, func(s status) error { return equal("mode, blind to the kubelet's policy", s.Mode, "enforce") })

	create(t, guaranteed("exposed", "4"))
	app := awaitSnapshot(t, func(s snapshot) error { return equal("CPUs", s.of("exposed/app").cpus.count(), 4) }).of("exposed/app")
	check.OK(t, equal("the pod's quota, which only a write can lift", quota(t, app.podCgroup()), "400000"))
}

func TestNeedsNRIDirectory(t *testing.T) {
	cpuset.use(t)
	rollOutWithout(t, []string{"/var/run/nri"}, object{}, object{})
	awaitLog(t, "/var/run/nri")
	awaitUnreadyButAlive(t)
}

func TestNeedsStateDirectory(t *testing.T) {
	cpuset.use(t)
	rollOutWithout(t, []string{"/var/lib/nri-cpupin"}, object{}, object{})
	awaitLog(t, "/var/lib/nri-cpupin", "read-only file system")
}
