package request

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/settings/config"
)

// Checker refuses a new container that asks for what is not allowed, or not to be had. It is not safe for concurrent use.
type Checker struct {
	// Governors returns those that the CPUs offer. It may read a file for each CPU, so its answer is kept.
	Governors func() []string
	offered   []string
}

// Check lets any governor pass on a machine without cpufreq. That is reported, and is no fault of the pod's.
func (k *Checker) Check(cfg *config.Config, pod *node.Pod, container string) error {
	asked, err := Of(cfg, pod, container)
	if name := asked.Wanted.Governor; err == nil && name != "" && !slices.Contains(k.offered, name) {
		k.offered = k.Governors()
		if len(k.offered) > 0 && !slices.Contains(k.offered, name) {
			err = fmt.Errorf("it asks for the governor %q, which these CPUs do not offer; write one of %s", name, strings.Join(k.offered, ", "))
		}
	}
	if err != nil {
		return Refusal(pod, container, err)
	}
	return nil
}
