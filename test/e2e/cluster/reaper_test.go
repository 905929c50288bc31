package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// eagerReaper gives a reaper that acts too early every chance to.
const eagerReaper = "orphanCleanup: {interval: 1s, gracePeriod: 2s}"

// In each round two pods are pinned while the last two end, and pods of every class come and go.
func TestPinsAndReaperUnderChurn(t *testing.T) {
	before := cpuset.use(t)
	configure(t, eagerReaper)
	repairs := metric(t, "drift_repairs_total")
	restarts := awaitPluginPod(t, ready).first().RestartCount

	var uids, ending []string
	for round := range 10 {
		for _, name := range ending {
			check.OK(t, send(http.MethodDelete, podsPath+name, nil))
		}
		want := pins{}
		var pinned []string
		for _, size := range []int{1, 2} {
			p := guaranteed(fmt.Sprintf("pinned-%d-%d", round, size), strconv.Itoa(size))
			p.witness = before.of("resident/helper").pid
			createWatchingClasses(t, p)
			pinned, want[p.name+"/app"] = append(pinned, p.name), size
		}
		briefNames, briefUIDs := comeAndGo(t, round)
		uids = append(uids, briefUIDs...)

		first := map[string]cpus{}
		for _, name := range pinned {
			first[name] = startedAlone(t, name)
		}
		remove(t, slices.Concat(ending, briefNames)...)
		s := cpuset.awaitPins(t, want)
		for _, name := range pinned {
			check.OK(t, equal("the first CPUs of "+name, first[name], s.of(name+"/app").cpus))
		}
		ending = pinned
	}
	remove(t, ending...)

	pattern := strings.ReplaceAll(strings.Join(uids, "|"), "-", "_")
	made := onNode(t, `journalctl --output cat _PID=1 >/run/systemd.log; grep 'Created slice' /run/systemd.log | grep -cE '%s' || true`, pattern)
	if made == "0" {
		t.Fatalf("no pod got as far as a cgroup: %s\n%s", pattern, onNode(t, "tail /run/systemd.log"))
	}
	t.Logf("%s of %d pods got as far as a cgroup", made, len(uids))
	awaitOutput(t, "", "{ find %s -type d; systemctl list-units --all --type slice; } | grep -E '%s' || true", kubepods, pattern)
	undisturbed(t, before, cpuset.awaitPins(t, nil), residentNames...)
	check.OK(t, errors.Join(
		equal("drift repairs", metric(t, "drift_repairs_total"), repairs),
		equal("contested cgroups", metric(t, "contested_cgroups"), 0),
		// A restart would have reset both.
		equal("restarts of the plugin", awaitPluginPod(t, ready).first().RestartCount, restarts)))
}

// printClasses prints the CPUs of the Burstable and the BestEffort class, which bound all their
// containers. It reads from the working directory, and starts no process.
const printClasses = `for class in burstable besteffort; do
	read list <kubepods-$class.slice/cpuset.cpus.effective; echo Cpus_allowed_list: $list; done`

// createWatchingClasses makes a pod whose container prints the CPUs of the classes before its own and its witness's.
func createWatchingClasses(t *testing.T, p pod) {
	t.Helper()
	p.spec = object{"runtimeClassName": "crun", "volumes": []object{{"name": "kubepods", "hostPath": object{"path": kubepods}}}}
	manifest := p.manifest()
	app := manifest["spec"].(object)["containers"].([]object)[0]
	app["volumeMounts"] = []object{{"name": "kubepods", "mountPath": "/kubepods", "readOnly": true}}
	command := app["command"].([]string)
	command[2] = "cd /kubepods; " + printClasses + "; " + command[2]
	t.Cleanup(func() { remove(t, p.name) })
	check.OK(t, send(http.MethodPost, podsPath, manifest))
}

// startedAlone returns the first CPUs of a pod of createWatchingClasses. It fails if a class or the
// witness had one of them then, or if a class has one now: a late write shows only until the next.
func startedAlone(t *testing.T, name string) cpus {
	t.Helper()
	var seen []cpus
	eventually(t, func() error {
		seen = firstSeen(t, name+"/app")
		return equal("the lists that "+name+" has printed", len(seen), 4)
	})
	now, err := parseAllowed(onNode(t, "cd %s; %s", kubepods, printClasses))
	check.OK(t, err)
	own := seen[2]
	for who, others := range map[string]cpus{
		"the Burstable class had some at its start":  seen[0],
		"the BestEffort class had some at its start": seen[1],
		"a shared container had some at its start":   seen[3],
		"the Burstable class has some again":         now[0],
		"the BestEffort class has some again":        now[1],
	} {
		if others&own != 0 {
			t.Errorf("%s is pinned to CPUs %v, and %s: %v", name, own, who, others)
		}
	}
	return own
}

// comeAndGo makes a pod of each kind and asks for its deletion. An emulated node needs minutes to work off many more at once.
func comeAndGo(t *testing.T, round int) (names, uids []string) {
	t.Helper()
	kinds := []container{{cpu: "1"}, {cpu: "100m"}, {cpu: "100m", burstable: true}, {}, {}}
	uids, errs := make([]string, len(kinds)), make([]error, len(kinds))
	var group sync.WaitGroup
	for i, app := range kinds {
		app.name = "app"
		number := round*len(kinds) + i
		p := pod{name: fmt.Sprint("brief-", number), containers: []container{app}}
		p.spec = object{"nodeName": "localhost", "runtimeClassName": "crun"} // quicker than runc
		names = append(names, p.name)
		// Lifetimes of up to a second hit different stages of a pod's start.
		group.Go(func() { uids[i], errs[i] = createBriefly(p, time.Duration(number%9)*100*time.Millisecond) })
	}
	group.Wait()
	check.OK(t, errors.Join(errs...))
	return names, uids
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
