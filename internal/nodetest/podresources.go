package nodetest

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	kubeletapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/nri-cpupin/nri-cpupin/internal/podresources"
)

// PodResources is the kubelet's socket, with pods of the namespace default.
type PodResources struct {
	kubeletapi.UnimplementedPodResourcesListerServer

	mu     sync.Mutex
	pods   map[string]podresources.Pod // guarded by mu
	before func(context.Context) error // guarded by mu
}

// ServePodResources serves the socket in the kubelet's directory until the test ends.
func (n *Node) ServePodResources() *PodResources {
	// A test's own directory can be too long for a socket.
	short, dir := filepath.Dir(n.Socket), filepath.Join(n.Dir, "kubelet")
	n.Must(os.MkdirAll(dir, 0o755))
	n.Must(os.Symlink(short, filepath.Dir(podresources.Socket(dir))))
	listener, err := net.Listen("unix", filepath.Join(short, filepath.Base(podresources.Socket(dir))))
	n.Must(err)
	p, server := &PodResources{pods: map[string]podresources.Pod{}}, grpc.NewServer()
	kubeletapi.RegisterPodResourcesListerServer(server, p)
	go func() { _ = server.Serve(listener) }() // until Stop
	n.Cleanup(server.Stop)
	return p
}

// Set lists a pod.
func (p *PodResources) Set(name string, pod podresources.Pod) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pods[name] = pod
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
		for container, nodes := range pod {
			topology := &kubeletapi.TopologyInfo{}
			for id := range nodes.All() {
				topology.Nodes = append(topology.Nodes, &kubeletapi.NUMANode{ID: int64(id)})
			}
			listed.Containers = append(listed.Containers, &kubeletapi.ContainerResources{Name: container, Devices: []*kubeletapi.ContainerDevices{{Topology: topology}}})
		}
		answer.PodResources = append(answer.PodResources, listed)
	}
	p.mu.Unlock()
	if before != nil {
		return answer, before(ctx)
	}
	return answer, nil
}
