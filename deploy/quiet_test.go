package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/internal/quiet"
)

// mergeKeys are the lists that the quiet patches change, and the key by which Kubernetes merges each.
var mergeKeys = map[string]string{container + ".env": "name", container + ".volumeMounts": "mountPath", podSpec + ".volumes": "name"}

func TestChartQuietEqualsPatches(t *testing.T) {
	const config = "ConfigMap/nri-cpupin.data.config.yaml"
	want := manifest(t)
	want.appendItems(t, patch(t, "quiet-patch.yaml"))
	compare(t, render(t, "quiet: true"), want)

	want.appendItems(t, patch(t, "quiet-watchdog-patch.yaml"))
	want[config+".quiet.watchdog"] = true
	compare(t, render(t, "{quiet: true, config: {quiet: {watchdog: true}}}"), want)
}

func TestQuietOffPatchDeletesWhatTheOthersAdd(t *testing.T) {
	added, off := fields{}, patch(t, "quiet-off-patch.yaml")
	added.appendItems(t, patch(t, "quiet-patch.yaml"))
	added.appendItems(t, patch(t, "quiet-watchdog-patch.yaml"))
	expectDeletes(t, off, added)
}

// expectDeletes checks that a patch deletes just the list items that others have added.
func expectDeletes(t *testing.T, off, added fields) {
	t.Helper()
	for list, key := range mergeKeys {
		want := added.column(list, key)
		if got := off.column(list, key); !slices.Equal(got, want) {
			t.Errorf("%s: it names %q, want %q", list, got, want)
		}
		if got := off.column(list, "$patch"); !slices.Equal(got, slices.Repeat([]string{"delete"}, len(want))) {
			t.Errorf("%s: it does %q, want each item deleted", list, got)
		}
	}
}

func TestQuietFilesAreOnWritableMounts(t *testing.T) {
	files := []string{quiet.InterruptMask(9), quiet.DefaultMask, quiet.WatchdogMask, quiet.WorkqueueMask, quiet.WritebackMask,
		quiet.ResumeLatency(1), quiet.FrequencyPolicy(1)}
	for name, test := range map[string]struct {
		objects fields
		pod     string
	}{
		"reset":            {parse(t, read(t, "reset.yaml")), "DaemonSet/nri-cpupin-reset.spec.template.spec"},
		"chart":            {render(t, "config: {quiet: {watchdog: true}}"), podSpec},
		"without the root": {render(t, "{hostRoot: false, config: {quiet: {watchdog: true}}}"), podSpec},
	} {
		for _, file := range files {
			if name == "reset" && file == quiet.WatchdogMask {
				continue // it must start on a kernel without that file, and goes through /host/proc
			}
			if got := test.objects.writableSource(test.pod, "/host/"+file); got != "/"+file {
				t.Errorf("%s: a write to /host/%s goes to %q", name, file, got)
			}
		}
	}
}

func TestChartQuietByPool(t *testing.T) {
	got := render(t, `
quiet: true
poolLabel: pool
pools:
  inherits: {}
  plain: {quiet: false}
  ending: {quiet: false, config: {quiet: {containers: none, watchdog: false}}}
  watchdog: {config: {quiet: {watchdog: true}}}
`)
	type additions struct{ variable, mounts, watchdog bool }
	for pool, want := range map[string]additions{
		"":          {variable: true, mounts: true},
		"-inherits": {variable: true, mounts: true},
		"-plain":    {},
		"-ending":   {mounts: true},
		"-watchdog": {variable: true, mounts: true, watchdog: true},
	} {
		pod := "DaemonSet/nri-cpupin" + pool + ".spec.template.spec"
		has := additions{
			variable: got.named(pod+".containers.0.env", "NRI_CPUPIN_QUIET_CONTAINERS") != "",
			mounts:   got.named(pod+".volumes", "interrupts") != "",
			watchdog: got.named(pod+".volumes", "watchdog") != "",
		}
		if has != want {
			t.Errorf("nri-cpupin%s has %+v, want %+v", pool, has, want)
		}
	}
}

// column returns one key of each item in a list.
func (f fields) column(list, key string) []string {
	var values []string
	for {
		value, ok := f[fmt.Sprint(list, ".", len(values), ".", key)].(string)
		if !ok {
			return values
		}
		values = append(values, value)
	}
}

// appendItems applies a patch. It must only add to lists that merge, or it could undo another patch, or grant a capability.
func (f fields) appendItems(t *testing.T, patch fields) {
	t.Helper()
	for list, key := range mergeKeys {
		length := len(f.column(list, key))
		for i := range patch.column(list, key) {
			for path, value := range maps.Clone(patch) {
				if rest, ok := strings.CutPrefix(path, fmt.Sprint(list, ".", i, ".")); ok {
					f[fmt.Sprint(list, ".", length+i, ".", rest)] = value
					delete(patch, path)
				}
			}
		}
	}
	for path := range patch {
		if strings.HasPrefix(path, "DaemonSet/nri-cpupin.spec") && path != container+".name" {
			t.Errorf("the patch sets %s", path)
		}
	}
}

// writableSource returns the node's path for a file in a pod, or "" if no writable mount holds it.
func (f fields) writableSource(pod, file string) string {
	mounts := pod + ".containers.0.volumeMounts"
	for i, path := range f.column(mounts, "mountPath") {
		mount := fmt.Sprint(mounts, ".", i)
		if strings.HasPrefix(file+"/", path+"/") && f[mount+".readOnly"] == nil {
			return fmt.Sprint(f[f.named(pod+".volumes", f[mount+".name"])+".hostPath.path"]) + strings.TrimPrefix(file, path)
		}
	}
	return ""
}
