package main

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/node"
)

// A stage runs pods: on containerd, or on NRI's runtime side alone.
// Container names are unique across pods.
type stage interface {
	allCPUs() cpuset.CPUSet
	runPod(pod string, qos node.QoS, milliCPU int64)
	run(pod, container string, milliCPU int64)
	complete(container string)
	remove(container string)
	deletePod(pod string)
	allowedCPUs(container string) cpuset.CPUSet
}

const rowFormat = "%-40s %-17s %-9s %s\n"

// A story plays the pods and prints one row after each step.
type story struct {
	t     check.T
	stage stage
	// pinned is what the init container got, and the app must get too.
	pinned cpuset.CPUSet
}

func play(t check.T, stage stage) {
	s := story{t: t, stage: stage}
	cpus := int64(1)
	if stage.allCPUs().Size() >= 4 {
		cpus = 2
	}
	fmt.Printf("\nPod web is Burstable. Pod db is Guaranteed: init and app ask for cpu: %d each.\n\n", cpus)
	fmt.Printf(rowFormat, "", "web/server", "db/init", "db/app")

	stage.runPod("web", node.Burstable, 100)
	stage.run("web", "server", 100)
	s.showNonePinned("web starts, and may use every CPU")

	stage.runPod("db", node.Guaranteed, cpus*1000)
	stage.run("db", "init", cpus*1000)
	s.pinned = stage.allowedCPUs("init")
	if int64(s.pinned.Size()) != cpus {
		t.Fatalf("db/init asked for %d CPUs and may run on %s", cpus, s.pinned)
	}
	s.showPinned("db/init is pinned, and web makes room", "init")

	stage.complete("init")
	stage.run("db", "app", cpus*1000)
	s.showPinned("db/init ends, and db/app takes over", "app")

	stage.remove("init")
	s.showPinned("db/init is removed, and nothing moves", "app")

	stage.deletePod("db")
	s.showNonePinned("db is deleted, and web has it all again")

	fmt.Println("\nOK: db had its CPUs alone, and gave them back.")
}

// showNonePinned waits, since CPUs return to the pool after the runtime has answered.
func (s *story) showNonePinned(step string) {
	var shared cpuset.CPUSet
	check.Eventually(s.t, func() error {
		shared = s.stage.allowedCPUs("server")
		if !shared.Equals(s.stage.allCPUs()) {
			return fmt.Errorf("web/server may run on %s, want %s", shared, s.stage.allCPUs())
		}
		return nil
	})
	fmt.Printf(rowFormat, step, shared, "-", "-")
}

func (s *story) showPinned(step, container string) {
	shared, own := s.stage.allowedCPUs("server"), s.stage.allowedCPUs(container)
	columns := map[string]string{"init": "-", "app": "-"}
	columns[container] = own.String()
	fmt.Printf(rowFormat, step, shared, columns["init"], columns["app"])

	if !own.Equals(s.pinned) {
		s.t.Fatalf("db/%s may run on %s, want %s", container, own, s.pinned)
	}
	if want := s.stage.allCPUs().Difference(s.pinned); !shared.Equals(want) {
		s.t.Fatalf("web/server may run on %s, want %s", shared, want)
	}
}
