package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	drapb "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/claims/mount"
)

const cdiKind = claims.Driver + "/claim"

// SpecDir is the runtime's directory of CDI specs. Its files for each claim are all the state that the driver has.
type SpecDir string

func (d SpecDir) path(claim types.UID) string {
	return filepath.Join(string(d), claims.Driver+"_"+string(claim)+".json")
}

// The runtime ignores files with these suffixes.
const (
	askedSuffix = ".asked"
	draftSuffix = ".new"
)

// awaitsKubelet reports whether the kubelet has yet to unprepare any claim.
func (d SpecDir) awaitsKubelet() bool {
	files, _ := filepath.Glob(d.path("*") + "*")
	return len(files) > 0
}

// markAsked leaves a file for each claim that the kubelet asks for, before anything can fail. It will ask to unprepare them all.
func (d SpecDir) markAsked(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	prepare, _ := request.(*drapb.NodePrepareResourcesRequest)
	for _, claim := range prepare.GetClaims() {
		if err := os.WriteFile(d.path(types.UID(claim.GetUid()))+askedSuffix, nil, 0o644); err != nil {
			return nil, err
		}
	}
	return handle(ctx, request)
}

// write renames a file into place, since the runtime watches the directory. A reboot empties that anyway.
func (d SpecDir) write(claim types.UID, devices []object) error {
	spec, err := json.Marshal(object{"cdiVersion": "0.5.0", "kind": cdiKind, "devices": devices})
	if err != nil {
		return err
	}
	file := d.path(claim)
	if err := os.WriteFile(file+draftSuffix, spec, 0o644); err != nil {
		return err
	}
	return os.Rename(file+draftSuffix, file)
}

func (d SpecDir) remove(claim types.UID) error {
	file := d.path(claim)
	return errors.Join(os.RemoveAll(file), os.RemoveAll(file+draftSuffix), os.RemoveAll(file+askedSuffix))
}

type object = map[string]any

// A preparer answers the kubelet. It judges nothing: the plugin does, where it can say why in the pod's events.
type preparer struct {
	specs SpecDir
	log   logrus.FieldLogger
	fail  context.CancelCauseFunc
}

func (p *preparer) PrepareResourceClaims(_ context.Context, all []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range all {
		devices, err := p.prepare(claim)
		results[claim.UID] = kubeletplugin.PrepareResult{Devices: devices, Err: err}
	}
	return results, nil
}

func (p *preparer) prepare(claim *resourceapi.ResourceClaim) (prepared []kubeletplugin.Device, err error) {
	var devices []object
	for i, result := range claim.Status.Allocation.Devices.Results {
		if result.Driver != claims.Driver {
			continue
		}
		numaNode, known := claims.NUMANode(result.Device)
		if !known {
			return nil, fmt.Errorf("%s has no device %q; delete the pod, so that it is scheduled again", claims.Driver, result.Device)
		}
		// The scheduler counts nothing for admin access, so that gets no CPU.
		consumed := result.ConsumedCapacity[capacityName]
		if result.AdminAccess != nil && *result.AdminAccess {
			consumed.Set(0)
		}
		own := claims.Claim{Name: claim.Name, Index: i, NUMANode: numaNode, CPUs: int(consumed.MilliValue() / 1000)}
		name, tmpfs := fmt.Sprintf("%s-%d", claim.UID, i), mount.For(own)
		devices = append(devices, object{"name": name, "containerEdits": object{"mounts": []object{
			{"type": tmpfs.Type, "hostPath": tmpfs.Source, "containerPath": tmpfs.Destination, "options": tmpfs.Options},
		}}})
		prepared = append(prepared, kubeletplugin.Device{
			Requests: []string{result.Request}, PoolName: result.Pool, DeviceName: result.Device, ShareID: result.ShareID,
			CDIDeviceIDs: []string{cdiKind + "=" + name},
		})
		p.log.WithFields(logrus.Fields{"namespace": claim.Namespace, "claim": claim.Name, "numaNode": numaNode, "cpus": own.CPUs}).Info("preparing")
	}
	return prepared, p.specs.write(claim.UID, devices)
}

func (p *preparer) UnprepareResourceClaims(_ context.Context, all []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	results := map[types.UID]error{}
	for _, claim := range all {
		results[claim.UID] = p.specs.remove(claim.UID)
		p.log.WithFields(logrus.Fields{"namespace": claim.Namespace, "claim": claim.Name}).Info("unpreparing")
	}
	return results, nil
}

// HandleError is called only when one of the two servers has failed.
func (p *preparer) HandleError(_ context.Context, err error, what string) {
	p.fail(fmt.Errorf("%w: %s: %w", errServer, what, err))
}

func (*preparer) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}
