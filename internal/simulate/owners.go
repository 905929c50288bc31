package simulate

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Deployment names a ReplicaSet after itself and a hash, and a CronJob a Job after itself and the time.
var (
	replicaSetName = regexp.MustCompile(`^(.+)-[a-z0-9]+$`)
	jobName        = regexp.MustCompile(`^(.+)-[0-9]+$`)
)

// planPods decides which pods each entry starts. A pod is started once, from the entry that is
// nearest to it: a workload adds only those that its listed Pods, ReplicaSets or Jobs leave missing.
func planPods(entries []*entry) error {
	index, err := indexEntries(entries)
	if err != nil {
		return err
	}
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.ignored != "" })
	for _, e := range entries {
		e.wanted, e.idle = e.wantedPods()
		if e.wanted < 0 {
			return fmt.Errorf("line %d: %s asks for a negative number of pods", e.line, e.objectKey)
		}
		if e.wanted > maxReplicas {
			return fmt.Errorf("line %d: %.60q has %d replicas, and at most %d are played; give those of one node", e.line, e.name, e.wanted, maxReplicas)
		}
		owner := e.owner(index)
		if owner != nil {
			owner.owned = append(owner.owned, e)
		}
	}
	total := 0
	for _, e := range entries {
		e.countPods()
		total += e.missing()
	}
	if total > maxEvents {
		return fmt.Errorf("there are over %d pods; simulate one node's pods", maxEvents)
	}
	namePods(entries)
	return nil
}

// indexEntries finds the entries by key, and sets aside all but the last copy of an object.
func indexEntries(entries []*entry) (map[objectKey]*entry, error) {
	index := map[objectKey]*entry{}
	for _, e := range entries {
		if e.ignored != "" || e.Metadata.Name == "" {
			continue
		}
		earlier := index[e.objectKey]
		if earlier != nil {
			if e.Metadata.UID == "" || e.Metadata.UID != earlier.Metadata.UID {
				return nil, fmt.Errorf("line %d: %s is defined twice, first on line %d; rename one", e.line, e.objectKey, earlier.line)
			}
			// kubectl repeats an object for "get all,pods" and for --watch.
			earlier.ignored = fmt.Sprintf("it is listed again on line %d", e.line)
		}
		index[e.objectKey] = e
	}
	return index, nil
}

// ownedKinds lists what each workload makes, other than Pods. Following no other reference rules out a ring of owners.
var ownedKinds = map[string]string{"Deployment": "ReplicaSet", "CronJob": "Job"}

// owner returns the listed workload that controls e, or nil.
func (e *entry) owner(index map[objectKey]*entry) *entry {
	for _, ref := range e.Metadata.OwnerReferences {
		makesIt := ownedKinds[ref.Kind] == e.kind || e.kind == "Pod" && ref.Kind != "Pod"
		if !ref.Controller || !makesIt {
			continue
		}
		owner := index[objectKey{ref.Kind, e.namespace, ref.Name}]
		// "kubectl get deployments,pods" leaves out the ReplicaSet between the two.
		switch {
		case owner != nil:
			return owner
		case ref.Kind == "ReplicaSet" && replicaSetName.MatchString(ref.Name):
			return index[objectKey{"Deployment", e.namespace, replicaSetName.ReplaceAllString(ref.Name, "$1")}]
		case ref.Kind == "Job" && jobName.MatchString(ref.Name):
			return index[objectKey{"CronJob", e.namespace, jobName.ReplaceAllString(ref.Name, "$1")}]
		}
	}
	return nil
}

// countPods sets covered, in e and in all that it owns.
func (e *entry) countPods() {
	e.covered = 0
	for _, owned := range e.owned {
		owned.countPods()
		e.covered += max(owned.wanted, owned.covered)
	}
}

func (e *entry) missing() int { return max(e.wanted-e.covered, 0) }

// namePods gives each missing pod a name that no other pod of the file has.
func namePods(entries []*entry) {
	taken := map[string]bool{}   // by NAMESPACE/NAME
	kinds := map[string]string{} // by NAMESPACE/NAME, the kind whose pods are called NAME-N
	var numbered []*entry
	for _, e := range entries {
		id := e.namespace + "/" + e.name
		switch {
		case e.missing() == 0:
		case e.kind == "Pod" && e.Metadata.Name != "":
			e.pods = []string{e.name}
			taken[id] = true
		default:
			numbered = append(numbered, e)
			// Only a StatefulSet's pods have these names in a cluster too.
			if kinds[id] == "" || e.kind == "StatefulSet" {
				kinds[id] = e.kind
			}
		}
	}
	for _, e := range numbered {
		prefix := strings.TrimSuffix(e.name, "-")
		if kinds[e.namespace+"/"+e.name] != e.kind {
			prefix += "-" + strings.ToLower(e.kind)
		}
		for i := e.Spec.Ordinals.Start; len(e.pods) < e.missing(); i++ {
			name := fmt.Sprintf("%s-%d", prefix, i)
			if !taken[e.namespace+"/"+name] {
				taken[e.namespace+"/"+name] = true
				e.pods = append(e.pods, name)
			}
		}
	}
}

// note says why an entry starts fewer pods than it seems to ask for. It is empty if it starts them all.
func (e *entry) note() string {
	switch {
	case e.ignored != "":
		return fmt.Sprintf("skipped %s: %s", e.objectKey, e.ignored)
	case e.wanted == 0:
		return fmt.Sprintf("skipped %s: %s", e.objectKey, e.idle)
	case e.missing() == 0:
		return fmt.Sprintf("skipped %s: its pods are counted with the objects that it owns", e.objectKey)
	case e.covered > 0:
		return fmt.Sprintf("%s: the objects that it owns count for %d of its %d pods; its template gives the rest", e.objectKey, e.covered, e.wanted)
	}
	return ""
}
