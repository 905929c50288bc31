package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// eagerReaper gives a reaper that acts too early every chance to.
const eagerReaper = "orphanCleanup: {interval: 1s, gracePeriod: 2s}"

func TestReaperUnderChurn(t *testing.T) {
	before := cpuset.use(t)
	configure(t, eagerReaper)
	since := onNode(t, "date +%%s")

	// In waves, because an emulated node needs minutes to work off fifty pods at once.
	const count, wave = 50, 10
	uids, errs := make([]string, count), make([]error, count)
	for first := 0; first < count; first += wave {
		var names []string
		var group sync.WaitGroup
		for i := first; i < first+wave; i++ {
			p := guaranteed(fmt.Sprint("brief-", i), []string{"1", "100m", "", "", ""}[i%5])
			p.spec = object{"nodeName": "localhost", "runtimeClassName": "crun"} // quicker than runc
			names = append(names, p.name)
			// Lifetimes of up to a second hit different stages of a pod's start.
			group.Go(func() { uids[i], errs[i] = createBriefly(p, time.Duration(i%9)*100*time.Millisecond) })
		}
		group.Wait()
		check.OK(t, errors.Join(errs...))
		remove(t, names...)
	}

	pattern := strings.ReplaceAll(strings.Join(uids, "|"), "-", "_")
	made := onNode(t, "journalctl --since @%s _PID=1 | grep 'Created slice' | grep -cE '%s' || true", since, pattern)
	if made == "0" {
		t.Fatal("no pod got as far as a cgroup")
	}
	t.Logf("%s of %d pods got as far as a cgroup", made, count)
	awaitOutput(t, "", "{ find %s -type d; systemctl list-units --all --type slice; } | grep -E '%s' || true", kubepods, pattern)
	undisturbed(t, before, cpuset.awaitPins(t, nil), residentNames...)
	check.OK(t, equal("cgroups that drift repair gave up on", metric(t, "contested_cgroups"), 0))
}

func createBriefly(p pod, lifetime time.Duration) (uid string, err error) {
	reply, err := request(http.MethodPost, podsPath, p.manifest())
	if err != nil {
		return "", err
	}
	time.Sleep(lifetime)
	var created podInfo
	err = errors.Join(json.Unmarshal(reply, &created), send(http.MethodDelete, podsPath+p.name, nil))
	return created.Metadata.UID, err
}

func TestReaperRemovesOnlyEmptyOrphans(t *testing.T) {
	before := cpuset.use(t)
	configure(t, eagerReaper)
	reaped := metric(t, "reaped_cgroups_total")
	const (
		empty     = "kubepods-burstable-pod11111111_1111_4111_8111_111111111111.slice"
		populated = "kubepods-burstable-pod22222222_2222_4222_8222_222222222222.slice"
		remains   = "{ ls " + kubepods + "/kubepods-burstable.slice; systemctl list-units --state active --type slice; } | grep -c %s || true"
	)
	// The kubelet would remove both itself, and kill the task.
	t.Cleanup(func() { onNode(t, "kill -CONT %d", before.of("kubelet").pid) })
	onNode(t, "kill -STOP %d", before.of("kubelet").pid)
	// One slice is transient, as the kubelet's are. systemd starts the other for the task's sake.
	onNode(t, "busctl call org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager "+
		"StartTransientUnit 'ssa(sv)a(sa(sv))' %s fail 1 Description s planted 0", empty)
	// This task handles no signal, so one that was sent would show in its state.
	onNode(t, "systemd-run --unit straggler --slice %s tail -f /dev/null", populated)
	t.Cleanup(func() { onNode(t, "systemctl stop straggler || true") })
	task := awaitSnapshot(t, func(s snapshot) error { return contains("the task's cgroup", s.of("tail").cgroup, populated) }).of("tail")

	awaitOutput(t, "0", remains, empty)
	awaitStatus(t, func(s status) error {
		return contains("stuck cgroups", fmt.Sprint(s.StuckCgroups), populated, "{tail}")
	})
	check.OK(t, contains("the task", onNode(t, "cat /proc/%d/status", task.pid), "S (sleeping)", "ShdPnd:\t0000000000000000"))
	check.OK(t, equal("the populated cgroup and its slice", onNode(t, remains, populated), "2"))

	onNode(t, "systemctl stop straggler")
	awaitOutput(t, "0", remains, populated)
	eventually(t, func() error { return equal("reaped cgroups", metric(t, "reaped_cgroups_total"), reaped+2) })
	undisturbed(t, before, cpuset.awaitPins(t, nil), residentNames...)
}
