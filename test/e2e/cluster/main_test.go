// Package cluster tests the shipped image and manifests on a virtual node with a
// real kubelet. run.sh starts the node and runs the tests.
//
// Each test asks for the state that it needs and undoes what it changed, so any of
// them can run alone. They share one node, so none runs in parallel.
package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/busybox"
	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

const repository = "../../.."

var (
	stateDir = os.Getenv("CLUSTER_STATE")
	// runtimeName is containerd, containerd-1.7 or crio.
	runtimeName string
	// runtimeService is containerd or crio.
	runtimeService string
)

func TestMain(m *testing.M) {
	flag.DurationVar(&patience, "patience", patience, "how long to wait for any one condition")
	flag.Parse()
	if stateDir == "" {
		fmt.Println("SKIPPED: the cluster tests need the virtual node. Run: make e2e-cluster")
		return
	}
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "set up the node:", err)
		os.Exit(1)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go finishDeletions(ctx)
	m.Run()
}

// setUp gives the node this build, and removes what an earlier run left.
func setUp() error {
	name, err := os.ReadFile(filepath.Join(stateDir, "runtime"))
	if err != nil {
		return err
	}
	runtimeName = strings.TrimSpace(string(name))
	runtimeService, _, _ = strings.Cut(runtimeName, "-")
	if err := connectToAPI(); err != nil {
		return err
	}
	if err := busybox.WriteArchive(filepath.Join(stateDir, "busybox.tar")); err != nil {
		return err
	}
	programs, err := filepath.Abs(filepath.Join(repository, "bin"))
	if err != nil {
		return err
	}
	// kubectl finds its plugin there.
	if err := os.Setenv("PATH", programs+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	// The manual's commands use these.
	if err := errors.Join(os.Setenv("IMAGE", pluginImage("dev")), os.Setenv("CHART", filepath.Join(stateDir, "chart")), removePlugin()); err != nil {
		return err
	}
	importPlugin, err := manualBlock("install.md", "import-"+runtimeService)
	if err != nil {
		return err
	}
	// The manual's example knows the same image as busybox:stable.
	importBusybox := `rm -f stable.tar
		skopeo copy docker-archive:busybox.tar docker-archive:stable.tar:busybox:stable
		for archive in busybox.tar stable.tar; do ctr -n k8s.io images import $archive; done`
	if runtimeService == "crio" {
		importBusybox = "for name in " + busybox.Image + ` busybox:stable; do
			skopeo copy docker-archive:busybox.tar containers-storage:$name; done`
	}
	_, err = tryHost(`
		CGO_ENABLED=0 go -C test/e2e build -o "$CLUSTER_STATE/settings" ./cluster/settings
		kubectl delete pods,resourcequotas --all
		rm -rf "$CHART"; cp -r deploy/chart "$CHART"; sed -i "s|^image: .*|image: $IMAGE|" "$CHART/values.yaml"
		tar -c bin/nri-cpupin bin/nri-cpupin-gate dist/nri-cpupin.tar deploy -C "$CLUSTER_STATE" busybox.tar settings |
			ssh -F "$CLUSTER_STATE/ssh_config" vm 'mkdir -p nri-cpupin && tar -x -C nri-cpupin'`)
	if err != nil {
		return err
	}
	_, err = tryNode("cd nri-cpupin\n" + importBusybox + "\n" + importPlugin.script)
	return err
}

// patience is generous because the node may be emulated on a busy host.
var patience = 2 * time.Minute

// eventually waits until condition returns nil, and fails with its last error otherwise.
func eventually(t *testing.T, condition func() error) {
	t.Helper()
	check.Within(t, patience, condition)
}

func equal[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %v, want %v", what, got, want)
	}
	return nil
}

func contains(what, text string, wanted ...string) error {
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			return fmt.Errorf("%s lacks %q:\n%s", what, want, text)
		}
	}
	return nil
}
