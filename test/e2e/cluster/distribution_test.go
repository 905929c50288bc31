package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// TestDistributionLayouts moves the kubelet and its settings under the unedited manifest, as other distributions have them.
func TestDistributionLayouts(t *testing.T) {
	remove(t, "resident", "burstable", "besteffort")
	cpuset.install(t)
	const override, dropIn = "/etc/systemd/system/kubelet.service.d/moved.conf", "/etc/eks/config.json.d/40-node.conf"
	t.Cleanup(func() {
		onNode(t, "rm -r %s /etc/eks; systemctl daemon-reload; systemctl restart kubelet", override)
		stopPlugin(t) // The static policy has given its container a cpuset.
	})
	reserve := func(list string) {
		onNode(t, `mkdir -p $(dirname %s); cp /var/lib/kubelet/config.yaml /etc/eks/config.json
			echo '{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "reservedSystemCPUs": "%s"}' >%[1]s`, dropIn, list)
	}
	restartWith := func(flags string) {
		onNode(t, `mkdir -p $(dirname %s)
			{ printf '[Service]\nExecStart=\n'; sed -n '/^ExecStart=/,/[^\\]$/p' /etc/systemd/system/kubelet.service; } |
				sed 's|--config=.* |--root-dir /data/kubelet --config /etc/eks/config.json --config-dir /etc/eks/config.json.d %s |' >%[1]s
			systemctl daemon-reload; systemctl stop kubelet; rm -f /data/kubelet/cpu_manager_state; systemctl start kubelet`, override, flags)
	}
	awaitReserved := func(want cpus) {
		t.Helper()
		awaitStatus(t, func(s status) error {
			return errors.Join(equal("reserved CPUs", s.ReservedCPUs, want), equal("mode", s.Mode, "enforce"), equal("problems", fmt.Sprint(s.Problems), "[]"))
		})
	}

	reserve("0-3")
	restartWith("")
	awaitReserved(cpuRange(0, 3))
	create(t, guaranteed("moved", "2"))
	awaitPod(t, "moved", running)
	check.OK(t, equal("reserved CPUs of the pod", firstSeen(t, "moved/app")[0]&cpuRange(0, 3), 0))
	remove(t, "moved")
	check.OK(t, contains("doctor", execPlugin(t, "doctor"), "/data/kubelet", "ok   reserved"))

	// The kubelet has not read this, and the weight of kubepods shows that.
	reserve("0-5")
	awaitStatus(t, func(s status) error {
		return contains("the problems", strings.Join(s.Problems, "\n"), "disagree", "about 4.0 CPUs")
	})
	check.OK(t, equal("kubelet_settings_valid", metric(t, "kubelet_settings_valid"), 0))

	restartWith("--reserved-cpus=13-15")
	awaitReserved(cpuRange(13, 15))

	restartWith("--reserved-cpus=13-15 --cpu-manager-policy=static")
	awaitStatus(t, func(s status) error { return equal("mode", s.Mode, "standby") })
	awaitOutput(t, "1", `grep -c '"policyName":"static"' /data/kubelet/cpu_manager_state`)
	check.OK(t, equal("standby", metric(t, "standby"), 1))
}
