package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/busybox"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const (
	exporterProgram  = "resource-topology-exporter"
	exporterPath     = "/apis/apps/v1/namespaces/kube-system/daemonsets/topology-exporter"
	exporterPodsPath = "/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=topology-exporter"
	topologyPath     = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies/localhost"
	topologyCRD      = "test/e2e/cluster/testdata/topology-crd.yaml"
)

func TestIntegrationExporter(t *testing.T) {
	program, err := exec.LookPath(exporterProgram)
	if err != nil {
		t.Skipf("SKIPPED: this needs a static %s on PATH", exporterProgram)
	}
	before := cpuset.use(t)
	startExporter(t, program)
	awaitTopology(t, before)

	create(t, guaranteed("wide", "8"))
	awaitTopology(t, cpuset.awaitPins(t, pins{"wide/app": 8}))

	remove(t, "wide")
	awaitTopology(t, before)
	t.Log("\n" + follow(t, "integrations.md", "zones"))

	t.Run("the scheduler's filter", testScheduler)
}

// startExporter applies the example, with the program mounted into busybox in place of an image of its own.
func startExporter(t *testing.T, program string) {
	t.Helper()
	copyProgram(t, program, exporterProgram)
	t.Cleanup(func() {
		eventually(t, func() error {
			list, err := get[podList](exporterPodsPath)
			return errors.Join(err, equal("the exporter's pods", len(list.Items), 0))
		})
		onHost(t, "kubectl delete --ignore-not-found -f %s", topologyCRD)
	})
	onHost(t, "kubectl apply -f %s", topologyCRD)
	applyExample(t, "numa-scheduling")
	check.OK(t, send(http.MethodPatch, exporterPath, object{"spec": object{"template": object{"spec": object{
		"hostNetwork":                   true,
		"terminationGracePeriodSeconds": 2,
		"volumes":                       []object{{"name": "program", "hostPath": object{"path": programDir + exporterProgram, "type": "File"}}},
		"containers": []object{{
			"name": "exporter", "image": busybox.Image, "imagePullPolicy": "Never",
			"volumeMounts": []object{{"name": "program", "mountPath": "/bin/" + exporterProgram, "readOnly": true}},
			"env":          []object{{"name": "GOMAXPROCS", "value": "2"}},
		}},
	}}}}))
	// Until now the DaemonSet has had no node, so no pod has asked for the example's image.
	labelNode(t)
	t.Cleanup(func() {
		if t.Failed() {
			report, _ := tryHost(`kubectl -n kube-system describe pods -l app.kubernetes.io/name=topology-exporter | tail -15
				kubectl -n kube-system logs daemonset/topology-exporter --tail 30`)
			t.Log(report)
		}
	})
}

type nodeTopology struct {
	Attributes []topologyAttribute
	Zones      []struct {
		Name      string
		Resources []zoneResource
	}
}

type topologyAttribute struct{ Name, Value string }

type zoneResource struct{ Name, Allocatable, Available string }

// resource returns the zero value for one that the NUMA node's zone lacks.
func (n nodeTopology) resource(numa int, name string) zoneResource {
	for _, zone := range n.Zones {
		for _, r := range zone.Resources {
			if zone.Name == fmt.Sprint("node-", numa) && r.Name == name {
				return r
			}
		}
	}
	return zoneResource{}
}

// awaitTopology waits until the node's object agrees with the kernel, and has what the scheduler's filter needs.
func awaitTopology(t *testing.T, s snapshot) {
	t.Helper()
	free := s.of("besteffort/app").cpus &^ reservedCPUs
	eventually(t, func() error {
		topology, err := get[nodeTopology](topologyPath)
		if err != nil {
			return err
		}
		if !slices.Contains(topology.Attributes, topologyAttribute{"topologyManagerPolicy", "single-numa-node"}) {
			return fmt.Errorf("the policy is not single-numa-node: %v", topology.Attributes)
		}
		for numa, own := range []cpus{cpuRange(0, 7), cpuRange(8, 15)} {
			want := zoneResource{"cpu", fmt.Sprint((own &^ reservedCPUs).count()), fmt.Sprint((own & free).count())}
			err = errors.Join(err,
				equal(fmt.Sprint("the allocatable and available CPUs of NUMA node ", numa), topology.resource(numa, "cpu"), want),
				equal(fmt.Sprint("there is memory on NUMA node ", numa), topology.resource(numa, "memory").Available != "", true))
		}
		return err
	})
}
