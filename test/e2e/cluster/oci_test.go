package cluster

import (
	"errors"
	"net/http"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// spinOnSignal keeps a container busy for two seconds after each SIGUSR1.
const spinOnSignal = `trap 'timeout 2 sh -c "while :; do :; done"; echo rested' USR1
	trap 'exit 0' TERM; sleep 3600 & while :; do wait; done`

// TestOCIRuntimes runs under both because runc and crun lay a container's cgroups out differently.
func TestOCIRuntimes(t *testing.T) {
	inBothModes(t, func(t *testing.T, e enforcement) {
		for _, oci := range []string{"runc", "crun"} {
			t.Run(oci, func(t *testing.T) { testOCIRuntime(t, e, oci) })
		}
	})
}

func testOCIRuntime(t *testing.T, e enforcement, oci string) {
	s := e.use(t)
	p := pod{
		name:       "busy",
		init:       []container{{name: "proxy", cpu: "500m", sidecar: true}},
		containers: []container{{name: "app", cpu: "1", script: spinOnSignal}},
		spec:       object{"runtimeClassName": oci},
		witness:    s.of("besteffort/app").pid,
	}
	if e == partition {
		p.witness = s.of("kubelet").pid
	}
	start := func() (app, proxy process) {
		create(t, p)
		s := e.awaitPins(t, pins{"busy/app": 1, "busy/proxy": 0})
		app = s.of("busy/app")
		seen := firstSeen(t, "busy/app")
		check.OK(t, equal("the first CPUs", seen[0], app.cpus))
		check.OK(t, equal("its CPUs that the witness had at its first instruction", seen[1]&app.cpus, 0))
		return app, s.of("busy/proxy")
	}
	app, proxy := start()

	awaitPod(t, "busy", running)
	allowed, err := parseAllowed(onHost(t, "kubectl exec busy -c app -- grep Cpus_allowed_list /proc/self/status"))
	check.OK(t, err)
	check.OK(t, equal("the CPUs of kubectl exec", allowed[0], app.cpus))

	// The sidecar starts first, so the pod may have been throttled before it held any CPU.
	const throttled = "grep nr_throttled %s/cpu.stat"
	podThrottled := onNode(t, throttled, app.podCgroup())
	onNode(t, "systemctl daemon-reload; kill -USR1 %d", app.pid)
	eventually(t, func() error {
		log, err := request(http.MethodGet, podsPath+"busy/log?container=app", nil)
		return errors.Join(err, contains("the container's log", string(log), "rested"))
	})
	for _, cgroup := range []string{app.cgroup, app.scope(), app.podCgroup()} {
		check.OK(t, equal("the quota of "+cgroup, quota(t, cgroup), "max"))
	}
	check.OK(t, equal("the container", onNode(t, throttled, app.scope()), "nr_throttled 0"))
	check.OK(t, equal("the pod", onNode(t, throttled, app.podCgroup()), podThrottled))
	check.OK(t, equal("the sidecar's quota", quota(t, proxy.cgroup), "50000"))

	// As a StatefulSet does, replace the pod the moment that it is gone.
	remove(t, "busy")
	replacement, _ := start()
	check.OK(t, equal("the replacement's CPUs", replacement.cpus, app.cpus))
}
