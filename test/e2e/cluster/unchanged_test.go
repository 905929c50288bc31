package cluster

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// An allowance is a difference between two pictures that is no fault. Each pattern must match the whole.
type allowance struct{ step, pod, part, setting, reason string }

const (
	anything   = ".*"
	pinnedPods = "(late|fresh|elder)-.*"
	appCgroups = "app(/container)?"
	resizes    = "resize.*"
)

var allowances = []allowance{
	{anything, anything, ".*slice", `cpuset\.cpus|AllowedCPUs`,
		"Slices confine their pods. The CPUs of each process are checked at each step."},
	{anything, pinnedPods, anything, `cpuset\.cpus`,
		"A pinned container names its CPUs, and the others in its pod name the rest."},
	{anything, "node|" + pinnedPods, "kubepods.slice|slice|" + appCgroups, `cpuset\.cpus\.(exclusive|partition)`,
		"A partition needs its CPUs listed in each cgroup above it."},
	{anything, pinnedPods, "slice|" + appCgroups, `cpu\.max`,
		"A pinned container and its pod have no CPU quota. The value is checked at each step."},
	{anything, pinnedPods, "slice", "CPUQuota",
		"systemd would otherwise give the pod its quota back."},
	{"pin", "fresh-.*", appCgroups, "AllowedCPUs|CPUQuota.*",
		"The OCI runtime passes on the spec of a container that is pinned when it is created."},
	{anything, "node", anything, `cpu\.weight.*|CPUWeight|hugetlb\..*`,
		"The kubelet sets them above the pods as pods come and go, and when it starts."},
	{"pin|reset", "fresh-.*", "helper(/container)?", "AllowedCPUs",
		"A sibling that is created after the pin has the other CPUs in its spec."},
	{"reset", "fresh-.*", "helper(/container)?", "device-filter.*",
		"Only the runtime can take those out of the sibling's spec, and it updates the scope."},
	{resizes, pinnedPods, "slice|" + appCgroups, `cpu\.weight.*|CPUWeight|CPUQuota.*`,
		"The kubelet's resize sets them."},
	{resizes, pinnedPods, appCgroups, "AllowedCPUs|device-filter.*",
		"A resize has the OCI runtime update the scope, with or without the plugin. The new CPUs go along."},
	{"resize after daemon-reload", pinnedPods, anything, `device-filter.*|memory\.oom\.group`,
		"After a reload, the first update of a scope makes systemd apply all of its pod's scopes again, with or without the plugin."},
	{"reset", pinnedPods, appCgroups, "AllowedCPUs|CPUQuota.*|device-filter.*",
		"A create or a resize has put the pin in the spec. Only the runtime can take it out, and it updates the scope."},
	{"upgrade from the release", "fraction-.*", anything, `cpuset\.cpus`,
		"The release confined each container of a Guaranteed pod, and now its slice does."},
	{"upgrade from the release", pinnedPods, appCgroups, "CPUQuota.*|device-filter.*",
		"Only the runtime can take the release's quota of 8192 CPUs out of a spec, and it updates the scope."},
}

func (a allowance) covers(step string, k key) bool {
	matches := func(pattern, text string) bool { return regexp.MustCompile("^(" + pattern + ")$").MatchString(text) }
	return matches(a.step, step) && matches(a.pod, k.pod) && matches(a.part, k.part) && matches(a.setting, k.setting)
}

// TestNothingElseChanges takes the plugin through its life on a node with running pods. After each
// step it compares a picture of the pods with the one before, and reports each difference that is not allowed.
func TestNothingElseChanges(t *testing.T) {
	remove(t, "resident", "burstable", "besteffort")
	for _, e := range []enforcement{partition, cpuset} {
		t.Run(string(e), func(t *testing.T) { testNothingElseChanges(t, e) })
	}
}

func testNothingElseChanges(t *testing.T, e enforcement) {
	stopPlugin(t)
	onNode(t, nodeBinary+" reset")
	a := &album{t: t, enforcement: e, pins: pins{}, reported: map[string]bool{}, began: time.Now()}
	t.Cleanup(a.removePods)
	late, fresh := underBoth(withHelper("late", "2")), underBoth(withHelper("fresh", "2"))
	pinned := slices.Concat(late, fresh)

	a.create(late...)
	a.create(underBoth(guaranteed("fraction", "500m"))...)
	a.create(underBoth(pod{name: "burstable", containers: []container{{name: "app", cpu: "100m", burstable: true}}})...)
	// The limits are out of reach, so that a wrong charge is reported and the test goes on.
	hard := object{"requests.cpu": "1M", "limits.cpu": "1M"}
	check.OK(t, send(http.MethodPost, quotasPath, object{"metadata": object{"name": quotaName}, "spec": object{"hard": hard}}))
	t.Cleanup(func() { check.OK(t, send(http.MethodDelete, quotasPath+quotaName, nil)) })
	a.last = a.settle("start")
	untouched := a.last

	e.install(t)
	a.expect(2, late...)
	a.rereadStatuses()
	a.compare("install")

	visitor := guaranteed("visitor", "2")
	a.create(fresh...)
	a.create(visitor)
	a.expect(2, append(fresh, visitor)...)
	// A pod that is pinned from its start is held against its twin, as that was before the install.
	for k, value := range untouched.settings {
		if oci, found := strings.CutPrefix(k.pod, "late-"); found {
			a.last.settings[key{"fresh-" + oci, k.part, k.setting}] = value
		}
	}
	a.compare("pin")

	remove(t, visitor.name)
	delete(a.pins, "visitor/app")
	a.compare("unpin")

	resizeAll := func(step, cpu string, count int) {
		t.Helper()
		askToResize(t, cpu, pinned...)
		awaitResized(t, cpu, pinned...)
		a.expect(count, pinned...)
		a.compare(step)
	}
	resizeAll("resize up", "3", 3)
	resizeAll("resize down", "1", 1)
	resizeAll("resize to a fraction", "1500m", 0)
	resizeAll("resize to whole CPUs", "2", 2)

	a.holdRefusedResize(pinned)
	askToResize(t, "2", pinned...)
	awaitResized(t, "2", pinned...)
	a.compare("resize refused and taken back")
	a.verify("resize refused and taken back")
	setConfig(t, "mode: enforce")

	onNode(t, "systemctl daemon-reload")
	a.compare("daemon-reload")
	resizeAll("resize after daemon-reload", "1", 1)
	a.restoreOOMGroups(untouched)

	old := awaitPluginPod(t, ready)
	check.OK(t, send(http.MethodDelete, "/api/v1/namespaces/kube-system/pods/"+old.Metadata.Name, nil))
	awaitPluginPod(t, func(p podInfo) error {
		return errors.Join(equal("the pod was replaced", p.Metadata.UID != old.Metadata.UID, true), ready(p))
	})
	a.compare("upgrade")
	a.verify("upgrade")

	stopPlugin(t)
	onNode(t, nodeBinary+" reset")
	a.expect(0, pinned...)
	a.rereadStatuses()
	a.compare("reset")

	t.Run("upgrade from the release", func(t *testing.T) {
		ofRelease := *a
		ofRelease.t = t
		ofRelease.upgradeFromRelease(pinned, untouched)
	})
}

// upgradeFromRelease lets the released version pin running containers, which gives them a quota of 8192 CPUs.
func (a *album) upgradeFromRelease(pinned []pod, untouched picture) {
	t := a.t
	manifests := importRelease(t, "CLUSTER_FIRST_RELEASE")
	t.Cleanup(func() { stopPlugin(t) })
	a.deploy(t, manifests, "released")
	elders := underBoth(withHelper("elder", "1"))
	a.create(elders...)
	a.expect(1, slices.Concat(pinned, elders)...)
	a.rereadStatuses()
	for _, p := range underBoth(pod{name: "late"}) {
		limit := awaitPod(t, p.name, running).container("app").Resources.Limits["cpu"]
		check.OK(t, equal("the limit that the release gave "+p.name, limit, "8192"))
	}
	a.restoreOOMGroups(untouched)

	// As the changelog says, it passes through the last release. Its manifests must go on working.
	importRelease(t, "CLUSTER_RELEASE")
	onHost(t, "kubectl -n kube-system rollout restart daemonset/nri-cpupin; kubectl -n kube-system rollout status daemonset/nri-cpupin")
	a.awaitRunning(t)
	create(t, guaranteed("next", "100m")) // for what it had no time to send when it connected
	awaitPod(t, "next", running)
	remove(t, "next")
	a.deploy(t, manifests, "dev")
	awaitStatus(t, func(s status) error { return equal("reserved CPUs", s.ReservedCPUs, reservedCPUs) })
	a.rereadStatuses()
	a.compare("upgrade from the release")
	a.verify("upgrade from the release")
}

// deploy installs or upgrades to the image with that tag. Unlike the manual, it needs only one rollout for partitions.
func (e enforcement) deploy(t *testing.T, manifests, tag string) {
	t.Helper()
	patch := "cat"
	if e == partition {
		patch = "kubectl patch --local -f - --patch-file partition-patch.yaml -o yaml"
	}
	onHost(t, `cd %q
		{ sed '/^---/q' daemonset.yaml; sed '1,/^---/d; s|nri-cpupin:dev|%s|' daemonset.yaml | %s; } | kubectl apply -f -`, manifests, pluginImage(tag), patch)
	e.awaitRunning(t)
}

// withHelper returns a pod whose container app has a sibling in the shared pool, and a pause process under CRI-O too.
func withHelper(name, cpu string) pod {
	p := guaranteed(name, cpu)
	p.containers = append(p.containers, container{name: "helper", cpu: "100m"})
	p.spec = object{"shareProcessNamespace": true}
	return p
}

// underBoth returns a copy of the pod for each OCI runtime.
func underBoth(p pod) []pod {
	var pods []pod
	for _, oci := range []string{"runc", "crun"} {
		twin := p
		twin.name += "-" + oci
		twin.spec = object{"runtimeClassName": oci}
		maps.Copy(twin.spec, p.spec)
		pods = append(pods, twin)
	}
	return pods
}

// An album follows one run of the test from picture to picture.
type album struct {
	t *testing.T
	enforcement
	// pins has every container of the run.
	pins pins
	last picture
	// reported has the faults that are not to be awaited or reported again.
	reported map[string]bool
	began    time.Time
}

func (a *album) create(pods ...pod) {
	a.t.Helper()
	for _, p := range pods {
		check.OK(a.t, send(http.MethodPost, podsPath, p.manifest()))
		for _, c := range p.containers {
			a.pins[p.name+"/"+c.name] = 0
		}
	}
}

func (a *album) podNames() []string {
	var names []string
	for container := range a.pins {
		name, _, _ := strings.Cut(container, "/")
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (a *album) removePods() {
	if a.t.Failed() {
		log, _ := tryHost("kubectl -n kube-system logs daemonset/nri-cpupin --tail 15; kubectl get pods -A")
		a.t.Log(log)
	}
	// With all at once, containerd's deletes time out on an emulated node, and its retries fail for good.
	for names := range slices.Chunk(a.podNames(), 4) {
		remove(a.t, names...)
	}
}

// expect sets how many CPUs the container app of each pod must have from now on.
func (a *album) expect(count int, pods ...pod) {
	for _, p := range pods {
		a.pins[p.name+"/app"] = count
	}
}

func (a *album) awaitPlacement() {
	a.t.Helper()
	for _, name := range a.podNames() {
		awaitPod(a.t, name, running)
	}
	awaitSnapshot(a.t, func(s snapshot) error { return s.check(a.pins, a.guarded()) })
}

// rereadStatuses restarts the kubelet, which otherwise asks the runtime for a container's resources only when it changes.
func (a *album) rereadStatuses() {
	a.t.Helper()
	a.awaitPlacement()
	onNode(a.t, "systemctl restart kubelet")
	// A status that has seen a later change to the spec is from the new kubelet.
	toleration := object{"key": fmt.Sprint("reread-", time.Now().UnixNano()), "operator": "Exists"}
	for _, name := range a.podNames() {
		tolerations := awaitPod(a.t, name, running).Spec.Tolerations
		tolerations = append(tolerations, toleration)
		check.OK(a.t, send(http.MethodPatch, podsPath+name, object{"spec": object{"tolerations": tolerations}}))
	}
	for _, name := range a.podNames() {
		awaitPod(a.t, name, upToDate)
	}
}

// settle returns a picture in which statuses and quotas are right, or else reports those that stay wrong.
func (a *album) settle(step string) picture {
	a.t.Helper()
	a.awaitPlacement()
	deadline := time.Now().Add(patience / 4)
	for {
		var p picture
		eventually(a.t, func() (err error) {
			p, err = takePicture()
			return err
		})
		faults := append(p.statusFaults(), p.throttleFaults(a.pins)...)
		faults = slices.DeleteFunc(faults, func(fault string) bool { return a.reported[fault] })
		if len(faults) == 0 || time.Now().After(deadline) {
			for _, fault := range faults {
				a.reported[fault] = true
			}
			a.report(step, faults)
			a.t.Logf("%s: %d settings at %v", step, len(p.settings), time.Since(a.began).Round(time.Second))
			return p
		}
		time.Sleep(time.Second)
	}
}

// compare reports how the node differs from the last picture, in the pods that are in both.
func (a *album) compare(step string) {
	a.t.Helper()
	before, after := a.last, a.settle(step)
	keys := maps.Clone(before.settings)
	maps.Copy(keys, after.settings)
	var differences []string
	for k := range keys {
		was, is := before.settings[k], after.settings[k]
		inBoth := k.pod == "node" || before.has(k.pod) && after.has(k.pod)
		// Twins have filters of the same content, but each has its own.
		ofTwin := step == "pin" && strings.HasPrefix(k.pod, "fresh-") && k.setting == "device-filter-ids"
		if was == is || !inBoth || ofTwin {
			continue
		}
		if !slices.ContainsFunc(allowances, func(allowed allowance) bool { return allowed.covers(step, k) }) {
			differences = append(differences, fmt.Sprintf("%v was %q, and is %q", k, was, is))
		}
	}
	a.report(step, differences)
	a.last = after
}

func (a *album) report(step string, faults []string) {
	a.t.Helper()
	if len(faults) > 0 {
		slices.Sort(faults)
		a.t.Errorf("after %s:\n%s", step, strings.Join(faults, "\n"))
	}
}

// verify reports a failure of the plugin's own check, or a cgroup that it has given up on.
func (a *album) verify(step string) {
	a.t.Helper()
	a.awaitPlacement()
	_, err := tryNode(nodeBinary + " verify")
	if err := errors.Join(err, equal("contested cgroups", metric(a.t, "contested_cgroups"), 0)); err != nil {
		a.t.Errorf("after %s: %v", step, err)
	}
}

// holdRefusedResize asks for half a core more, and leaves the kubelet retrying. It writes the pod's
// quota at each retry, and 17 s of that are enough to make it look like another agent.
func (a *album) holdRefusedResize(pods []pod) {
	t := a.t
	t.Helper()
	// The reservation shows when the plugin has read the file.
	configure(t, "{policyOptions: {full-pcpus-only: true}, reservedCPUs: 0}")
	awaitStatus(t, func(s status) error { return equal("reserved CPUs", s.ReservedCPUs, cpuRange(0, 0)) })
	askToResize(t, "3", pods...)
	for _, p := range pods {
		awaitPod(t, p.name, func(p podInfo) error { return contains("the resize", p.resizeState(), "Error") })
	}
	time.Sleep(25 * time.Second)
	a.awaitPlacement()
	if contested := metric(t, "contested_cgroups"); contested != 0 {
		t.Errorf("while a resize is refused: %v cgroups are contested", contested)
	}
}

// restoreOOMGroups undoes what a reload or the release did to memory.oom.group, so that a later step
// can be seen to do the same. It then takes the picture that the next step is compared with.
func (a *album) restoreOOMGroups(untouched picture) {
	t := a.t
	t.Helper()
	s, err := takeSnapshot()
	check.OK(t, err)
	var script []string
	for _, p := range s.testedOnly().processes {
		name, part, _ := strings.Cut(strings.Replace(p.name, "fresh-", "late-", 1), "/")
		if value, found := untouched.settings[key{name, part, "memory.oom.group"}]; found {
			script = append(script, fmt.Sprintf("echo %s >%s/memory.oom.group", value, p.scope()))
		}
	}
	onNode(t, "%s", strings.Join(script, "\n"))
	eventually(t, func() (err error) {
		a.last, err = takePicture()
		return err
	})
}
