package driver

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/nri-cpupin/nri-cpupin/internal/sys/unixsock"
)

// AwaitRetirement returns once the node can do without a pod's driver. The kubelet cannot end a pod until a driver has
// unprepared its claims, so after an uninstall that is only when the last such pod has gone.
func AwaitRetirement(ctx context.Context, specs SpecDir, sockets string, pod types.UID) error {
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return canRetire(ctx, specs, sockets, pod), nil
	})
}

func canRetire(ctx context.Context, specs SpecDir, sockets string, pod types.UID) bool {
	own := filepath.Join(sockets, socketName(pod))
	if !specs.awaitsKubelet() || !answers(ctx, own) {
		return true
	}
	all, _ := filepath.Glob(filepath.Join(sockets, socketName("*")))
	for _, other := range all {
		// Only a later one counts, or two that are told to stop together would each leave it to the other.
		if madeAt(other).After(madeAt(own)) && answers(ctx, other) {
			return true
		}
	}
	return false
}

func madeAt(socket string) time.Time {
	info, err := os.Stat(socket)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func answers(ctx context.Context, socket string) bool {
	conn, err := unixsock.Dial(ctx, socket)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
