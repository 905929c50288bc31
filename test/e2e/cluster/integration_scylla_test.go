package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/busybox"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const (
	tuningNamespace = "scylla-operator-node-tuning"
	tuningPodsPath  = "/api/v1/namespaces/" + tuningNamespace + "/pods/"
	tuningDaemon    = "scylla-node-config"
)

// tuningPod is shaped like a pod of Scylla Operator's tuning daemon, which chroots into the node's
// file system. It prints the CPUs of resident/app, and ends.
func tuningPod(containerName string) object {
	return object{
		"metadata": object{"name": "node-setup"},
		"spec": object{
			"automountServiceAccountToken": false,
			"hostNetwork":                  true,
			"restartPolicy":                "Never",
			"volumes":                      []object{{"name": "hostfs", "hostPath": object{"path": "/"}}},
			"containers": []object{{
				"name": containerName, "image": busybox.Image, "imagePullPolicy": "Never",
				"command":         []string{"chroot", "/host", programDir + "podcpus", "default/resident/app"},
				"env":             []object{{"name": "GOMAXPROCS", "value": "2"}},
				"securityContext": object{"privileged": true},
				"volumeMounts":    []object{{"name": "hostfs", "mountPath": "/host", "mountPropagation": "HostToContainer"}},
			}},
		},
	}
}

func TestIntegrationScylla(t *testing.T) {
	want := cpuset.use(t).of("resident/app").cpus
	program := filepath.Join(stateDir, "podcpus")
	onHost(t, "CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o %q test/e2e/cluster/testdata/podcpus/main.go", program)
	copyProgram(t, program, "podcpus")
	useScyllaPolicy(t)

	t.Cleanup(func() { onHost(t, "kubectl -n %s delete pods --all --now", tuningNamespace) })
	check.OK(t, send(http.MethodPost, tuningPodsPath, tuningPod(tuningDaemon)))
	eventually(t, func() error {
		info, err := get[podInfo](tuningPodsPath + "node-setup")
		if err == nil && info.Status.Phase != "Succeeded" && info.Status.Phase != "Failed" {
			return fmt.Errorf("the stand-in has not ended: %+v", info.Status)
		}
		return err
	})
	log := onHost(t, "kubectl -n %s logs node-setup", tuningNamespace)
	var got cpus
	if err := got.UnmarshalText([]byte(log)); err != nil {
		t.Fatalf("the stand-in printed no CPUs: %s", log)
	}
	check.OK(t, equal("the cpu_ids of resident/app", got, want))
}

// useScyllaPolicy applies the example, and checks that it adds a variable to the daemon's pods and to no others.
func useScyllaPolicy(t *testing.T) {
	t.Helper()
	t.Cleanup(func() { onHost(t, "kubectl delete namespace --ignore-not-found %s", tuningNamespace) })
	check.OK(t, send(http.MethodPost, "/api/v1/namespaces", object{"metadata": object{"name": tuningNamespace}}))
	applyExample(t, "scylla")
	variables := func(want int) func(admittedPod) error {
		return func(p admittedPod) error {
			return errors.Join(equal("containers", len(p.Spec.Containers), 1),
				equal(fmt.Sprint("the variables of ", p.Spec.Containers), len(p.Spec.Containers[0].Env), want))
		}
	}
	awaitAdmission(t, tuningPodsPath, tuningPod(tuningDaemon), variables(2))
	awaitAdmission(t, tuningPodsPath, tuningPod("perftune"), variables(1))
	awaitAdmission(t, podsPath, tuningPod(tuningDaemon), variables(1))
}
