package deploy

import (
	"os/exec"
	"testing"
)

func TestAlerts(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("SKIPPED: promtool is not on PATH, so the alerts are not checked")
	}
	// Opened here so that an edit to either invalidates the cached result of this test.
	const cases = "testdata/alerts_test.yaml"
	read(t, "alerts.yaml")
	read(t, cases)
	if output, err := exec.Command("promtool", "test", "rules", cases).CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, output)
	}
}
