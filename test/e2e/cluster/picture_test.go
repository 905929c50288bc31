package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	quotasPath = "/api/v1/namespaces/default/resourcequotas/"
	quotaName  = "everything"
)

// A key names one setting of one part of a pod.
type key struct {
	// pod is "node" for kubepods and the cgroups of the QoS classes.
	pod string
	// part is "slice", or a container's name or "sandbox" for a scope. crun's child
	// of the scope app is "app/container", and CRI-O's monitor of it is "conmon-app".
	part string
	// setting is a cgroup's file, a systemd property, "device-filters", "device-filter-ids" or "status".
	setting string
}

func (k key) String() string { return k.pod + " " + k.part + " " + k.setting }

// A picture is all that the kernel, systemd and the API server hold about the tests' pods.
type picture struct {
	settings map[key]string
	pods     []podInfo
	// charged is what the namespace's ResourceQuota counts as used.
	charged map[string]string
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

func takePicture() (picture, error) {
	charged, err := recountQuota()
	if err != nil {
		return picture{}, err
	}
	list, err := get[podList](podsPath)
	if err != nil {
		return picture{}, err
	}
	output, err := tryNode("nri-cpupin/settings " + kubepods)
	if err != nil {
		return picture{}, err
	}
	// Names take the place of ids, so that two pods of one spec can be compared.
	var names []string
	p := picture{settings: map[key]string{}, pods: list.Items, charged: charged}
	for _, info := range p.pods {
		for _, c := range info.Status.ContainerStatuses {
			if id := containerID.FindString(c.ContainerID); id != "" {
				names = append(names, id, c.Name)
			}
			p.settings[key{info.Metadata.Name, c.Name, "status"}] = fmt.Sprintf("%d restarts", c.RestartCount)
		}
	}
	output = containerID.ReplaceAllString(strings.NewReplacer(names...).Replace(output), "sandbox")
	var cgroups map[string]map[string]string
	if err := json.Unmarshal([]byte(output), &cgroups); err != nil {
		return picture{}, err
	}
	for path, settings := range cgroups {
		p.add(path, settings)
	}
	return p, nil
}

var scopeDecoration = strings.NewReplacer("cri-containerd-", "", "crio-", "", ".scope", "")

// add leaves out the cgroups of other namespaces' pods, such as the plugin's own.
func (p picture) add(path string, settings map[string]string) {
	if !strings.Contains(path, "-pod") {
		for name, value := range settings {
			p.settings[key{"node", path[strings.LastIndex(path, "/")+1:], name}] = value
		}
		return
	}
	for _, info := range p.pods {
		uid := strings.ReplaceAll(info.Metadata.UID, "-", "_")
		_, below, found := strings.Cut(path, uid+".slice")
		if !found {
			continue
		}
		part := "slice"
		if below != "" {
			part = scopeDecoration.Replace(below[1:])
		}
		for name, value := range settings {
			p.settings[key{info.Metadata.Name, part, name}] = strings.ReplaceAll(value, uid, "UID")
		}
	}
}

// recountQuota changes a limit that nothing reaches, which makes the controller count now and not in five minutes.
func recountQuota() (map[string]string, error) {
	marker := strconv.FormatInt(time.Now().UnixMilli()*10+1, 10) // A trailing zero could come back as a suffix.
	if err := send(http.MethodPatch, quotasPath+quotaName, object{"spec": object{"hard": object{"pods": marker}}}); err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		quota, err := get[struct {
			Status struct{ Hard, Used map[string]string }
		}](quotasPath + quotaName)
		if err != nil || quota.Status.Hard["pods"] == marker {
			return quota.Status.Used, err
		}
	}
	return nil, errors.New("the ResourceQuota was not counted again")
}

// milliCPU reads "2" or "2100m". No amount is 0.
func milliCPU(amount string) int {
	digits, milli := strings.CutSuffix(amount, "m")
	n, _ := strconv.Atoi(digits)
	if milli {
		return n
	}
	return n * 1000
}

// statusFaults says where a pod's status, or the ResourceQuota, differs from the specs.
func (p picture) statusFaults() []string {
	var faults []string
	total := map[string]int{}
	for _, info := range p.pods {
		for _, c := range info.Spec.Containers {
			total["requests.cpu"] += milliCPU(c.Resources.Requests["cpu"])
			total["limits.cpu"] += milliCPU(c.Resources.Limits["cpu"])
			reported := info.container(c.Name).Resources
			if !maps.Equal(reported.Requests, c.Resources.Requests) || !maps.Equal(reported.Limits, c.Resources.Limits) {
				faults = append(faults, fmt.Sprintf("%s/%s has the status %+v, and the spec %+v", info.Metadata.Name, c.Name, reported, c.Resources))
			}
		}
	}
	for name, want := range total {
		if milliCPU(p.charged[name]) != want {
			faults = append(faults, fmt.Sprintf("the ResourceQuota charges %s of %s, and the specs add up to %dm", p.charged[name], name, want))
		}
	}
	return faults
}

// throttleFaults says where cpu.max is wrong: a pinned container and its pod have no
// CPU quota, and all others have that of their spec.
func (p picture) throttleFaults(pinned pins) []string {
	var faults []string
	expect := func(k key, limit int, lifted bool) {
		value, found := p.settings[k]
		got, _, _ := strings.Cut(value, " ")
		want := strconv.Itoa(limit * 100)
		if lifted || limit == 0 {
			want = "max"
		}
		// crun's child needs no quota of its own below a scope that has one.
		optional := strings.HasSuffix(k.part, "/container") && (!found || got == "max")
		if got != want && !optional {
			faults = append(faults, fmt.Sprintf("%v is %q, want %s", k, value, want))
		}
	}
	for _, info := range p.pods {
		name := info.Metadata.Name
		podLimit, holdsCPUs := 0, false
		for _, c := range info.Spec.Containers {
			limit, lifted := milliCPU(c.Resources.Limits["cpu"]), pinned[name+"/"+c.Name] > 0
			expect(key{name, c.Name, "cpu.max"}, limit, lifted)
			expect(key{name, c.Name + "/container", "cpu.max"}, limit, lifted)
			podLimit += limit
			holdsCPUs = holdsCPUs || lifted
		}
		expect(key{name, "slice", "cpu.max"}, podLimit, holdsCPUs)
	}
	return faults
}

func (p picture) has(pod string) bool {
	_, found := p.settings[key{pod, "slice", "cpu.max"}]
	return found
}
