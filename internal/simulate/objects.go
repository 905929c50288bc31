package simulate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxObjects ends a list that holds itself through a YAML alias.
const maxObjects = 50_000

var playableKinds = []string{"Pod", "Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "DaemonSet", "Job", "CronJob"}

type metadata struct {
	Name, Namespace, UID string
	GenerateName         string `yaml:"generateName"`
	Annotations          map[string]string
	OwnerReferences      []struct {
		Kind, Name string
		Controller bool
	} `yaml:"ownerReferences"`
}

type objectStatus struct {
	Phase, Reason string // of a Pod
	Succeeded     int    // of a Job
	Conditions    []struct{ Type, Status string }
}

type objectKey struct{ kind, namespace, name string }

func (k objectKey) String() string {
	name := k.name
	if k.namespace != "default" {
		name = k.namespace + "/" + name
	}
	return strings.TrimSpace(fmt.Sprintf("%.60s %.320s", k.kind, name))
}

// An entry is an object of a file, and what is to be done with it.
type entry struct {
	object
	objectKey
	line    int
	ignored string   // why the object has no bearing on pods, if it has none
	owned   []*entry // the entries that it controls
	wanted  int      // the pods that it asks for
	idle    string   // why wanted is 0
	covered int      // the pods that the owned entries stand for
	pods    []string // the names of the pods to start from it
}

// An objectReader flattens documents, arrays and lists into entries.
type objectReader struct {
	entries []*entry
	visited int
}

func readEntries(text string) ([]*entry, error) {
	docs, err := documents(text)
	if err != nil {
		return nil, err
	}
	var r objectReader
	err = r.readAll(docs, "")
	return r.entries, err
}

func (r *objectReader) readAll(nodes []*yaml.Node, defaultKind string) error {
	for _, node := range nodes {
		err := r.read(node, defaultKind)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *objectReader) read(node *yaml.Node, defaultKind string) error {
	r.visited++
	switch {
	case r.visited > maxObjects:
		return fmt.Errorf("line %d: there are over %d objects; simulate one node's pods", node.Line, maxObjects)
	case node.Kind == yaml.AliasNode:
		return r.read(node.Alias, defaultKind)
	case node.Kind == yaml.SequenceNode:
		return r.readAll(node.Content, defaultKind)
	case node.ShortTag() == "!!null":
		return nil
	}
	// Other kinds may use the field names of a workload for other things, so the kind is read first.
	var head struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string
		Metadata   struct{ Name, Namespace string }
		Items      yaml.Node
	}
	err := decodeObject(node, &head)
	if err != nil {
		return err
	}
	kind := cmp.Or(head.Kind, defaultKind)
	itemKind, isList := strings.CutSuffix(kind, "List")
	if (isList || kind == "") && !head.Items.IsZero() {
		if head.Items.Kind == yaml.ScalarNode && head.Items.ShortTag() != "!!null" {
			return fmt.Errorf("line %d: items must be a list of objects", head.Items.Line)
		}
		// The API server leaves the kind out of the items of a typed list.
		return r.read(&head.Items, itemKind)
	}

	e := &entry{line: node.Line, objectKey: objectKey{cmp.Or(kind, "document"), cmp.Or(head.Metadata.Namespace, "default"), head.Metadata.Name}}
	r.entries = append(r.entries, e)
	if kind == "" {
		e.ignored = "it has no kind"
		return nil
	}
	if !slices.Contains(playableKinds, kind) {
		e.ignored = "it is not a Pod or a built-in workload"
		return nil
	}
	err = decodeObject(node, &e.object)
	e.name = cmp.Or(e.name, e.Metadata.GenerateName)
	usable := err == nil && e.name != "" && len(e.podTemplate().Spec.Containers) > 0
	switch {
	case usable:
		return nil
	case strings.Contains(head.APIVersion, "."): // no built-in workload's group has a dot
		e.ignored = fmt.Sprintf("it is a custom resource of %.60s", head.APIVersion)
		return nil
	case err != nil:
		return err
	}
	return fmt.Errorf("line %d: a %s needs metadata.name and containers; check its indentation", e.line, kind)
}

func decodeObject(node *yaml.Node, target any) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: %.40q is not an object; give whole manifests", node.Line, node.Value)
	}
	err := node.Decode(target)
	var mistyped *yaml.TypeError
	if errors.As(err, &mistyped) {
		// What follows " into struct" is a Go type, of no use to the reader.
		problem, _, _ := strings.Cut(mistyped.Errors[0], " into struct")
		return fmt.Errorf("%s; check the manifest with kubectl apply --dry-run=client", problem)
	}
	if err != nil {
		return fmt.Errorf("line %d: %w", node.Line, err)
	}
	return nil
}

// podTemplate returns the object that has the containers.
func (o *object) podTemplate() *object {
	workload := cmp.Or(o.Spec.JobTemplate, o)
	return cmp.Or(workload.Spec.Template, workload)
}

// wantedPods returns how many pods the object runs at once and, if none, why.
func (e *entry) wantedPods() (count int, idle string) {
	switch {
	case e.Spec.Suspend:
		return 0, "it is suspended"
	case e.kind == "Pod" && (e.Status.Phase == "Succeeded" || e.Status.Phase == "Failed"):
		return 0, fmt.Sprintf("it has finished (%.60s)", cmp.Or(e.Status.Reason, e.Status.Phase))
	case e.kind == "Job" || e.kind == "CronJob":
		return cmp.Or(e.Spec.JobTemplate, &e.object).jobPods()
	}
	return *cmp.Or(e.Spec.Replicas, new(1)), "it is scaled to 0"
}

func (o *object) jobPods() (count int, idle string) {
	for _, c := range o.Status.Conditions {
		// The last two are set while the Job's remaining pods are being stopped.
		if c.Status == "True" && slices.Contains([]string{"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"}, c.Type) {
			return 0, fmt.Sprintf("it has finished (%s)", c.Type)
		}
	}
	parallelism := *cmp.Or(o.Spec.Parallelism, new(1))
	if parallelism == 0 {
		return 0, "its parallelism is 0"
	}
	// Without completions, a pod that has succeeded is not replaced.
	left := *cmp.Or(o.Spec.Completions, &parallelism) - o.Status.Succeeded
	return min(parallelism, max(left, 0)), "it has no completions left"
}
