package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// Who is pinned. The policy, a late engine, the gate and simulate all ask here.

// needs is a request, its annotations and the options, taken together.
type needs struct {
	count    int    // CPUs to pin
	why      string // why count is 0
	yieldsTo string // the sibling that is the reason, if one is

	wholeCores   bool
	idleSiblings bool
	extra        bool   // count is of cores, whose idle siblings come on top
	kind         string // "performance" or "efficiency" binds
	isolated     string // "true" and "false" bind
	alignment    Alignment
	alignPod     bool
	onlyNodes    cpuset.Set // if set, it may have no CPUs of other NUMA nodes
	within       cpuset.Set // if set, it may have no other CPUs

	isolatedPartition bool
}

func (n needs) promised() bool { return n.alignment == Restricted || n.alignment == SingleNUMANode }

// Pinnable reports whether any container of the pod could be pinned. Nothing need be read or kept for any other pod.
func (s *Sandbox) Pinnable() bool { return s.Guaranteed || s.OptedIn }

// OptIn marks a Burstable pod that asks for a pin, or need not. The mark outlasts these options, as a pin does.
func (o *Options) OptIn(pod *Sandbox) {
	if !pod.Burstable {
		return
	}
	pod.OptedIn = pod.OptedIn || o.Burstable == AllBurstable
	for name, value := range pod.Annotations {
		pod.OptedIn = pod.OptedIn || (name == pinAnnotation || strings.HasPrefix(name, pinAnnotation+".")) && normalized(value) == "true"
	}
}

// AsksToPin reports whether an annotation asks for CPUs of its own for a container, or may have been meant to.
func (s *Sandbox) AsksToPin(container string) bool { return s.asks(container) || s.misnamedPin() != "" }

// misnamedPin returns an annotation of a Burstable pod that asks for a pin, if none does for any app or sidecar.
func (s *Sandbox) misnamedPin() string {
	if !s.OptedIn || len(s.AppNames) == 0 || slices.ContainsFunc(s.AppNames, s.asks) {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(s.Annotations)) {
		if target, ok := strings.CutPrefix(name, pinAnnotation+"."); ok && s.asks(target) {
			return name
		}
	}
	return ""
}

func (s *Sandbox) asks(container string) bool { return s.pinValue(container) == "true" }

// pinValue returns a container's own pin annotation, or else its pod's.
func (s *Sandbox) pinValue(container string) string {
	value, own := s.Annotations[pinAnnotation+"."+container]
	if !own {
		value = s.Annotations[pinAnnotation]
	}
	return normalized(value)
}

// StepsToPin returns what a container's request and annotations lack for a pin.
func (s *Sandbox) StepsToPin(r *Request) (steps []string) {
	if !isWhole(r.MilliCPU) {
		step := fmt.Sprintf("request whole CPUs, such as cpu: %d", r.MilliCPU/1000+1)
		if s.Guaranteed {
			step += ", with an equal limit"
		}
		steps = append(steps, step)
	}
	if asked := s.pinValue(r.Name); asked == "false" || asked != "true" && !s.Guaranteed {
		steps = append(steps, fmt.Sprintf(`annotate the pod with %s.%s: "true"`, pinAnnotation, r.Name))
	}
	return steps
}

// whyClassShares returns why its pod's QoS class keeps a container in the shared pool, if it does.
func (o *Options) whyClassShares(pod *Sandbox, r *Request, asks bool) string {
	const notGuaranteed = "its pod's QoS class is not Guaranteed"
	switch {
	case pod.Guaranteed, pod.OptedIn && (o.Burstable == AllBurstable || o.Burstable == OnRequest && asks):
		return ""
	case asks && !pod.Burstable:
		return r.asking() + ", but its pod is BestEffort; request whole CPUs for the container"
	case asks:
		return r.asking() + ", but its pod is Burstable and burstable is none; set burstable: on-request, or make the pod Guaranteed"
	case pod.misnamedPin() != "":
		return fmt.Sprintf("annotation %.100q names no app container of its pod; write one of %s", pod.misnamedPin(), strings.Join(pod.AppNames, ", "))
	case pod.Burstable && o.Burstable == OnRequest && isWhole(r.MilliCPU) && matches(o.AnnotatingNamespaces, pod.Namespace):
		return notGuaranteed + "; to pin it, annotate the pod with " + pinAnnotation + `: "true"`
	}
	return notGuaranteed
}

func (r *Request) asking() string {
	if r.OnlyNodes.IsZero() {
		return "it asks with " + pinAnnotation
	}
	return "it asks for NUMA node " + r.OnlyNodes.String()
}

func isWhole(milliCPU int) bool { return milliCPU >= 1000 && milliCPU%1000 == 0 }

// MayPin reports whether a container gets CPUs of its own or is refused, whatever else is on the node.
func (o *Options) MayPin(pod *Sandbox, r *Request) bool {
	n, err := o.needsOf(pod, r)
	return n.count > 0 || err != nil && pod.Pinnable()
}

func (o *Options) needsOf(pod *Sandbox, r *Request) (needs, error) {
	switch {
	case o.PinNothing:
		return needs{why: "the plugin's mode is release"}, nil
	case matches(o.ExcludedNamespaces, pod.Namespace):
		return needs{why: "its namespace is excluded from pinning"}, nil
	case o.Sandboxed(pod.Handler):
		return needs{why: fmt.Sprintf("its runtime %q is sandboxed", pod.Handler)}, nil
	}
	asked, err := annotationsFor(pod.Annotations, r.Name)
	asks := asked["pin"] == "true" || !r.OnlyNodes.IsZero()
	switch byClass := o.whyClassShares(pod, r, asks); {
	case err != nil:
		return needs{why: err.Error()}, err
	case len(asked) > 0 && !matches(o.AnnotatingNamespaces, pod.Namespace):
		err = fmt.Errorf("its namespace may not use %s annotations; remove them, or add it to annotations.namespaces", AnnotationPrefix)
		return needs{why: err.Error()}, err
	case asked["partition"] == "isolated" && !o.AllowIsolatedPartitions:
		err = fmt.Errorf("it asks for an isolated partition; remove %spartition, or set annotations.allowIsolatedPartitions", AnnotationPrefix)
		return needs{why: err.Error()}, err
	case asked["pin"] == "false":
		return needs{why: "it opts out with " + pinAnnotation}, nil
	case byClass != "":
		return needs{why: byClass}, nil
	case !r.ConfinedTo.IsZero() && r.ConfinedTo.Within(o.Reserved):
		return needs{why: "the runtime keeps its workload on the reserved CPUs"}, nil
	case r.MilliCPU == UnknownCPU:
		return needs{why: "requests 256 CPUs or more, and without a CFS quota the runtime does not say how many"}, nil
	case r.MilliCPU == PodsLimit:
		return needs{why: "it has only its pod's limit, which is more than the pod requests; request whole CPUs for the container"}, nil
	case !isWhole(r.MilliCPU) && asks:
		return needs{why: fmt.Sprintf("requests %dm, not a whole CPU; to pin it, request whole CPUs", r.MilliCPU)}, nil
	case !isWhole(r.MilliCPU):
		return needs{why: fmt.Sprintf("requests %dm, not a whole CPU", r.MilliCPU)}, nil
	case r.LimitMilliCPU > r.MilliCPU && pod.Guaranteed:
		return needs{why: fmt.Sprintf("requests %dm, less than its limit of %dm", r.MilliCPU, r.LimitMilliCPU)}, nil
	}
	n := needs{
		count: r.MilliCPU / 1000, kind: asked["core-kind"], isolated: asked["isolated-cpus"],
		alignment: o.Alignment, alignPod: o.AlignPods, idleSiblings: asked["smt"] == "idle-sibling",
		isolatedPartition: asked["partition"] == "isolated", onlyNodes: r.OnlyNodes,
	}
	n.wholeCores = o.FullCores || n.idleSiblings || asked["smt"] == "whole-cores"
	n.extra = n.idleSiblings && o.AllowExtraCPUs
	if value, ok := asked["alignment"]; ok {
		n.alignment = Alignment(value)
	}
	if value, ok := asked["alignment-scope"]; ok {
		n.alignPod = value == "pod"
	}
	if n.isolated == "" && o.IsolatedOnRequest {
		n.isolated = "false"
	}
	return n, nil
}
