package fleet

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/nri-cpupin/nri-cpupin/internal/settings/config"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// A forecast is what the policy makes of a container's spec, with the default settings.
type forecast struct {
	container string
	cpus      int
	shares    bool
	refused   bool
	why       string // if cpus is 0
	fix       string // what would get it pinned, if it turns out to be shared
}

func isSidecar(c *corev1.Container) bool {
	return ptr.Deref(c.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

func forecastFor(pod *corev1.Pod, c *corev1.Container) forecast {
	defaults := config.Default()
	options := defaults.Options(cpuset.Set{})
	sandbox := policy.Sandbox{
		Namespace: pod.Namespace, Name: pod.Name, Annotations: pod.Annotations, Handler: ptr.Deref(pod.Spec.RuntimeClassName, ""),
		Guaranteed: pod.Status.QOSClass == corev1.PodQOSGuaranteed, Burstable: pod.Status.QOSClass == corev1.PodQOSBurstable,
	}
	for i, other := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if i >= len(pod.Spec.InitContainers) || isSidecar(&other) {
			sandbox.AppNames = append(sandbox.AppNames, other.Name)
		}
	}
	options.OptIn(&sandbox)
	request := policy.Request{Name: c.Name, Size: policy.Size{
		MilliCPU: int(c.Resources.Requests.Cpu().MilliValue()), LimitMilliCPU: int(c.Resources.Limits.Cpu().MilliValue()),
	}}
	f := forecast{container: c.Name, fix: fixShared(&sandbox, &request)}
	if pod.Spec.Resources != nil && request.MilliCPU == 0 && sandbox.Pinnable() {
		f.why = "it has only its pod's resources, so the node decides"
		return f
	}
	if len(c.Resources.Claims) > 0 && !sandbox.Guaranteed && !sandbox.AsksToPin(c.Name) {
		f.why = "it is pinned if one of its claims is for CPUs, so the node decides"
		return f
	}
	cpus, why, refusal := options.Forecast(&sandbox, &request)
	f.cpus, f.why, f.refused, f.shares = cpus, why, refusal != nil, cpus == 0 && refusal == nil
	return f
}

// outlook is for a container that has not been placed.
func (f forecast) outlook() string {
	switch {
	case f.cpus > 0:
		return fmt.Sprintf("by its spec it is to be pinned, with a request of %d", f.cpus)
	case f.refused:
		return "by its spec it is to be refused: " + f.why
	case f.shares:
		return "by its spec it is to be shared: " + f.why
	}
	return f.why
}

func fixShared(pod *policy.Sandbox, r *policy.Request) string {
	steps := pod.StepsToPin(r)
	if len(steps) == 0 {
		return "its requests are right for a pin; change what the reason names"
	}
	return "to pin it, " + strings.Join(steps, ", and ")
}
