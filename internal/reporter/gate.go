package reporter

import (
	"fmt"
	"hash/crc32"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nri-cpupin/nri-cpupin/internal/gate/orders"
	"github.com/nri-cpupin/nri-cpupin/internal/reporter/published"
)

func gateEvent(n *orders.Notice) event {
	if n.GaveWay {
		return event{corev1.EventTypeWarning, published.GateGaveWay, fmt.Sprintf(
			"Container %s started unpinned, since the plugin was down for longer than gate.deadline. Restart it if it sizes or binds its threads as it starts", n.Name)}
	}
	return event{corev1.EventTypeWarning, published.HeldBack, fmt.Sprintf(
		"Container %s was held back while the plugin was down, so that it would not start unpinned. The kubelet retries", n.Name)}
}

// queueGateEvents names each event after its notice, so the API server refuses one that an earlier reporter has made.
// It has the notice's time too, so it is too old to send by the time that the API server has forgotten it.
func (r *Reporter) queueGateEvents(notices []orders.Notice) {
	queued := map[string]bool{}
	for _, n := range notices {
		if r.now().Sub(n.Time) > maxEventAge {
			continue
		}
		p := &pod{ObjectMeta: metav1.ObjectMeta{Namespace: n.Namespace, Name: n.Pod, UID: types.UID(n.PodUID)}}
		e := gateEvent(&n).object(p, r.NodeName, n.Time, n.Time.UnixNano()^int64(crc32.ChecksumIEEE([]byte(n.PodUID+n.Name))))
		queued[e.Name] = true
		if !r.gateEvents[e.Name] {
			r.outbox = append(r.outbox, e)
		}
	}
	r.gateEvents = queued
	r.trimOutbox()
}
