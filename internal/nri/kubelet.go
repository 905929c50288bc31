package nri

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/nri-cpupin/nri-cpupin/internal/engine"
	"github.com/nri-cpupin/nri-cpupin/internal/follow/podresources"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/sys/bounded"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// questions is what the kubelet has been asked about pods that can be pinned, in the background: for each, until it has answered once.
type questions struct {
	mu        sync.Mutex
	bySandbox map[string]*question // guarded by mu
}

type question = bounded.Call[kubeletAnswer]

type kubeletAnswer struct {
	pod podresources.Pod
	err error
}

func hasFailed(q *question) bool {
	if !q.Finished() {
		return false
	}
	word, _ := q.Wait(time.Second)
	return word.err != nil
}

// kubeletTime is how long a reply waits for the kubelet.
const kubeletTime = engine.ReplyTime / 10

// listPods returns no pods if the kubelet does not answer. Then the spec's devices and the policy's guesses serve.
func (h *Handler) listPods(kubeletDir string) (map[podresources.Name]podresources.Pod, error) {
	pods, err := podresources.List(kubeletDir, h.Devices)
	if err != nil {
		h.Log.WithError(err).Debug("the kubelet's PodResources did not answer")
	}
	return pods, err
}

// askKubelet returns the question about a pod, which it asks if it is new. It returns nil if there is nobody to ask.
func (h *Handler) askKubelet(pod *node.Pod) *question {
	if !pod.Pinnable() {
		return nil
	}
	q, view := &h.questions, h.Engine.View()
	q.mu.Lock()
	defer q.mu.Unlock()
	if asked := q.bySandbox[pod.ID]; asked != nil && !hasFailed(asked) {
		return asked
	}
	if q.bySandbox == nil {
		q.bySandbox = map[string]*question{}
	}
	dir, name := view.Settings.KubeletDir, podresources.Name{Namespace: pod.Namespace, Name: pod.Name}
	if q.bySandbox[pod.ID] == nil {
		maps.DeleteFunc(q.bySandbox, func(id string, _ *question) bool { return view.Pod(id) == nil })
	}
	q.bySandbox[pod.ID] = bounded.Start(func() kubeletAnswer {
		if _, err := os.Stat(podresources.Socket(dir)); err != nil {
			return kubeletAnswer{err: err}
		}
		pods, err := h.listPods(dir)
		return kubeletAnswer{pods[name], err}
	})
	return q.bySandbox[pod.ID]
}

// addKubeletAnswer waits briefly for the answer about a pod, and adds it to the pod and to one of its containers.
func (h *Handler) addKubeletAnswer(pod *node.Pod, c *node.Container) {
	if asked := h.askKubelet(pod); asked != nil {
		word, _ := asked.Wait(kubeletTime)
		describe(pod, word.pod)
		locate(c, word.pod)
	}
}

// addKubeletsList is addKubeletAnswer for all that a synchronisation lists.
func (h *Handler) addKubeletsList(pods []node.Pod) {
	dir := h.Engine.View().Settings.KubeletDir
	listed, _ := bounded.Start(func() map[podresources.Name]podresources.Pod {
		listed, _ := h.listPods(dir)
		return listed
	}).Wait(kubeletTime)
	for i := range pods {
		if pod := &pods[i]; pod.Pinnable() {
			answer := listed[podresources.Name{Namespace: pod.Namespace, Name: pod.Name}]
			describe(pod, answer)
			for c := range pod.Live {
				locate(c, answer)
			}
		}
	}
}

func describe(pod *node.Pod, answer podresources.Pod) {
	pod.AppNames, pod.AppsOnlyNodes = slices.Sorted(maps.Keys(answer)), map[string]cpuset.Set{}
	for name, c := range answer {
		pod.DeviceNodes = pod.DeviceNodes.Union(c.DeviceNodes)
		if !c.ClaimedNodes.IsZero() {
			pod.AppsOnlyNodes[name] = c.ClaimedNodes
		}
	}
}

// locate keeps what the spec has shown, since the kubelet's answer may not locate a device that came through DRA.
func locate(c *node.Container, answer podresources.Pod) {
	c.DeviceNodes = c.DeviceNodes.Union(answer[c.Name].DeviceNodes)
}
