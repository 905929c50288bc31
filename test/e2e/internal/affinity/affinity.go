// Package affinity reads the CPUs that a process may run on, as the kernel shows them.
package affinity

import (
	"fmt"
	"strings"

	"k8s.io/utils/cpuset"
)

// Parse returns each Cpus_allowed_list in text copied from /proc/PID/status. There must be at least one.
func Parse(text string) ([]cpuset.CPUSet, error) {
	var sets []cpuset.CPUSet
	for line := range strings.Lines(text) {
		_, list, found := strings.Cut(line, "Cpus_allowed_list:")
		if !found {
			continue
		}
		set, err := cpuset.Parse(strings.TrimSpace(list))
		if err != nil {
			return nil, err
		}
		sets = append(sets, set)
	}
	if sets == nil {
		return nil, fmt.Errorf("no Cpus_allowed_list in %q", text)
	}
	return sets, nil
}
