// Package driver is the DRA driver. It offers the scheduler each NUMA node's CPUs, and names the chosen node to the plugin.
// It gives out no CPU itself.
package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
)

// Options are the driver's settings. Each directory must have the same path on the node, but for Registry.
type Options struct {
	NodeName string
	// PodUID keeps its sockets apart from those of the driver that it replaces.
	PodUID       types.UID
	StatusSocket string
	Registry     string // where the kubelet looks for plugins
	Sockets      string
	Specs        SpecDir
	API          kubernetes.Interface
	Log          logrus.FieldLogger
}

// Run serves the kubelet and publishes the node's slice until ctx ends. The API server and the plugin may be down.
func Run(ctx context.Context, o Options) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	helper, err := kubeletplugin.Start(ctx, &preparer{o.Specs, o.Log, fail},
		kubeletplugin.DriverName(claims.Driver), kubeletplugin.NodeName(o.NodeName), kubeletplugin.KubeClient(o.API),
		kubeletplugin.RegistrarDirectoryPath(o.Registry), kubeletplugin.PluginDataDirectoryPath(o.Sockets),
		kubeletplugin.RollingUpdate(o.PodUID), kubeletplugin.PluginSocket(socketName(o.PodUID)), kubeletplugin.HealthService(false),
		kubeletplugin.NodeV1beta1(false), kubeletplugin.GRPCInterceptor(o.Specs.markAsked),
		kubeletplugin.Serialize(false)) // each claim has a file of its own
	if err != nil {
		return fmt.Errorf("cannot serve the kubelet: %w", err)
	}
	defer helper.Stop()
	publish(ctx, o)
	if err := context.Cause(ctx); errors.Is(err, errServer) {
		return err
	}
	return nil
}

var errServer = errors.New("cannot serve the kubelet any more")

func socketName(pod types.UID) string { return string(pod) + ".sock" }
