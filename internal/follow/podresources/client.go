// Package podresources speaks the kubelet's PodResources API. It asks what NRI does not tell: which containers
// a pod will have, and where their devices are. And it serves the kubelet's answers, with our CPUs in them.
package podresources

import (
	"context"
	"net"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	kubeletapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/device"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/unixsock"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

const (
	askTime = 3 * time.Second
	// The kubelet allows 100 calls a second, from all its clients together.
	retryPause = 30 * time.Millisecond
	maxAnswer  = 16 << 20
)

// Name is a pod's. The kubelet gives no UID.
type Name struct{ Namespace, Name string }

// Pod is the app containers and sidecars of a pod, by name.
type Pod map[string]Container

// Container has the NUMA nodes of all a container's devices, and of those among them that are our driver's.
type Container struct{ DeviceNodes, ClaimedNodes cpuset.Set }

// Socket returns the kubelet's socket in its root directory.
func Socket(kubeletDir string) string {
	return filepath.Join(kubeletDir, "pod-resources", "kubelet.sock")
}

// List returns the kubelet's pods. It does not use Get, which is off by default before Kubernetes 1.34.
// The kubelet knows no NUMA node for a device that came through DRA, so devices is asked for those.
func List(kubeletDir string, devices device.Locator) (map[Name]Pod, error) {
	answer, err := ask(context.Background(), kubeletDir, list(&kubeletapi.ListPodResourcesRequest{}))
	return podsOf(answer, devices), err
}

type question[T any] func(context.Context, kubeletapi.PodResourcesListerClient) (T, error)

func list(request *kubeletapi.ListPodResourcesRequest) question[*kubeletapi.ListPodResourcesResponse] {
	return func(ctx context.Context, kubelet kubeletapi.PodResourcesListerClient) (*kubeletapi.ListPodResourcesResponse, error) {
		return kubelet.List(ctx, request)
	}
}

// ask connects anew, since the kubelet makes a new socket whenever it starts.
func ask[T any](ctx context.Context, kubeletDir string, question question[T]) (none T, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	for {
		conn, err := Dial(Socket(kubeletDir))
		if err != nil {
			return none, err
		}
		answer, err := question(ctx, kubeletapi.NewPodResourcesListerClient(conn))
		_ = conn.Close()
		if status.Code(err) != codes.ResourceExhausted {
			return answer, err
		}
		time.Sleep(retryPause)
	}
}

// Dial returns a connection to a PodResources socket, which is made at its first call.
func Dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:kubelet",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswer)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return unixsock.Dial(ctx, socket) }))
}

func podsOf(answer *kubeletapi.ListPodResourcesResponse, devices device.Locator) map[Name]Pod {
	pods := map[Name]Pod{}
	for _, listed := range answer.GetPodResources() {
		name := Name{listed.GetNamespace(), listed.GetName()}
		if _, twice := pods[name]; twice {
			pods[name] = nil // a pod and its successor, which nothing tells apart
			continue
		}
		pods[name] = Pod{}
		for _, c := range listed.GetContainers() {
			ours, others := draNodes(c, devices)
			pods[name][c.GetName()] = Container{DeviceNodes: deviceNodes(c).Union(ours).Union(others), ClaimedNodes: ours}
		}
	}
	return pods
}

func deviceNodes(c *kubeletapi.ContainerResources) cpuset.Set {
	var ids []int
	for _, device := range c.GetDevices() {
		for _, node := range device.GetTopology().GetNodes() {
			if id := node.GetID(); id >= 0 && id < cpuset.Limit {
				ids = append(ids, int(id))
			}
		}
	}
	return cpuset.New(ids...)
}

// draNodes goes by names. Nothing else tells of a card that its driver moves into the pod's network, since it is in no container's spec.
func draNodes(c *kubeletapi.ContainerResources, devices device.Locator) (ours, others cpuset.Set) {
	var names []string
	for _, claim := range c.GetDynamicResources() {
		for _, resource := range claim.GetClaimResources() {
			if id, ok := claims.NUMANode(resource.GetDeviceName()); ok && resource.GetDriverName() == claims.Driver {
				ours = ours.Union(cpuset.New(id))
				continue
			}
			names = append(names, resource.GetDeviceName())
			for _, cdi := range resource.GetCdiDevices() {
				names = append(names, cdi.GetName())
			}
		}
	}
	return ours, devices.NodesByName(names)
}
