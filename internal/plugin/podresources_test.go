package plugin

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	kubeletapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-cpupin/nri-cpupin/internal/follow/podresources"
	"github.com/nri-cpupin/nri-cpupin/internal/inspect/status"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/nodetest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/sysfstest"
)

// A readerRig has a kubelet's socket, ours, and a client of ours.
type readerRig struct {
	*rig
	upstream   *nodetest.PodResources
	server     *podresources.Server
	serving    context.Context
	stopServer func()
	client     kubeletapi.PodResourcesListerClient
}

func newReaderRig(t *testing.T, steps ...setUp) *readerRig {
	n := &readerRig{rig: newRig(t, "2x2x2", steps...)}
	n.upstream = n.ServePodResources()
	n.up()
	n.serve()
	conn, err := podresources.Dial(podresources.Socket(n.Dir + "/state"))
	n.Must(err)
	t.Cleanup(func() { _ = conn.Close() })
	n.client = kubeletapi.NewPodResourcesListerClient(conn)
	return n
}

func (n *readerRig) serve() {
	n.server = &podresources.Server{StateDir: n.Dir + "/state", SysfsRoot: n.Sysfs, View: n.plugin.engine.View}
	n.serving, n.stopServer = context.WithCancel(n.Context())
	n.reconcile()
}

func (n *readerRig) reconcile() {
	if problems := n.server.Reconcile(n.serving, n.plugin.engine.View()); len(problems) > 0 {
		n.Fatal(problems)
	}
}

func describePods(pods ...*kubeletapi.PodResources) string {
	var lines []string
	for _, pod := range pods {
		for _, c := range pod.GetContainers() {
			lines = append(lines, fmt.Sprint(pod.GetName(), "/", c.GetName(), c.GetCpuIds()))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, " ")
}

func (n *readerRig) list() (*kubeletapi.ListPodResourcesResponse, error) {
	ctx, cancel := context.WithTimeout(n.Context(), time.Minute)
	defer cancel()
	return n.client.List(ctx, &kubeletapi.ListPodResourcesRequest{}, grpc.WaitForReady(true))
}

func (n *readerRig) wantList(want string) {
	n.Helper()
	answer, err := n.list()
	if got := describePods(answer.GetPodResources()...); err != nil || got != want {
		n.Errorf("the list is %q, want %q: %v", got, want, err)
	}
}

func (n *readerRig) wantUnavailable() {
	n.Helper()
	if answer, err := n.list(); grpcstatus.Code(err) != codes.Unavailable {
		n.Errorf("the list is %v: %v", answer, err)
	}
}

func TestPodResourcesListsEachHeldCPUOnce(t *testing.T) {
	n := newReaderRig(t, withV2)
	n.upstream.Set("db", podresources.Pod{"app": {}, "a-helper": {}})
	n.upstream.Set("poll", podresources.Pod{"app": {}})
	n.upstream.Set("web", podresources.Pod{"app": {}})
	n.Burstable("web", 500)
	db := n.Pod("db", "", 4000, podMemory(2))
	init := n.Run(db, "init", 4000)
	n.wantList("db/a-helper[2 3 6 7] db/app[] poll/app[] web/app[]")
	n.Finish(init)
	n.Run(db, "a-helper", 500)
	n.Run(db, "app", 2000)
	n.Run(n.Pod("poll", "", 2000, annotate("nri-cpupin.io/smt", "idle-sibling")), "app", 2000)
	n.wantList("db/a-helper[] db/app[2 3 6 7] poll/app[1 5] web/app[]")
	n.pass(time.Minute)
	n.wantList("db/a-helper[] db/app[2 6] poll/app[1 5] web/app[]")

	answer, err := n.client.Get(t.Context(), &kubeletapi.GetPodResourcesRequest{PodNamespace: "default", PodName: "poll"})
	n.Must(err)
	got := answer.GetPodResources()
	if describePods(got) != "poll/app[1 5]" || !bytes.Equal(got.GetContainers()[0].ProtoReflect().GetUnknown(), nodetest.FutureField) {
		t.Errorf("Get gave %v", got)
	}
	if _, err := n.client.Get(t.Context(), &kubeletapi.GetPodResourcesRequest{PodNamespace: "default", PodName: "none"}); grpcstatus.Code(err) != codes.NotFound {
		t.Errorf("Get of no pod gave %v", err)
	}
	n.DeletePod(db)
	n.wantList("db/a-helper[] db/app[] poll/app[1 5] web/app[]")
}

func TestPodResourcesListsAPinInABurstablePod(t *testing.T) {
	n := newReaderRig(t, withV2)
	n.upstream.Set("db", podresources.Pod{"app": {}, "proxy": {}})
	n.meshed()
	n.wantList("db/app[1 5] db/proxy[]")
}

func TestPodResourcesAllocatableIsAllButTheReservedCPUs(t *testing.T) {
	n := newReaderRig(t)
	n.App("db", 2000)
	sysfstest.Put(t, n.Sysfs+"/devices/system/node/node1/meminfo", "Node 1 MemTotal: 8192 kB\n")
	sysfstest.Put(t, n.Sysfs+"/devices/system/node/node1/hugepages/hugepages-2048kB/nr_hugepages", "3\n")
	answer, err := n.client.GetAllocatableResources(t.Context(), &kubeletapi.AllocatableResourcesRequest{})
	n.Must(err)
	got := fmt.Sprint(answer.GetCpuIds(), len(answer.GetDevices()))
	for _, memory := range answer.GetMemory()[1:] {
		got += fmt.Sprint(" ", memory.GetMemoryType(), ":", memory.GetSize()>>20, "@", memory.GetTopology().GetNodes()[0].GetID())
	}
	if want := "[1 2 3 4 5 6 7] 1 memory:2@1 hugepages-2Mi:6@1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPodResourcesFailsRatherThanShowAnEmptyNodeAndComesBack(t *testing.T) {
	const pinned = "db/app[1 5]"
	n := newReaderRig(t)
	n.App("db", 2000)
	n.wantUnavailable()
	n.upstream.Set("db", podresources.Pod{"app": {}})
	n.upstream.Stop()
	n.wantUnavailable()
	n.Must(n.upstream.Start())
	n.wantList(pinned)

	n.plugin.engine.Disconnected(t.Context())
	n.wantUnavailable()

	n.stopServer()
	n.down()
	n.up()
	n.serve()
	n.wantList(pinned)
}

func TestPodResourcesPassesThroughUnlessThePluginEnforces(t *testing.T) {
	static := func(n *rig) { n.Put("kubelet/cpu_manager_state", `{"policyName":"static"}`) }
	for _, mode := range []setUp{static, configured("mode: observe")} {
		n := newReaderRig(t, mode)
		n.upstream.Set("db", podresources.Pod{"app": {}})
		n.App("db", 2000)
		n.wantList("db/app[]")
		if answer, err := n.client.GetAllocatableResources(t.Context(), &kubeletapi.AllocatableResourcesRequest{}); err != nil || len(answer.GetCpuIds())+len(answer.GetMemory()) > 0 {
			t.Errorf("allocatable is %v: %v", answer, err)
		}
	}
}

func TestPodResourcesSocketIsPrivateAndFollowsTheSetting(t *testing.T) {
	n := newReaderRig(t)
	socket := podresources.Socket(n.Dir + "/state")
	n.Must(os.RemoveAll(filepath.Dir(socket)))
	n.reconcile()
	n.wantList("")
	for path, want := range map[string]os.FileMode{socket: 0o600, filepath.Dir(socket): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v: %v", path, info, err)
		}
	}
	n.Put("config.yaml", "podResources: {enabled: false}")
	n.pass(time.Second)
	n.reconcile()
	if left, err := os.ReadDir(filepath.Dir(socket)); err != nil || len(left) > 0 {
		t.Errorf("its directory holds %v: %v", left, err)
	}
}

func TestPodResourcesClientsHoldUpNoEvent(t *testing.T) {
	n := newReaderRig(t)
	asked, release := make(chan struct{}, 100), make(chan struct{})
	n.upstream.Before(func(context.Context) error {
		asked <- struct{}{}
		<-release
		return nil
	})
	var clients sync.WaitGroup
	for range 10 {
		clients.Go(func() { _, _ = n.list() })
	}
	<-asked
	n.Want(n.Burstable("web", 500), "0-7", 500)
	close(release)
	clients.Wait()
}

func TestARefusalLastsAsLongAsItsCause(t *testing.T) {
	n := serving(t, configured("policyOptions: {full-pcpus-only: true}"))
	db := n.App("db", 4000)
	refuse := func(name string, milliCPU int) (end func()) {
		pod := n.Pod(name, "", milliCPU)
		for range 2 {
			if _, err := n.Create(pod, "app", milliCPU); err == nil {
				t.Fatal(name, " was not refused")
			}
		}
		return func() { n.DeletePod(pod) }
	}
	want := func(want string) {
		t.Helper()
		var got []string
		for _, f := range n.report().Refusals {
			got = append(got, fmt.Sprint(f.Pod, " ", f.Resize, f.FitsEmptyNode, f.Since.Before(f.Time), f.PodUID != ""))
		}
		if text := strings.Join(got, "; "); text != want {
			t.Errorf("the refusals are %q, want %q", text, want)
		}
	}
	ends := []func(){refuse("crowded", 4000), refuse("huge", 8000), refuse("odd", 1000)}
	want("crowded false true true true; huge false false true true; odd false false true true")
	for _, end := range ends {
		end()
	}
	want("")

	for _, takeBack := range []func(){func() { n.Must(n.ResizeApp(db, 4000)) }, func() { n.pass(time.Minute) }} {
		if n.ResizeApp(db, 5000) == nil {
			t.Fatal("the resize was not refused")
		}
		n.pass(15 * time.Second)
		want("db true false false true")
		takeBack()
		want("")
	}
}

func TestContainersThatFitNoNodeTogetherAreNotBlamedOnOtherPods(t *testing.T) {
	n := newRig(t, "2x4x2", withV2, configured("{reservedCPUs: '0,8', alignment: {policy: single-numa-node}}"))
	n.up()
	n.App("busy", 8000)
	pod := n.Pod("pair", "", 14_000, podMemory(2))
	for _, name := range []string{"a", "b", "a"} {
		_, _ = n.Create(pod, name, 7000)
	}
	if refusals := n.report().Refusals; len(refusals) != 2 || refusals[0].FitsEmptyNode || refusals[1].FitsEmptyNode {
		t.Errorf("the refusals are %+v", refusals)
	}
}

func TestTheSharedStatusHasWhatTheReporterNeeds(t *testing.T) {
	n := serving(t)
	db := n.App("db", 2000)
	n.Burstable("web", 500)
	sharer := status.Sharer{Socket: n.Dir + "/shared.sock", Report: n.plugin.Report, Log: n.plugin.Log}
	if problems := sharer.Reconcile(t.Context(), nil); len(problems) > 0 {
		t.Fatal(problems)
	}
	r, err := status.Ask(t.Context(), sharer.Socket)
	n.Must(err)
	if c := r.Containers[0]; c.PodUID != db.Pod.Uid || !c.Guaranteed || r.Shared[0].Guaranteed || r.FreeCPUs[0].String() != "2-4,6-7" {
		t.Errorf("the status is %+v", r)
	}
}
