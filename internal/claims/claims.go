// Package claims is what the DRA driver and the plugin share: the names, and what a claim asks for.
package claims

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/policy"
)

const (
	// Driver is the name of the driver, and of its DeviceClass.
	Driver = "cpu.nri-cpupin.io"
	// Refused is the cause of a refusal where a container and its claim disagree.
	Refused policy.Cause = "claim"

	devicePrefix = "numa-"
)

// Claim is what the scheduler has set aside on one NUMA node for a ResourceClaim in the pod's namespace.
type Claim struct {
	Name string `json:"name"`
	// Index is its place among the claim's results.
	Index    int `json:"index"`
	NUMANode int `json:"numaNode"`
	CPUs     int `json:"cpus"`
}

const claimFormat = "%s/%d/numa-%d/%d"

func (c Claim) String() string { return fmt.Sprintf(claimFormat, c.Name, c.Index, c.NUMANode, c.CPUs) }

// Parse undoes String.
func Parse(text string) (c Claim, ok bool) {
	// %s reads up to a space.
	_, err := fmt.Sscanf(strings.ReplaceAll(text, "/", " "), strings.ReplaceAll(claimFormat, "/", " "), &c.Name, &c.Index, &c.NUMANode, &c.CPUs)
	return c, err == nil && c.NUMANode >= 0 && c.NUMANode < cpuset.Limit
}

// Of returns the claim under which a container was placed.
func Of(a *policy.Assignment) (c Claim, has bool) {
	if a.Note == "" {
		return c, false
	}
	return Parse(a.Note)
}

// Device returns the name of a NUMA node's device.
func Device(numaNode int) string { return devicePrefix + strconv.Itoa(numaNode) }

// NUMANode undoes Device.
func NUMANode(device string) (id int, ok bool) {
	digits, named := strings.CutPrefix(device, devicePrefix)
	id, err := strconv.Atoi(digits)
	return id, named && err == nil && id >= 0 && id < cpuset.Limit
}

// Apply says in the policy's terms what a container's claims ask for: a pin, also in a Burstable pod, and on their NUMA node.
func Apply(claims []Claim, pod *policy.Sandbox, r *policy.Request) {
	for _, c := range claims {
		r.OnlyNodes, r.Note, pod.OptedIn = r.OnlyNodes.Union(cpuset.New(c.NUMANode)), c.String(), pod.Burstable
	}
}
