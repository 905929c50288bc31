package nodetest

import (
	"context"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/grpc"
	kubeletapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-cpupin/nri-cpupin/internal/follow/podresources"
)

// PodResources is the kubelet's socket, with pods of the namespace default.
type PodResources struct {
	kubeletapi.UnimplementedPodResourcesListerServer

	socket string
	server *grpc.Server

	mu     sync.Mutex
	pods   map[string]podresources.Pod // guarded by mu
	before func(context.Context) error // guarded by mu

	claimed map[string][]*kubeletapi.ClaimResource // by POD/CONTAINER; guarded by mu
}

// ServePodResources serves the socket in the kubelet's directory until the test ends.
func (n *Node) ServePodResources() *PodResources {
	// A test's own directory can be too long for a socket.
	short, dir := filepath.Dir(n.Socket), filepath.Join(n.Dir, "kubelet")
	n.Must(os.MkdirAll(dir, 0o755))
	n.Must(os.Symlink(short, filepath.Dir(podresources.Socket(dir))))
	p := &PodResources{socket: filepath.Join(short, filepath.Base(podresources.Socket(dir))), pods: map[string]podresources.Pod{}}
	p.claimed = map[string][]*kubeletapi.ClaimResource{}
	n.Must(p.Start())
	n.Cleanup(p.Stop)
	return p
}

// Start makes the socket anew, as a kubelet does.
func (p *PodResources) Start() error {
	listener, err := net.Listen("unix", p.socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	kubeletapi.RegisterPodResourcesListerServer(server, p)
	go func() { _ = server.Serve(listener) }() // until Stop
	p.server = server
	return nil
}

// Stop removes the socket.
func (p *PodResources) Stop() { p.server.Stop() }

// FutureField is in each listed container. It is field 99, which today's API does not know.
var FutureField = []byte{0x98, 0x06, 0x01}

// GetAllocatableResources answers as a kubelet without a CPU or memory manager does. Get is off, as before Kubernetes 1.34.
func (p *PodResources) GetAllocatableResources(context.Context, *kubeletapi.AllocatableResourcesRequest) (*kubeletapi.AllocatableResourcesResponse, error) {
	return &kubeletapi.AllocatableResourcesResponse{Devices: []*kubeletapi.ContainerDevices{{ResourceName: "example.com/card"}}}, nil
}

// Set lists a pod.
func (p *PodResources) Set(name string, pod podresources.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pods[name] = pod
}

// Claim gives a listed container, POD/CONTAINER, a device of a DRA driver.
func (p *PodResources) Claim(container, driver, device string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claimed[container] = append(p.claimed[container], &kubeletapi.ClaimResource{DriverName: driver, DeviceName: device})
}

// Before has each call delayed or failed by a function.
func (p *PodResources) Before(before func(context.Context) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.before = before
}

// List is part of the API.
func (p *PodResources) List(ctx context.Context, _ *kubeletapi.ListPodResourcesRequest) (*kubeletapi.ListPodResourcesResponse, error) {
	p.mu.Lock()
	before := p.before
	answer := &kubeletapi.ListPodResourcesResponse{}
	for name, pod := range p.pods {
		listed := &kubeletapi.PodResources{Namespace: "default", Name: name}
		for _, container := range slices.Sorted(maps.Keys(pod)) {
			topology := &kubeletapi.TopologyInfo{}
			for id := range pod[container].DeviceNodes.All() {
				topology.Nodes = append(topology.Nodes, &kubeletapi.NUMANode{ID: int64(id)})
			}
			c := &kubeletapi.ContainerResources{Name: container, Devices: []*kubeletapi.ContainerDevices{{Topology: topology}}}
			if claimed := p.claimed[name+"/"+container]; claimed != nil {
				c.DynamicResources = []*kubeletapi.DynamicResource{{ClaimResources: claimed}}
			}
			c.ProtoReflect().SetUnknown(FutureField)
			listed.Containers = append(listed.Containers, c)
		}
		answer.PodResources = append(answer.PodResources, listed)
	}
	p.mu.Unlock()
	if before != nil {
		return answer, before(ctx)
	}
	return answer, nil
}
