package cluster

import (
	"errors"
	"net/http"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

func TestPodClasses(t *testing.T) {
	s := cpuset.use(t)
	for name, class := range map[string]string{"resident": "Guaranteed", "burstable": "Burstable", "besteffort": "BestEffort"} {
		check.OK(t, equal("the class of "+name, awaitPod(t, name, running).Status.QOSClass, class))
	}
	check.OK(t, equal("the plugin's class", awaitPluginPod(t, ready).Status.QOSClass, "Burstable"))

	// A new pin has its CPUs alone, and a new shared container is off them, at the first instruction.
	whole := guaranteed("whole", "4")
	whole.witness = s.of("besteffort/app").pid
	create(t, whole)
	s = cpuset.awaitPins(t, pins{"whole/app": 4})
	pinned, pool := s.of("whole/app").cpus, s.of("besteffort/app").cpus
	check.OK(t, equal("the first CPUs of the pin and of a neighbour", [2]cpus(firstSeen(t, "whole/app")), [2]cpus{pinned, pool}))

	create(t, guaranteed("fraction", "1500m"), pod{name: "loose", containers: []container{{name: "app"}}})
	startedOn(t, "fraction/app", pool)
	startedOn(t, "loose/app", pool)

	remove(t, "whole", "fraction", "loose")
	cpuset.awaitPins(t, nil)
}

func TestPodSidecar(t *testing.T) {
	cpuset.use(t)
	p := guaranteed("meshed", "2")
	p.init = []container{{name: "proxy", cpu: "1", sidecar: true}}
	create(t, p)
	s := cpuset.awaitPins(t, pins{"meshed/proxy": 1, "meshed/app": 2})
	startedOn(t, "meshed/proxy", s.of("meshed/proxy").cpus)
}

func TestPodJob(t *testing.T) {
	cpuset.use(t)
	const jobs = "/apis/batch/v1/namespaces/default/jobs/"
	template := pod{containers: []container{{name: "app", cpu: "4", script: "true"}}, spec: object{"restartPolicy": "Never"}}
	check.OK(t, send(http.MethodPost, jobs, object{"metadata": object{"name": "job"}, "spec": object{"template": template.manifest()}}))
	t.Cleanup(func() { onHost(t, "kubectl delete job job") })
	allowed, err := parseAllowed(onHost(t, "kubectl wait --for condition=Complete --timeout 2m job/job; kubectl logs job/job"))
	check.OK(t, err)
	check.OK(t, equal("the number of CPUs in "+allowed[0].String(), allowed[0].count(), 4))

	// The finished pod still exists, and its CPUs are back in the pool.
	cpuset.awaitPins(t, nil)
}

func TestPodOnFullNode(t *testing.T) {
	s := cpuset.use(t)
	// The plugin reserves more than the kubelet does, or the scheduler would hold the pod back.
	pinnable := s.of("resident/app").cpus | s.freeCore()
	configure(t, "reservedCPUs: %q", ^pinnable)
	awaitStatus(t, func(s status) error { return equal("reserved CPUs", s.ReservedCPUs, ^pinnable) })

	create(t, guaranteed("first", "2"))
	s = cpuset.awaitPins(t, pins{"first/app": 2})
	create(t, guaranteed("second", "2"))
	const refusal = "nri-cpupin: cannot pin default/second/app: it asks for 2 CPUs and 0 are free"
	awaitPod(t, "second", func(p podInfo) error { return contains("the reason to wait", p.first().State.Waiting.Message, refusal) })
	check.OK(t, contains("kubectl describe", onHost(t, "kubectl describe pod second"), refusal))
	check.OK(t, contains("explain", execPlugin(t, "explain default/second"), "free"))

	remove(t, "first")
	cpuset.awaitPins(t, pins{"second/app": 2})
	startedOn(t, "second/app", s.of("first/app").cpus)
}

func TestPodLevelResources(t *testing.T) {
	cpuset.use(t)
	create(t, pod{
		name:       "pooled",
		containers: []container{{name: "a"}, {name: "b"}},
		spec:       object{"resources": container{cpu: "2"}.resources()},
	})
	awaitPod(t, "pooled", running)
	// Each container looks like 2 CPUs, but the scheduler counted 2 for the pod.
	cpuset.awaitPins(t, pins{"pooled": 2})
	awaitStatus(t, func(s status) error {
		return errors.Join(equal("a", s.of("pooled/a").State, "pod-shared"), equal("b", s.of("pooled/b").State, "pod-shared"))
	})
}

func TestPodLevelResourcesWithAHelper(t *testing.T) {
	cpuset.use(t)
	resources := object{"cpu": "5", "memory": "256Mi"}
	whole := object{"resources": object{"requests": resources, "limits": resources}}
	main, helper := container{name: "main", cpu: "3"}, container{name: "helper"}
	create(t, pod{name: "main-first", containers: []container{main, helper}, spec: whole},
		pod{name: "helper-first", containers: []container{helper, main}, spec: whole})
	want := pins{"main-first/main": 3, "main-first/helper": 0, "helper-first/main": 3, "helper-first/helper": 0}
	s := cpuset.awaitPins(t, want)
	startedOn(t, "helper-first/main", s.of("helper-first/main").cpus)
	check.OK(t, equal("the CPUs of main that the later helper had", firstSeen(t, "main-first/helper")[0]&s.of("main-first/main").cpus, 0))
}

func TestPodResizedWhileInitRuns(t *testing.T) {
	cpuset.use(t)
	p := pod{
		name:       "grown",
		init:       []container{{name: "init", cpu: "1"}},
		containers: []container{{name: "app", cpu: "2"}, {name: "second", cpu: "2"}},
	}
	create(t, p)
	init := cpuset.awaitPins(t, pins{"grown/init": 1}).of("grown/init")
	askToResize(t, "4", p)
	eventually(t, func() error {
		seen, err := get[struct {
			Status struct{ ObservedGeneration int }
		}](podsPath + p.name)
		return errors.Join(err, equal("the generation that the kubelet has seen", seen.Status.ObservedGeneration, 2))
	})
	onNode(t, "kill -TERM %d", init.pid)
	cpuset.awaitPins(t, pins{"grown/app": 4, "grown/second": 2})
	onNode(t, nodeBinary+" verify")
}

func TestPodInitReuse(t *testing.T) {
	inBothModes(t, func(t *testing.T, e enforcement) {
		e.use(t)
		p := guaranteed("staged", "4")
		p.init = []container{{name: "init", cpu: "4", script: "true"}}
		create(t, p)
		before := e.awaitPins(t, pins{"staged/app": 4})
		startedOn(t, "staged/init", before.of("staged/app").cpus)
		startedOn(t, "staged/app", before.of("staged/app").cpus)

		// The init container's removal must not free what its successor runs on.
		removeContainer(t, awaitPod(t, "staged", running).Status.InitContainerStatuses[0])
		create(t, guaranteed("next", "4"))
		undisturbed(t, before, e.awaitPins(t, pins{"staged/app": 4, "next/app": 4}), "staged/app")
	})
}

func TestPodCrashLoop(t *testing.T) {
	inBothModes(t, func(t *testing.T, e enforcement) {
		e.use(t)
		// With the spacer gone, a container that was placed afresh would land on its CPUs.
		create(t, guaranteed("spacer", "2"))
		e.awaitPins(t, pins{"spacer/app": 2})
		create(t, guaranteed("crasher", "2"))
		e.awaitPins(t, pins{"spacer/app": 2, "crasher/app": 2})
		remove(t, "spacer")
		app := e.awaitPins(t, pins{"crasher/app": 2}).of("crasher/app")

		held := app.cpus
		for restarts := 1; restarts <= 2; restarts++ {
			onNode(t, "kill -KILL %d", app.pid)
			awaitPod(t, "crasher", func(p podInfo) error {
				return errors.Join(equal("restarts", p.first().RestartCount, restarts), ready(p))
			})
			startedOn(t, "crasher/app", held)
			app = e.awaitPins(t, pins{"crasher/app": 2}).of("crasher/app")
			check.OK(t, equal("CPUs after a restart", app.cpus, held))
		}
	})
}
