package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// onHost runs a script at the root of the repository, where kubectl and helm reach the cluster.
func onHost(t *testing.T, format string, args ...any) string {
	t.Helper()
	output, err := tryHost(fmt.Sprintf(format, args...))
	check.OK(t, err)
	return output
}

// onNode runs a script as root on the node.
func onNode(t *testing.T, format string, args ...any) string {
	t.Helper()
	output, err := tryNode(fmt.Sprintf(format, args...))
	check.OK(t, err)
	return output
}

func tryHost(script string) (string, error) {
	return run("bash", "-eo", "pipefail", "-c", script)
}

func tryNode(script string) (string, error) {
	return ssh("set -e\n" + script)
}

func ssh(args ...string) (string, error) {
	return run("ssh", append([]string{"-F", filepath.Join(stateDir, "ssh_config"), "vm"}, args...)...)
}

// run returns the command's standard output, also when it fails.
func run(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = repository, &stdout, &stderr, patience/10
	err := cmd.Run()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", args[len(args)-1], err, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String()), err
}

// awaitOutput waits until a script on the node prints want.
func awaitOutput(t *testing.T, want, format string, args ...any) {
	t.Helper()
	script := fmt.Sprintf(format, args...)
	eventually(t, func() error {
		got, err := tryNode(script)
		if err != nil {
			return err
		}
		return equal(script, got, want)
	})
}
