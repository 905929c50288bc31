package node

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/affinity"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// pidIn returns the process id in the verbose status of a sandbox or container.
func pidIn(t check.T, info map[string]string) int {
	t.Helper()
	var task struct{ PID int }
	check.OK(t, json.Unmarshal([]byte(info["info"]), &task))
	if task.PID <= 0 {
		t.Fatalf("the runtime reports no running process")
	}
	return task.PID
}

func readProc(t check.T, pid int, file string) string {
	t.Helper()
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	check.OK(t, err)
	return string(content)
}

func allowedCPUs(t check.T, pid int) cpuset.CPUSet {
	t.Helper()
	return parseAllowedCPUs(t, readProc(t, pid, "status"))
}

// parseAllowedCPUs finds Cpus_allowed_list in text from /proc/PID/status.
func parseAllowedCPUs(t check.T, status string) cpuset.CPUSet {
	t.Helper()
	sets, err := affinity.Parse(status)
	check.OK(t, err)
	return sets[0]
}

// cgroupOf returns the cgroup that sets a process's cpuset.
func cgroupOf(t check.T, pid int) cgroup {
	t.Helper()
	for line := range strings.Lines(readProc(t, pid, "cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		onV2 := CgroupVersion() == 2 && fields[1] == ""
		if onV2 || slices.Contains(strings.Split(fields[1], ","), "cpuset") {
			return cgroup(fields[2])
		}
	}
	t.Fatalf("process %d is in no cpuset", pid)
	return ""
}
