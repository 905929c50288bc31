package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// finishDeletions deletes the pods of which nothing is left on the node, until ctx ends.
//
// When the kubelet's housekeeping and a pod's worker both stop its slice, the worker waits 30 s
// for an answer that went to the other. Either begins only once the pod's volumes are unmounted.
func finishDeletions(ctx context.Context) {
	ended := map[string]bool{} // by UID, at the last look
	for ticks := time.Tick(2 * time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		list, _ := get[podList]("/api/v1/pods?fieldSelector=spec.nodeName=localhost,status.phase!=Pending,status.phase!=Running")
		before := ended
		ended = map[string]bool{}
		for _, p := range list.Items {
			uid := p.Metadata.UID
			ended[uid] = p.Metadata.DeletionTimestamp != ""
			if before[uid] && hasNoCgroup(uid) {
				path := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s", p.Metadata.Namespace, p.Metadata.Name)
				_ = send(http.MethodDelete, path, object{"gracePeriodSeconds": 0, "preconditions": object{"uid": uid}}) // the kubelet may be first
			}
		}
	}
}

func hasNoCgroup(uid string) bool {
	found, err := tryNode(fmt.Sprintf("find %s -maxdepth 2 -name '*%s.slice'", kubepods, strings.ReplaceAll(uid, "-", "_")))
	return err == nil && found == ""
}
