package nri

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/bounded"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/podresources"
)

// questions is what the kubelet has been asked about Guaranteed pods: once for each, in the background.
type questions struct {
	mu        sync.Mutex
	bySandbox map[string]*bounded.Call[podresources.Pod] // guarded by mu
}

// kubeletTime is how long a reply waits for the kubelet: 90 ms of the usual 900.
func (h *Handler) kubeletTime() time.Duration { return h.ReplyTime / 10 }

// listPods returns no pods if the kubelet does not answer. Then the spec's devices and the policy's guesses serve.
func (h *Handler) listPods(kubeletDir string) map[podresources.Name]podresources.Pod {
	pods, err := podresources.List(kubeletDir)
	if err != nil {
		h.Log.WithError(err).Debug("the kubelet's PodResources did not answer")
	}
	return pods
}

// askKubelet returns the question about a pod, which it asks if it is new. It returns nil if there is nobody to ask.
func (h *Handler) askKubelet(pod *node.Pod) *bounded.Call[podresources.Pod] {
	if !pod.Guaranteed {
		return nil
	}
	q, view := &h.questions, h.Engine.View()
	q.mu.Lock()
	defer q.mu.Unlock()
	if asked := q.bySandbox[pod.ID]; asked != nil {
		return asked
	}
	if q.bySandbox == nil {
		q.bySandbox = map[string]*bounded.Call[podresources.Pod]{}
	}
	maps.DeleteFunc(q.bySandbox, func(id string, _ *bounded.Call[podresources.Pod]) bool { return view.Pod(id) == nil })
	dir, name := view.Settings.KubeletDir, podresources.Name{Namespace: pod.Namespace, Name: pod.Name}
	q.bySandbox[pod.ID] = bounded.Start(func() podresources.Pod {
		if _, err := os.Stat(podresources.Socket(dir)); err != nil {
			return nil
		}
		return h.listPods(dir)[name]
	})
	return q.bySandbox[pod.ID]
}

// addKubeletsWord waits briefly for the answer about a pod, and adds it to the pod and to one of its containers.
func (h *Handler) addKubeletsWord(pod *node.Pod, c *node.Container) {
	if asked := h.askKubelet(pod); asked != nil {
		answer, _ := asked.Wait(h.kubeletTime())
		describe(pod, answer)
		locate(c, answer)
	}
}

// addKubeletsList is addKubeletsWord for all that a synchronisation lists.
func (h *Handler) addKubeletsList(pods []node.Pod) {
	dir := h.Engine.View().Settings.KubeletDir
	listed, _ := bounded.Start(func() map[podresources.Name]podresources.Pod { return h.listPods(dir) }).Wait(h.kubeletTime())
	for i := range pods {
		if pod := &pods[i]; pod.Guaranteed {
			answer := listed[podresources.Name{Namespace: pod.Namespace, Name: pod.Name}]
			describe(pod, answer)
			for c := range pod.Live {
				locate(c, answer)
			}
		}
	}
}

func describe(pod *node.Pod, answer podresources.Pod) {
	pod.AppNames = slices.Sorted(maps.Keys(answer))
	for _, nodes := range answer {
		pod.DeviceNodes = pod.DeviceNodes.Union(nodes)
	}
}

func locate(c *node.Container, answer podresources.Pod) {
	if nodes := answer[c.Name]; !nodes.IsZero() {
		c.DeviceNodes = nodes
	}
}
