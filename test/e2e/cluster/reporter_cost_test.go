package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// restTime is longer than the reporter waits between two writes of the free CPUs.
const restTime = 25 * time.Second

// An auditEntry is one request of the reporter.
type auditEntry struct {
	Verb, RequestURI, UserAgent string
	RequestReceivedTimestamp    time.Time
}

// testReporterCost logs the figures that docs/kubernetes.md gives.
func testReporterCost(t *testing.T) {
	t.Log("\n" + onNode(t, "grep -E 'VmRSS|VmHWM|RssAnon' /proc/$(pgrep -xo nri-cpupin-repo)/status"))
	awaitCondition(t, "True")
	awaitRest(t)

	began := time.Now()
	create(t, guaranteed("counted", "1"), pod{name: "uncounted", containers: []container{{name: "app", cpu: "1", burstable: true}}})
	awaitPod(t, "uncounted", running)
	awaitPod(t, "counted", func(p podInfo) error {
		return errors.Join(running(p), equal("it is annotated", p.Metadata.Annotations["status.nri-cpupin.io/cpus.app"] != "", true))
	})
	remove(t, "counted", "uncounted")
	awaitRest(t)

	life := describeRequests(requestsSince(t, began))
	t.Logf("for the lives of a pinned and a Burstable pod:\n%s", life)
	t.Logf("in all:\n%s", describeRequests(requestsSince(t, time.Time{})))
	check.OK(t, contains("the requests", life, "pods/counted"))
	check.OK(t, equal("a request names the Burstable pod", strings.Contains(life, "uncounted"), false))
}

// awaitRest fails unless the reporter comes to send nothing at all for restTime.
func awaitRest(t *testing.T) {
	t.Helper()
	began := time.Now()
	eventually(t, func() error {
		recent := describeRequests(requestsSince(t, time.Now().Add(-restTime)))
		return errors.Join(equal("recent requests", recent, ""), equal("it has had time to send one", time.Since(began) > restTime/2, true))
	})
}

func requestsSince(t *testing.T, since time.Time) (entries []auditEntry) {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(stateDir, "audit.log"))
	check.OK(t, err)
	for line := range strings.Lines(string(log)) {
		if !strings.HasSuffix(line, "\n") {
			break // still being written
		}
		var entry auditEntry
		check.OK(t, json.Unmarshal([]byte(line), &entry))
		if entry.UserAgent != policyTestAgent && entry.RequestReceivedTimestamp.After(since) {
			entries = append(entries, entry)
		}
	}
	return entries
}

func describeRequests(entries []auditEntry) string {
	var text strings.Builder
	for _, e := range entries {
		fmt.Fprintln(&text, e.RequestReceivedTimestamp.Format(time.TimeOnly), e.Verb, e.RequestURI)
	}
	return text.String()
}
