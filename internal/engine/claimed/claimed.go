// Package claimed keeps the containers that have a claim within it, so that they take nothing that the scheduler has promised to others.
package claimed

import (
	"fmt"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/engine/inventory"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

// Check returns a *policy.Refusal unless a container has no claim, or may have so many CPUs under it.
func Check(pods *inventory.Inventory, state *policy.State, pod *node.Pod, c *node.Container, milliCPU int) error {
	if len(c.Claims) == 0 {
		return nil
	}
	claim, count := c.Claims[0], milliCPU/1000
	refuse := func(format string, args ...any) error {
		return &policy.Refusal{Namespace: pod.Namespace, Pod: pod.Name, Container: c.Name, Cause: claims.Refused, Detail: fmt.Sprintf(format, args...)}
	}
	switch {
	case len(c.Claims) > 1:
		return refuse("its claims give it %d devices of %s, and a container can have one; claim all its CPUs in one request", len(c.Claims), claims.Driver)
	case claim.CPUs == 0:
		return refuse("claim %s has no whole CPU; claim as many as the container requests", claim.Name)
	case count < 1 || milliCPU%1000 != 0:
		return refuse("it has claim %s, but requests no whole number of CPUs; set its resources.requests.cpu to %d", claim.Name, claim.CPUs)
	case count > claim.CPUs:
		return refuse("it requests %d CPUs, and claim %s has %d; request no more, or make a new pod with a larger claim", count, claim.Name, claim.CPUs)
	}
	if used, by := usedByOthers(pods, state, pod, c); used+count > claim.CPUs {
		return refuse("it requests %d of the %d CPUs of claim %s, and others such as %s have %d; give each its own claim, or claim enough for all",
			count, claim.CPUs, claim.Name, by, used)
	}
	return nil
}

// usedByOthers returns how much of its claim other containers have, and one of them as POD/CONTAINER.
// One that has stopped counts only in another pod, which keeps its CPUs. In c's own, c takes them over.
func usedByOthers(pods *inventory.Inventory, state *policy.State, own *node.Pod, c *node.Container) (count int, by string) {
	for _, sb := range pods.Sorted(func(sb *inventory.Sandbox) bool { return sb.Pinnable() && sb.Namespace == own.Namespace }) {
		for other := range sb.Live {
			at, live := state.Placement(sb.ID, other.ID)
			if live && at.MilliCPU >= 1000 && slices.Contains(other.Claims, c.Claims[0]) && (sb.ID != own.ID || other.Name != c.Name) {
				count, by = count+at.MilliCPU/1000, sb.Name+"/"+other.Name
			}
		}
		for _, a := range state.Holding(sb.ID).Assignments {
			if claim, has := claims.Of(&a); has && claim == c.Claims[0] && a.State == policy.HeldStopped && sb.ID != own.ID {
				count, by = count+a.Counted, sb.Name+"/"+a.Name
			}
		}
	}
	return count, by
}
