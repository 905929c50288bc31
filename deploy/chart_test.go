// Package deploy holds the manifests, and tests that the Helm chart agrees with them.
package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

const (
	podSpec   = "DaemonSet/nri-cpupin.spec.template.spec"
	container = podSpec + ".containers.0"
	required  = ".affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
)

func TestChartEqualsManifest(t *testing.T) {
	compare(t, render(t, ""), manifest(t))
}

func TestChartPartitionsEqualPatch(t *testing.T) {
	want := manifest(t)
	maps.Copy(want, partitionPatch(t))
	want[container+".args.2"] = "--host-root=/host" // the patch must suit a manifest without that mount too
	compare(t, render(t, "partitions: true"), want)
}

// "helm upgrade --reuse-values" from a chart without these values leaves them absent, as null does.
func TestChartEqualsManifestWithAbsentValues(t *testing.T) {
	compare(t, render(t, `{quiet: null, hostRoot: null, hostPaths: null, maxUnavailable: null, affinity: null, podLabels: null, podAnnotations: null,
  extraArgs: null, extraEnv: null, extraVolumes: null, extraVolumeMounts: null, podMonitor: null, prometheusRule: null, reporter: null}`), manifest(t))
}

func TestManifestsMountHostRoot(t *testing.T) {
	for file, name := range map[string]string{"daemonset.yaml": "nri-cpupin", "reset.yaml": "nri-cpupin-reset"} {
		t.Run(file, func(t *testing.T) {
			got := parse(t, read(t, file))
			pod := "DaemonSet/" + name + ".spec.template.spec"
			mount := got.named(pod+".containers.0.volumeMounts", "host-root")
			expect(t, got, fields{
				got.named(pod+".volumes", "host-root") + ".hostPath.path":             "/",
				got.named(pod+".containers.0.env", "NRI_CPUPIN_HOST_ROOT") + ".value": "/host",
				mount + ".mountPath":        "/host",
				mount + ".readOnly":         true,
				mount + ".mountPropagation": "HostToContainer",
			})
			if args := got.list(pod + ".containers.0.args"); args[len(args)-1] != "--host-root=/host" {
				t.Errorf("--host-root is not the last of %q", args)
			}
			// These exist on every node, or are in /run or /var, which are writable where the root is not.
			safe := []any{"/", "/sys/fs/cgroup", "/run/systemd", "/var/run/nri", "/var/lib/nri-cpupin",
				"/proc/irq", "/sys/devices/virtual/workqueue", "/sys/devices/system/cpu"}
			for path, value := range got {
				if strings.HasSuffix(path, ".hostPath.path") && !slices.Contains(safe, value) {
					t.Errorf("%s may be missing, and on a read-only file system", value)
				}
			}
		})
	}
}

// The documented command turns partitions off by removing args/1.
func TestPatchInsertsOnlyTheSecondArgument(t *testing.T) {
	patched := partitionPatch(t).list(container + ".args")
	// The patch also serves manifests without the host's root, so it leaves that to the environment.
	want := slices.DeleteFunc(manifest(t).list(container+".args"), func(arg any) bool { return arg == "--host-root=/host" })
	if manifest(t).named(container+".env", "NRI_CPUPIN_HOST_ROOT") == "" {
		t.Error("the manifest has no NRI_CPUPIN_HOST_ROOT to stand in for --host-root")
	}
	if got := slices.Delete(patched, 1, 2); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestChartPresetsAreIdleWithHostRoot(t *testing.T) {
	for _, preset := range []string{"k3s", "rke2", "microk8s"} {
		compare(t, render(t, "preset: "+preset), manifest(t))
	}
}

func TestChartHostPaths(t *testing.T) {
	const (
		nri, kubelet, dropIns = "/var/run/nri", "/var/lib/kubelet", "/etc/kubernetes/kubelet.conf.d"
		hostRoot              = "--host-root=/host"
	)
	for _, test := range []struct {
		values  string
		sources fields // the host's path, by the container's
		args    []any  // after --listen
	}{
		{"hostPaths: {nri: /n}", fields{nri: "/n", "/host": "/", kubelet: nil, dropIns: nil}, []any{hostRoot}},
		{"{preset: k3s, hostPaths: {kubelet: /k}}", fields{kubelet: "/k", dropIns: nil}, []any{"--kubelet-dir=" + kubelet, hostRoot}},
		{"hostPaths: {kubeletDropIns: /d}", fields{kubelet: nil, dropIns: "/d"}, []any{"--kubelet-config-dir=" + dropIns, hostRoot}},
		{"hostRoot: false", fields{"/host": nil, kubelet: kubelet, dropIns: dropIns}, nil},
		{"{hostRoot: false, preset: k3s}", fields{kubelet: kubelet, dropIns: "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"}, nil},
		{"{hostRoot: false, preset: rke2}", fields{kubelet: kubelet, dropIns: "/var/lib/rancher/rke2/agent/etc/kubelet.conf.d"}, nil},
		{"{hostRoot: false, preset: microk8s}", fields{kubelet: "/var/snap/microk8s/common/var/lib/kubelet", dropIns: dropIns}, nil},
		{"{hostRoot: false, quiet: true}", fields{
			"/host": nil, kubelet: nil, "/host" + kubelet: kubelet, "/host" + dropIns: dropIns,
			"/host/proc": "/proc", "/host/sys": "/sys", "/host/run": "/run", "/host/proc/irq": "/proc/irq",
		}, []any{hostRoot}},
		{"{hostRoot: false, quiet: true, hostPaths: {kubelet: /k, kubeletDropIns: /d}}", fields{"/host/k": "/k", "/host/d": "/d"},
			[]any{"--kubelet-dir=/host/k", "--kubelet-config-dir=/host/d", hostRoot}},
		{"{hostRoot: false, preset: microk8s, hostPaths: {nri: /n, kubelet: /k}}", fields{nri: "/n", kubelet: "/k"}, nil},
	} {
		t.Run(test.values, func(t *testing.T) {
			got := render(t, test.values)
			sources := fields{}
			for path, value := range got {
				if mount, ok := strings.CutSuffix(path, ".mountPath"); ok {
					sources[value.(string)] = got[got.named(podSpec+".volumes", got[mount+".name"])+".hostPath.path"]
				}
			}
			expect(t, sources, test.sources)
			if args := got.list(container + ".args")[1:]; !slices.Equal(args, test.args) {
				t.Errorf("got the arguments %q, want %q", args, test.args)
			}
			if hasVariable := got.named(container+".env", "NRI_CPUPIN_HOST_ROOT") != ""; hasVariable != slices.Contains(test.args, hostRoot) {
				t.Error("NRI_CPUPIN_HOST_ROOT must be set exactly when --host-root is")
			}
		})
	}
}

func TestChartExtras(t *testing.T) {
	const metadata = "DaemonSet/nri-cpupin.spec.template.metadata"
	want := manifest(t)
	maps.Copy(want, fields{
		container + ".args.1":                                                   "--log-level=debug",
		container + ".args.2":                                                   "--host-root=/host",
		container + ".env.2.name":                                               "GOMAXPROCS",
		container + ".env.2.value":                                              "2",
		container + ".volumeMounts.6.name":                                      "scratch",
		container + ".volumeMounts.6.mountPath":                                 "/scratch",
		podSpec + ".volumes.6.name":                                             "scratch",
		podSpec + ".volumes.6.emptyDir.medium":                                  "Memory",
		metadata + ".labels.team":                                               "1",
		metadata + ".annotations.note":                                          "a: b",
		metadata + ".annotations.prometheus.io/scrape":                          "false",
		podSpec + required + ".0.matchFields.0.key":                             "metadata.name",
		"DaemonSet/nri-cpupin.spec.updateStrategy.rollingUpdate.maxUnavailable": "10%",
	})
	compare(t, render(t, `
extraArgs: [--log-level=debug]
extraEnv: [{name: GOMAXPROCS, value: "2"}]
extraVolumes: [{name: scratch, emptyDir: {medium: Memory}}]
extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
podLabels: {team: "1"}
podAnnotations: {note: "a: b", prometheus.io/scrape: "false"}
affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name}]}]}}}
maxUnavailable: 10%
`), want)
}

func TestChartNarrowsEveryAffinityTermToThePool(t *testing.T) {
	got := render(t, `
poolLabel: pool
pools: {a: {}}
affinity:
  podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: host}]}
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7}]
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: zone, operator: Exists}]
        - matchFields: [{key: metadata.name, operator: In, values: [one]}]
`)
	for name, operator := range map[string]string{"nri-cpupin": "NotIn", "nri-cpupin-a": "In"} {
		pod := "DaemonSet/" + name + ".spec.template.spec"
		expect(t, got, fields{
			pod + required + ".0.matchExpressions.0.key":                                                   "zone",
			pod + required + ".0.matchExpressions.1.operator":                                              operator,
			pod + required + ".0.matchExpressions.2.key":                                                   nil,
			pod + required + ".1.matchFields.0.key":                                                        "metadata.name",
			pod + required + ".1.matchExpressions.0.operator":                                              operator,
			pod + required + ".2.matchExpressions.0.key":                                                   nil,
			pod + ".affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution.0.weight":        7,
			pod + ".affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution.0.topologyKey": "host",
		})
	}
}

func TestChartPodMonitor(t *testing.T) {
	const monitor = "PodMonitor/nri-cpupin"
	got := render(t, "{poolLabel: pool, pools: {a: {}}, podMonitor: {enabled: true, interval: 15s, labels: {release: prom}}}")
	expect(t, got, fields{
		monitor + ".metadata.labels.release":                          "prom",
		monitor + ".spec.jobLabel":                                    "app.kubernetes.io/name",
		monitor + ".spec.selector.matchLabels.app.kubernetes.io/name": "nri-cpupin",
		monitor + ".spec.selector.matchExpressions.0.values.0":        "nri-cpupin",
		monitor + ".spec.selector.matchExpressions.0.values.1":        "nri-cpupin-a",
		monitor + ".spec.podMetricsEndpoints.0.port":                  got[container+".ports.0.name"],
		monitor + ".spec.podMetricsEndpoints.0.honorLabels":           true,
		monitor + ".spec.podMetricsEndpoints.0.interval":              "15s",
	})
}

func TestChartRulesEqualAlerts(t *testing.T) {
	const rule = "PrometheusRule/nri-cpupin"
	var alerts any
	if err := yaml.Unmarshal(read(t, "alerts.yaml"), &alerts); err != nil {
		t.Fatal(err)
	}
	want := manifest(t)
	want.add(t, rule+".spec", alerts)
	maps.Copy(want, fields{
		rule + ".apiVersion":                             "monitoring.coreos.com/v1",
		rule + ".kind":                                   "PrometheusRule",
		rule + ".metadata.name":                          "nri-cpupin",
		rule + ".metadata.namespace":                     "kube-system",
		rule + ".metadata.labels.app.kubernetes.io/name": "nri-cpupin",
		rule + ".metadata.labels.release":                "prom",
	})
	compare(t, render(t, "prometheusRule: {enabled: true, labels: {release: prom}}"), want)
}

func TestChartPools(t *testing.T) {
	got := render(t, `
partitions: true
config: {pinMemory: true, reservedCPUs: "0"}
poolLabel: pool
pools:
  a: {config: {pinMemory: false}, partitions: false}
  b: {}
`)
	const nodes = ".spec.template.spec" + required + ".0.matchExpressions.0"
	expect(t, got, fields{
		"ConfigMap/nri-cpupin.data.config.yaml.pinMemory":                    true,
		"ConfigMap/nri-cpupin-a.data.config.yaml.pinMemory":                  false,
		"ConfigMap/nri-cpupin-a.data.config.yaml.reservedCPUs":               "0",
		"ConfigMap/nri-cpupin-b.data.config.yaml.pinMemory":                  true,
		"DaemonSet/nri-cpupin-a.spec.template.spec.volumes.0.configMap.name": "nri-cpupin-a",
		"DaemonSet/nri-cpupin-a.spec.template.spec.containers.0.args.1":      "--host-root=/host",
		"DaemonSet/nri-cpupin-b.spec.template.spec.containers.0.args.1":      "--enforcement=auto",
		"DaemonSet/nri-cpupin-a" + nodes + ".operator":                       "In",
		"DaemonSet/nri-cpupin-a" + nodes + ".values.0":                       "a",
		"DaemonSet/nri-cpupin" + nodes + ".key":                              "pool",
		"DaemonSet/nri-cpupin" + nodes + ".operator":                         "NotIn",
		"DaemonSet/nri-cpupin" + nodes + ".values.0":                         "a",
		"DaemonSet/nri-cpupin" + nodes + ".values.1":                         "b",
	})
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"partition: true":                            "partition",
		"quiet: all":                                 "quiet",
		"config: {quiet: {containers: some}}":        "containers",
		"config: {quiet: {watchdog: 'false'}}":       "watchdog",
		"preset: k4s":                                "preset",
		"config: {mode: watch}":                      "mode",
		"hostPaths: {nri: relative}":                 "nri",
		"pools: {a: {}}":                             "poolLabel",
		"{poolLabel: p, pools: {Not_Name: {}}}":      "Not_Name",
		"podLabels: {app.kubernetes.io/name: x}":     "podLabels",
		"podLabels: {app.kubernetes.io/instance: x}": "podLabels",
		"podAnnotations: {a: true}":                  "podAnnotations",
		"maxUnavailable: 0":                          "maxUnavailable",
		"maxUnavailable: 0%":                         "maxUnavailable",
		"hostRoot: /host":                            "hostRoot",
		"extraArgs: --log-level=debug":               "extraArgs",
		"extraVolumeMounts: [{name: a}]":             "mountPath",
		"affinity: {nodeSelectorTerms: {}}":          "nodeSelectorTerms",
		"reporter: true":                             "reporter",
		"reporter: {enable: true}":                   "enable",
		"reporter: {deleteRefusedPods: true}":        "reporter.enabled",
		"podMonitor: {enable: true}":                 "enable",
		"podMonitor: {interval: soon}":               "interval",
	} {
		if output, err := helmTemplate(t, values); err == nil || !bytes.Contains(output, []byte(want)) {
			t.Errorf("%s: want an error that names %s, got %v:\n%s", values, want, err, output)
		}
	}
}

// fields maps the path of each value in a set of objects to that value.
type fields map[string]any

// list returns the values of the list at path.
func (f fields) list(path string) []any {
	var values []any
	for {
		value, ok := f[fmt.Sprint(path, ".", len(values))]
		if !ok {
			return values
		}
		values = append(values, value)
	}
}

// named returns the path of the item with that name in the list at path, or "".
func (f fields) named(path string, name any) string {
	for i := 0; ; i++ {
		item := fmt.Sprint(path, ".", i)
		switch f[item+".name"] {
		case nil:
			return ""
		case name:
			return item
		}
	}
}

// expect checks only the paths in want. A nil there means that the path is absent.
func expect(t *testing.T, got, want fields) {
	t.Helper()
	for path := range want {
		if got[path] != want[path] {
			t.Errorf("%s: got %#v, want %#v", path, got[path], want[path])
		}
	}
}

func compare(t *testing.T, chart, want fields) {
	t.Helper()
	if want[container+".image"] == nil {
		t.Fatal("the manifest has no container")
	}
	all := maps.Clone(chart)
	maps.Copy(all, want)
	for path := range all {
		if chart[path] != want[path] {
			t.Errorf("%s: the chart has %#v, want %#v", path, chart[path], want[path])
		}
	}
}

func manifest(t *testing.T) fields {
	t.Helper()
	return parse(t, read(t, "daemonset.yaml"))
}

func partitionPatch(t *testing.T) fields {
	t.Helper()
	return patch(t, "partition-patch.yaml")
}

func patch(t *testing.T, file string) fields {
	t.Helper()
	return parse(t, append(read(t, file), "kind: DaemonSet\nmetadata: {name: nri-cpupin}\n"...))
}

func read(t *testing.T, file string) []byte {
	t.Helper()
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func render(t *testing.T, values string) fields {
	t.Helper()
	output, err := helmTemplate(t, values)
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	return parse(t, output)
}

func helmTemplate(t *testing.T, values string) ([]byte, error) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		t.Skip("SKIPPED: helm is not on PATH, so the chart is not checked")
	}
	cmd := exec.Command("helm", "template", "nri-cpupin", "./chart", "--namespace", "kube-system", "--values", "-")
	cmd.Stdin = strings.NewReader(values)
	return cmd.CombinedOutput()
}

func parse(t *testing.T, text []byte) fields {
	t.Helper()
	all := fields{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var object map[string]any
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			return all
		} else if err != nil {
			t.Fatal(err)
		}
		all.add(t, fmt.Sprintf("%s/%s", object["kind"], object["metadata"].(map[string]any)["name"]), object)
	}
}

func (f fields) add(t *testing.T, path string, value any) {
	// The configuration is compared by meaning, not by its comments.
	if text, ok := value.(string); ok && strings.HasSuffix(path, ".config.yaml") {
		value = nil
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
	}
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			f.add(t, path+"."+key, child)
		}
	case []any:
		for i, child := range value {
			f.add(t, fmt.Sprint(path, ".", i), child)
		}
	default:
		f[path] = value
	}
}
