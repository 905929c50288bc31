package claimed

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/internal/claims"
	"github.com/nri-cpupin/nri-cpupin/internal/node"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/ownertest"
)

func TestCheck(t *testing.T) {
	shared, own := claims.Claim{Name: "shared", CPUs: 4}, claims.Claim{Name: "own", CPUs: 4}
	for name, c := range map[string]struct {
		claim          claims.Claim
		pod, container string
		milliCPU       int
		holderStopped  bool
		want           string
	}{
		"a claim of its own":             {own, "new", "app", 4000, false, "<nil>"},
		"more than its claim":            {own, "new", "app", 5000, false, "claim own has 4"},
		"the rest of a shared one":       {shared, "new", "app", 1000, false, "<nil>"},
		"more than the rest":             {shared, "new", "app", 2000, false, "others such as holder/app have 3"},
		"what a crashed one holds":       {shared, "new", "app", 2000, true, "others such as holder/app have 3"},
		"beside a sibling":               {shared, "holder", "next", 2000, false, "others such as holder/app have 3"},
		"after its init container":       {shared, "holder", "next", 4000, true, "<nil>"},
		"its own restart, or its resize": {shared, "holder", "app", 4000, false, "<nil>"},
	} {
		n := ownertest.New(t)
		n.Run("new", 500)
		n.Run("holder", 3000, shared)
		_, holder := n.Pods.EditContainer("holder", "app-holder")
		if c.holderStopped {
			holder.Phase = node.Stopped
			n.Policy.Stop(n.Clock, "holder", "app-holder", true)
		}
		asking := node.Container{Claims: []claims.Claim{c.claim}}
		asking.Name = c.container
		if got := fmt.Sprint(Check(n.Pods, n.Policy, n.Pods.Get(c.pod).Pod, &asking, c.milliCPU)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
