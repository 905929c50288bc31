package deploy

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

const reporterContainer = podSpec + ".containers.1"

// withReporter returns the manifest with reporter.yaml and reporter-patch.yaml applied.
func withReporter(t *testing.T) fields {
	t.Helper()
	all, listItems := manifest(t), patch(t, "reporter-patch.yaml")
	for path, value := range listItems {
		if !strings.HasPrefix(path, container) && !strings.HasPrefix(path, podSpec+".volumes") {
			all[path] = value
			delete(listItems, path)
		}
	}
	all.appendItems(t, listItems)
	maps.Copy(all, parse(t, read(t, "reporter.yaml")))
	return all
}

func TestChartReporterEqualsManifests(t *testing.T) {
	want := withReporter(t)
	compare(t, render(t, "reporter: {enabled: true}"), want)
	// As after "helm upgrade --reuse-values" from a chart without the reporter.
	compare(t, render(t, "reporter: {enabled: true, deleteRefusedPods: null, resources: null, extraEnv: null}"), want)

	maps.Copy(want, parse(t, read(t, "reporter-delete.yaml")))
	want[reporterContainer+".env.1.name"] = "NRI_CPUPIN_DELETE_REFUSED_PODS"
	want[reporterContainer+".env.1.value"] = "true"
	compare(t, render(t, "reporter: {enabled: true, deleteRefusedPods: true}"), want)
}

func TestChartReporterInAPool(t *testing.T) {
	const pod = "DaemonSet/nri-cpupin-a.spec.template.spec"
	got := render(t, `
image: example.com/pin:v2
poolLabel: pool
pools: {a: {}}
reporter: {enabled: true, resources: {limits: {memory: 99Mi}}, extraEnv: [{name: KUBERNETES_SERVICE_HOST, value: api}]}
`)
	expect(t, got, fields{
		pod + ".serviceAccountName":                   "nri-cpupin-reporter",
		pod + ".containers.1.image":                   "example.com/pin:v2",
		pod + ".containers.1.resources.limits.memory": "99Mi",
		pod + ".containers.1.env.1.value":             "api",
	})
}

func TestOnlyTheReporterHasTheToken(t *testing.T) {
	got := withReporter(t)
	expect(t, got, fields{podSpec + ".automountServiceAccountToken": false, reporterContainer + ".name": "reporter"})
	if mounts := got.column(container+".volumeMounts", "name"); slices.Contains(mounts, "reporter-token") {
		t.Errorf("the plugin mounts %q", mounts)
	}
	if mounts := got.column(reporterContainer+".volumeMounts", "name"); !slices.Equal(mounts, []string{"reporter-status", "reporter-token"}) {
		t.Errorf("the reporter mounts %q", mounts)
	}
}

func TestReporterManifestsGrantNoDeletionUnaskedAndHoldNoDaemonSet(t *testing.T) {
	for path, value := range parse(t, read(t, "reporter.yaml")) {
		if strings.Contains(path, ".verbs.") && (value == "delete" || value == "*") {
			t.Errorf("%s is %s", path, value)
		}
		if strings.HasPrefix(path, "DaemonSet/") {
			t.Errorf("kubectl delete -f would delete %s", path)
		}
	}
}

func TestReporterOffPatchDeletesWhatTheOtherAdds(t *testing.T) {
	added, off := patch(t, "reporter-patch.yaml"), patch(t, "reporter-off-patch.yaml")
	expectDeletes(t, off, added)
	expect(t, off, fields{container + ".$patch": nil, reporterContainer + ".name": "reporter", reporterContainer + ".$patch": "delete"})
}
