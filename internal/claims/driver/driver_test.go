package driver

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/api"
	logtest "github.com/sirupsen/logrus/hooks/test"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/claims/mount"
	"github.com/nri-cpupin/nri-cpupin/internal/inspect/status"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nritest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func result(driver, device, cpus string) resourceapi.DeviceRequestAllocationResult {
	return resourceapi.DeviceRequestAllocationResult{
		Request: "cpus", Driver: driver, Pool: "a", Device: device,
		ConsumedCapacity: map[resourceapi.QualifiedName]resource.Quantity{capacityName: resource.MustParse(cpus)},
	}
}

func allocated(results ...resourceapi.DeviceRequestAllocationResult) []*resourceapi.ResourceClaim {
	claim := &resourceapi.ResourceClaim{}
	claim.Name, claim.UID = "db", "0123"
	claim.Status.Allocation = &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: results}}
	return []*resourceapi.ResourceClaim{claim}
}

func TestPrepare(t *testing.T) {
	log, _ := logtest.NewNullLogger()
	p := &preparer{specs: SpecDir(t.TempDir()), log: log}
	admin := result(claims.Driver, "numa-0", "8")
	admin.AdminAccess = new(true)
	claim := allocated(result("gpu.example.com", "gpu-0", "1"), result(claims.Driver, "numa-1", "2500m"), admin)
	for range 2 { // a kubelet that has restarted asks again
		results, err := p.PrepareResourceClaims(t.Context(), claim)
		must(t, err)
		must(t, results["0123"].Err)
		if devices := results["0123"].Devices; len(devices) != 2 || !slices.Equal(devices[0].CDIDeviceIDs, []string{"cpu.nri-cpupin.io/claim=0123-1"}) {
			t.Fatalf("%+v", devices)
		}
	}
	text, err := os.ReadFile(p.specs.path("0123"))
	must(t, err)
	var spec struct {
		Devices []struct {
			ContainerEdits struct {
				Mounts []struct{ Type, HostPath, ContainerPath string }
			}
		}
	}
	must(t, json.Unmarshal(text, &spec))
	var container api.Container
	for _, device := range spec.Devices {
		m := device.ContainerEdits.Mounts[0]
		container.Mounts = append(container.Mounts, &api.Mount{Type: m.Type, Source: m.HostPath, Destination: m.ContainerPath})
	}
	if got := mount.Claims(&container); !slices.Equal(got, []claims.Claim{{Name: "db", Index: 1, NUMANode: 1, CPUs: 2}, {Name: "db", Index: 2}}) {
		t.Errorf("the plugin would read %+v", got)
	}

	for range 2 {
		results, err := p.UnprepareResourceClaims(t.Context(), []kubeletplugin.NamespacedObject{{UID: "0123"}})
		must(t, err)
		must(t, results["0123"])
	}
	if left, _ := os.ReadDir(string(p.specs)); len(left) != 0 {
		t.Errorf("%v is left", left)
	}
	if results, _ := p.PrepareResourceClaims(t.Context(), allocated(result(claims.Driver, "socket-0", "1"))); results["0123"].Err == nil {
		t.Error("an unknown device was prepared")
	}
}

func TestOffer(t *testing.T) {
	report := func(synchronized bool, mode node.Mode) status.Report {
		return status.Report{Live: true, Synchronized: synchronized, Mode: mode, ClaimableCPUs: map[int]int{0: 0, 1: 8}}
	}
	for name, c := range map[string]struct {
		report  status.Report
		silence time.Duration
		want    string
	}{
		"enforcing":             {report(true, node.Enforce), 0, "map[0:0 1:8] true"},
		"observing":             {report(true, node.Observe), 0, "map[] true"},
		"in standby":            {report(true, node.Standby), 0, "map[] true"},
		"restarting":            {status.Report{}, time.Minute, "map[] false"},
		"without a runtime":     {report(false, node.Enforce), time.Minute, "map[] false"},
		"down for five minutes": {status.Report{}, 5 * time.Minute, "map[] true"},
	} {
		if o, known := offerOf(&c.report, c.silence); fmt.Sprint(o, known) != c.want {
			t.Errorf("%s: got %v %t, want %s", name, o, known, c.want)
		}
	}
}

func TestAFullNUMANodeIsNotOffered(t *testing.T) {
	if devices := (offer{0: 0, 1: 8}).devices(); len(devices) != 1 || devices[0].Name != "numa-1" {
		t.Errorf("%+v", devices)
	}
}

func TestCheckSupport(t *testing.T) {
	for want, stored := range map[string]string{
		"<nil>":                        `{"name": "numa-0", "allowMultipleAllocations": true}`,
		"DRAConsumableCapacity is off": `{"name": "numa-0"}`,
		"has no resource.k8s.io/v1":    "",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("dryRun") != "All" {
				t.Errorf("%s would be stored", r.URL)
			}
			if stored == "" {
				http.NotFound(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprintf(w, `{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "spec": {"devices": [%s]}}`, stored)
		}))
		t.Cleanup(server.Close)
		err := checkSupport(t.Context(), Options{NodeName: "a", API: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestRetirement(t *testing.T) {
	specs, sockets := SpecDir(t.TempDir()), filepath.Dir(nritest.SocketPath(t))
	serve := func(pod types.UID, age time.Duration) net.Listener {
		socket := filepath.Join(sockets, socketName(pod))
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
		must(t, err)
		listener.SetUnlinkOnClose(false) // as after a crash
		t.Cleanup(func() { listener.Close() })
		must(t, os.Chtimes(socket, time.Time{}, time.Now().Add(-age)))
		return listener
	}
	want := func(when string, can bool) {
		t.Helper()
		if canRetire(t.Context(), specs, sockets, "own") != can {
			t.Errorf("%s, it can retire: %t", when, !can)
		}
	}
	own := serve("own", time.Minute)
	must(t, os.WriteFile(filepath.Join(string(specs), "gpu.example.com_0123.json"), nil, 0o644))
	want("with no claim of its own", true)
	must(t, specs.write("0123", nil))
	want("with a claim", false)
	serve("earlier", time.Hour)
	want("beside an earlier driver", false)
	later := serve("later", 0)
	want("beside a later one", true)
	later.Close()
	want("once that has crashed", false)
	own.Close()
	want("if it serves nobody", true)
}

// An uninstall takes the driver's rights first. The kubelet unprepares a claim even if it could not be prepared.
func TestTheDriverStaysForAClaimThatItCouldNotPrepare(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	t.Cleanup(server.Close)
	log, _ := logtest.NewNullLogger()
	o := Options{
		NodeName: "a", PodUID: "own", Registry: filepath.Dir(nritest.SocketPath(t)), Sockets: filepath.Dir(nritest.SocketPath(t)), Specs: SpecDir(t.TempDir()),
		API: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL}), Log: log,
	}
	ended := make(chan error)
	go func() { ended <- Run(t.Context(), o) }()
	t.Cleanup(func() { must(t, <-ended) })
	conn, err := grpc.NewClient("unix://"+filepath.Join(o.Sockets, socketName(o.PodUID)), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	kubelet, asked := drapb.NewDRAPluginClient(conn), []*drapb.Claim{{Namespace: "default", Name: "db", Uid: "0123"}}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	_, err = kubelet.NodePrepareResources(ctx, &drapb.NodePrepareResourcesRequest{Claims: asked}, grpc.WaitForReady(true))
	if !strings.Contains(fmt.Sprint(err), "default/db") {
		t.Fatalf("got %v, want a failure to read the claim", err)
	}
	if canRetire(ctx, o.Specs, o.Sockets, o.PodUID) {
		t.Error("it would leave before the claim is unprepared")
	}
	_, err = kubelet.NodeUnprepareResources(ctx, &drapb.NodeUnprepareResourcesRequest{Claims: asked})
	must(t, err)
	if !canRetire(ctx, o.Specs, o.Sockets, o.PodUID) {
		t.Error("it stays after the claim is unprepared")
	}
}
