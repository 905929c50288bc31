package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const (
	cpuDriver      = "cpu.nri-cpupin.io"
	slicesPath     = "/apis/resource.k8s.io/v1/resourceslices"
	driverPodsPath = "/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=nri-cpupin-dra"
)

// numaNode1 is where the policy puts nothing small by itself, since the resident has begun to fill node 0.
var numaNode1 = cpuRange(8, 15)

// Each selects by another attribute.
var (
	onNode0 = object{"cel": object{"expression": "device.attributes['dra.net'].numaNode == 0"}}
	onNode1 = object{"cel": object{"expression": "device.attributes['resource.kubernetes.io'].numaNode == 1"}}
)

func TestClaims(t *testing.T) {
	before := cpuset.use(t)
	if before.of("resident/app").cpus&numaNode1 != 0 { // an earlier test has left it there
		remove(t, "resident")
		before = cpuset.use(t)
	}
	awaitGate(t)
	t.Cleanup(func() {
		onHost(t, "kubectl delete resourceclaimtemplates --all")
		setValues(t, "")
		awaitDrivers(t, 0)
	})
	follow(t, "claims.md", "claims-on")
	taken := awaitStatus(t, func(status) error { return nil }).ReservedCPUs | before.of("resident/app").cpus
	check.OK(t, equal("what is taken of NUMA node 1", taken&numaNode1, 0))
	room := 8 - taken.count()
	awaitOffer(t, room, 8)

	t.Run("token", testDriversToken)
	t.Run("gpu", testClaimWithAGPU)
	t.Run("another-node", testClaimThatFitsNoNUMANode)
	t.Run("capacity", func(t *testing.T) {
		create(t, guaranteed("plain", "2"))
		awaitOffer(t, room-2, 8)
		t.Cleanup(func() { onNode(t, "echo 1 >/sys/devices/system/cpu/cpu15/online") })
		onNode(t, "echo 0 >/sys/devices/system/cpu/cpu15/online")
		awaitOffer(t, room-2, 7)
	})
	awaitOffer(t, room, 8)
	t.Run("sidecar", func(t *testing.T) {
		full := guaranteed("full", fmt.Sprint(room))
		full.init = []container{{name: "sidecar", cpu: "2", sidecar: true}}
		create(t, withClaim(t, full, cpusRequest(room, onNode0)))
		sidecar := cpuset.awaitPins(t, pins{"full/app": room, "full/sidecar": 2}).of("full/sidecar").cpus
		check.OK(t, equal("its CPUs off the claimed node", sidecar&numaNode1, sidecar))
	})
	awaitOffer(t, room, 8)
	awaitRest(t)
	t.Run("life", func(t *testing.T) { testClaimsLife(t, room) })
}

type sliceList struct {
	Items []struct {
		Metadata struct{ Name string }
		Spec     struct {
			Devices []struct {
				Name     string
				Capacity map[string]struct{ Value string }
			}
		}
	}
}

func ownSlices() (sliceList, error) {
	return get[sliceList](slicesPath + "?fieldSelector=spec.nodeName=localhost,spec.driver=" + cpuDriver)
}

func awaitOffer(t *testing.T, node0, node1 int) {
	t.Helper()
	eventually(t, func() error {
		own, err := ownSlices()
		var offer []string
		for _, slice := range own.Items {
			for _, device := range slice.Spec.Devices {
				offer = append(offer, device.Name+"="+device.Capacity["dra.cpu/cpu"].Value)
			}
		}
		slices.Sort(offer)
		return errors.Join(err, equal("the offer", fmt.Sprint(offer), fmt.Sprintf("[numa-0=%d numa-1=%d]", node0, node1)))
	})
}

func awaitDrivers(t *testing.T, count int) (list podList) {
	t.Helper()
	eventually(t, func() (err error) {
		list, err = get[podList](driverPodsPath)
		return errors.Join(err, equal("the driver's pods", len(list.Items), count))
	})
	return list
}

func cpuSlice(driver, node string, cpus int) object {
	return object{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": object{"name": "made-for-" + node}, "spec": object{
		"driver": driver, "nodeName": node, "pool": object{"name": node, "generation": 1, "resourceSliceCount": 1},
		"devices": []object{{"name": "numa-0", "allowMultipleAllocations": true, "capacity": object{"dra.cpu/cpu": object{"value": cpus}}}},
	}}
}

// withClaim gives a pod the claim "devices", from a template of the pod's name.
func withClaim(t *testing.T, p pod, request object) pod {
	t.Helper()
	devices := object{"requests": []object{{"name": "devices", "exactly": request}}}
	template := object{"metadata": object{"name": p.name}, "spec": object{"spec": object{"devices": devices}}}
	check.OK(t, send(http.MethodPost, "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates", template))
	p.spec = object{"resourceClaims": []object{{"name": "devices", "resourceClaimTemplateName": p.name}}}
	p.containers[0].claim = "devices"
	return p
}

func cpusRequest(count int, selectors ...object) object {
	return object{"deviceClassName": cpuDriver, "capacity": object{"requests": object{"dra.cpu/cpu": count}}, "selectors": selectors}
}

func testDriversToken(t *testing.T) {
	driver := awaitDrivers(t, 1).Items[0].Metadata.Name
	token := onHost(t, "kubectl -n kube-system create token nri-cpupin-dra --bound-object-kind Pod --bound-object-name %s", driver)
	own, err := ownSlices()
	check.OK(t, errors.Join(err, send(http.MethodPost, slicesPath, cpuSlice(cpuDriver, "foreign", 1))))
	t.Cleanup(func() { check.OK(t, send(http.MethodDelete, slicesPath+"/made-for-foreign", nil)) })
	othersPool := cpuSlice(cpuDriver, "localhost", 1)
	othersPool["spec"].(object)["pool"].(object)["name"] = "foreign"
	for _, a := range []attempt{
		{"make a slice", http.MethodPost, slicesPath, cpuSlice(cpuDriver, "localhost", 1), ""},
		{"delete its slice", http.MethodDelete, slicesPath + "/" + own.Items[0].Metadata.Name, nil, ""},
		{"make one for another node", http.MethodPost, slicesPath, cpuSlice(cpuDriver, "elsewhere", 1), "of its own node"},
		{"make one in another node's pool", http.MethodPost, slicesPath, othersPool, "of its own node"},
		{"make one for another driver", http.MethodPost, slicesPath, cpuSlice("gpu.example.com", "localhost", 1), "only the slices of " + cpuDriver},
		{"delete another node's", http.MethodDelete, slicesPath + "/made-for-foreign", nil, "of its own node"},
	} {
		check.OK(t, a.check(token))
	}
}

func testClaimWithAGPU(t *testing.T) {
	const bridge = "/sys/bus/pci/devices/0000:00:01.0" // stands in for the GPU
	program := filepath.Join(stateDir, "gpudriver")
	onHost(t, "CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o %q test/e2e/cluster/testdata/gpudriver/main.go", program)
	copyProgram(t, program, "gpudriver")
	t.Cleanup(func() {
		onHost(t, "kubectl delete --ignore-not-found -f examples/claims.yaml; kubectl delete deviceclass gpu.example.com")
		onNode(t, "systemctl stop gpudriver; echo -1 >%s/numa_node", bridge)
	})
	onNode(t, "echo 1 >%s/numa_node; systemd-run --collect --unit gpudriver %sgpudriver /usr/local/share/node/kubeconfig pci-0000-00-01-0", bridge, programDir)
	check.OK(t, send(http.MethodPost, "/apis/resource.k8s.io/v1/deviceclasses", object{
		"metadata": object{"name": "gpu.example.com"}, "spec": object{"selectors": []object{{"cel": object{"expression": "device.driver == 'gpu.example.com'"}}}},
	}))

	// With no claim on CPUs, they follow the device.
	create(t, withClaim(t, guaranteed("follower", "2"), object{"deviceClassName": "gpu.example.com"}))
	cpus := cpuset.awaitPins(t, pins{"follower/app": 2}).of("follower/app").cpus
	check.OK(t, equal("its CPUs beside the device", cpus&numaNode1, cpus))
	remove(t, "follower")

	// Now only the scheduler knows where the device is.
	onNode(t, "echo -1 >%s/numa_node", bridge)
	said := follow(t, "claims.md", "claims-try")
	first := firstSeen(t, "trainer/app")[0]
	check.OK(t, errors.Join(equal("its first CPUs beside the device", (first&numaNode1).count(), 2), equal("all its first CPUs", first.count(), 2),
		contains("explain", said, "claim: trainer-devices-", "NUMA node 1")))
}

func testClaimThatFitsNoNUMANode(t *testing.T) {
	claimTwo := func(class string) error {
		two := object{"deviceClassName": class, "count": 2}
		return send(http.MethodPost, "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims?dryRun=All", object{
			"metadata": object{"name": "two"}, "spec": object{"devices": object{"requests": []object{{"name": "devices", "exactly": two}}}},
		})
	}
	check.OK(t, errors.Join(claimTwo("gpu.example.com"), contains("the answer to a claim of two NUMA nodes", fmt.Sprint(claimTwo(cpuDriver)), "gets one NUMA node")))

	wide := withClaim(t, guaranteed("wide", "9"), cpusRequest(9))
	wide.spec["tolerations"], wide.spec["terminationGracePeriodSeconds"] = []object{{"operator": "Exists"}}, 0
	create(t, wide)
	awaitPod(t, "wide", func(p podInfo) error {
		return contains("its conditions", fmt.Sprint(p.Status.Conditions), "Unschedulable", "cannot allocate all claims")
	})

	// No DaemonSet of ours selects a node without labels.
	t.Cleanup(func() { onHost(t, "kubectl delete --ignore-not-found node/larger resourceslice/made-for-larger") })
	room := object{"cpu": 32, "memory": "8Gi", "pods": 10}
	check.OK(t, send(http.MethodPost, "/api/v1/nodes", object{"metadata": object{"name": "larger"}, "status": object{"capacity": room, "allocatable": room}}))
	check.OK(t, send(http.MethodPost, slicesPath, cpuSlice(cpuDriver, "larger", 16)))
	eventually(t, func() error {
		p, err := get[struct{ Spec struct{ NodeName string } }](podsPath + "wide")
		return errors.Join(err, equal("its node", p.Spec.NodeName, "larger"))
	})
}

func testClaimsLife(t *testing.T, room int) {
	db := guaranteed("claimed", "2")
	db.init = []container{{name: "init", cpu: "2", claim: "devices", script: "true"}, {name: "proxy", cpu: "100m", limit: "2", sidecar: true}}
	// Its claim leaves node 0 too little for the next, which must not matter.
	create(t, withClaim(t, guaranteed("greedy", "2"), cpusRequest(1, onNode0)))
	awaitPod(t, "greedy", func(p podInfo) error {
		return contains("why it waits", p.first().State.Waiting.Message, "it requests 2 CPUs, and claim greedy-devices-")
	})
	create(t, withClaim(t, db, cpusRequest(4, onNode1)))
	await := func() cpus {
		t.Helper()
		cpus := cpuset.awaitPins(t, pins{"claimed/app": 2, "claimed/proxy": 0}).of("claimed/app").cpus
		check.OK(t, equal("its CPUs on the claimed node", cpus&numaNode1, cpus))
		awaitOffer(t, room, 8)
		return cpus
	}
	cpus := await()
	startedOn(t, "claimed/init", cpus)
	startedOn(t, "claimed/app", cpus)
	remove(t, "greedy")
	// When this fails, resize it. Until then only the plugin's own tests can.
	larger := object{"spec": object{"containers": []object{{"name": "app", "resources": container{cpu: "4"}.resources()}}}}
	check.OK(t, contains("Kubernetes' answer to a resize", fmt.Sprint(send(http.MethodPatch, podsPath+"claimed/resize", larger)), "only cpu and memory resources are mutable"))

	old := awaitDrivers(t, 1).Items[0].Metadata.Name
	onHost(t, "kubectl -n kube-system delete pod %s %s", old, awaitPluginPod(t, ready).Metadata.Name)
	onNode(t, "systemctl restart kubelet")
	cpuset.awaitRunning(t)
	create(t, withClaim(t, guaranteed("later", "2"), cpusRequest(2, onNode1)))
	later := firstSeen(t, "later/app")[0]
	check.OK(t, equal("a later claim's CPUs that are its own, on its node", (later&numaNode1&^cpus).count(), later.count()))
	remove(t, "later")
	check.OK(t, equal("its CPUs after the restarts", await(), cpus))

	if runtimeName != "containerd-1.7" { // it launches no gate
		reboot(t, "resident", "burstable", "besteffort", "claimed")
		startedOn(t, "claimed/app", cpus)
		check.OK(t, equal("its CPUs after the reboot", await(), cpus))
	}

	before := cpuset.awaitPins(t, pins{"claimed/app": 2})
	follow(t, "install.md", "uninstall")
	awaitNoPlugin(t)
	awaitAsFound(t, before)
	onNode(t, "systemctl restart %s", runtimeService) // which breaks off the driver's preStop hook
	check.OK(t, equal("the driver is told to stop, and stays", awaitDrivers(t, 1).Items[0].Metadata.DeletionTimestamp != "", true))
	remove(t, "claimed")
	awaitDrivers(t, 0)
	awaitOutput(t, "", "find /var/run/cdi /run/nri-cpupin-dra /var/lib/kubelet/plugins_registry -mindepth 1")
}
