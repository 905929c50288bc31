package plugin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nri-cpupin/nri-cpupin/internal/cgrouptest"
	"github.com/nri-cpupin/nri-cpupin/internal/metrics"
	"github.com/nri-cpupin/nri-cpupin/internal/sysfstest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// largeNode has 1,024 CPUs in 64 NUMA nodes, 250 pinned containers, and some that wait.
func largeNode(b *testing.B, waiting int) *rig {
	n := newRig(b, "8x64x2,numa=8", configured("pinMemory: true"))
	n.log.ReplaceHooks(logrus.LevelHooks{})
	n.up()
	for i := range 250 {
		n.App(fmt.Sprint("pinned", i), 4000)
	}
	n.down()
	for i := range waiting {
		n.App(fmt.Sprint("waiting", i), 32_000)
	}
	n.up()
	if r := n.report(); len(r.Containers) != 250 || len(r.Waiting) != waiting {
		b.Fatalf("%d are pinned and %d wait", len(r.Containers), len(r.Waiting))
	}
	return n
}

// The target is under 50 ms.
func BenchmarkScrapeOfALargeNode(b *testing.B) {
	handler := metrics.New().Handler(largeNode(b, 0).report)
	for b.Loop() {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/metrics", nil))
	}
}

// The target is under 5 ms for all events of a shared pod, however many containers wait.
func BenchmarkSharedPodBesideWaiters(b *testing.B) {
	for _, waiting := range []int{0, 38} {
		b.Run(fmt.Sprint(waiting), func(b *testing.B) {
			n := largeNode(b, waiting)
			for b.Loop() {
				n.DeletePod(n.Burstable("web", 500).Pod)
			}
		})
	}
}

// The target is an answer within 1 s. The pods have one container each, and every other one is Guaranteed.
func BenchmarkSynchronize2500OnRealCgroups(b *testing.B) {
	kernel := cgrouptest.V1(b)
	n := newRig(b, fmt.Sprintf("1x%dx1", runtime.NumCPU()))
	n.log.ReplaceHooks(logrus.LevelHooks{})
	n.replyTime = ReplyTime
	for i := range 2500 {
		pod := n.Pod(fmt.Sprint("pod", i), []string{"", "burstable"}[i%2], 100)
		c := n.Run(pod, "app", 100)
		kernel.Make(c.Linux.CgroupsPath, pod.Linux.CgroupParent+"/"+pod.Id)
	}
	kernel.Make(n.App("db", 1000).Linux.CgroupsPath)
	tree := cgroups.Open(kernel.Root)
	if all, _ := tree.CPUs("/kubepods"); !all.Equal(sysfstest.Shape(b, fmt.Sprintf("1x%dx1", runtime.NumCPU())).Online) || all.Equal(cpuset.New(0)) {
		b.Skip("NOT RUN: it needs all CPUs of the machine, and at least two")
	}
	var answered, finished time.Duration
	for b.Loop() {
		params := n.params()
		params.Tree = tree
		p, err := New(params)
		n.Must(err)
		n.plugin = p
		begin := time.Now()
		n.connect()
		answered = max(answered, time.Since(begin))
		n.Must(p.engine.Finish(b.Context()))
		finished = max(finished, time.Since(begin))
		n.down()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(answered.Seconds(), "s-to-answer")
	b.ReportMetric(finished.Seconds(), "s-to-finish")
}
