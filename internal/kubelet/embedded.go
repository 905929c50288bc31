package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/nri-cpupin/nri-cpupin/internal/input"
)

// k3s and MicroK8s have the kubelet inside a program of their own, whose command line does not have its flags.

// A commandLine is the flags that a kubelet runs with.
type commandLine struct {
	args    []string
	from    string // where an operator finds them
	problem error
}

func (f *Finder) commandLineOf(p *process) commandLine {
	switch {
	case p.program() == "kubelite":
		return f.microK8s(p)
	case strings.HasPrefix(p.program(), "k3s"):
		return f.k3s(p)
	}
	return commandLine{args: p.args[1:], from: "its command line"}
}

func (f *Finder) microK8s(p *process) commandLine {
	path := cmp.Or(flagValue(p.args, "kubelet-args-file"), "/var/snap/microk8s/current/args/kubelet")
	text, err := f.onHost(path).read()
	// Only its owner can read a process's environment. The file lies in $SNAP_DATA/args, which tells the rest.
	data := filepath.Dir(filepath.Dir(path))
	variables := map[string]string{"SNAP_DATA": data, "SNAP_COMMON": filepath.Join(filepath.Dir(data), "common")}
	expanded := os.Expand(text, func(name string) string { return variables[name] })
	return commandLine{args: words(expanded), from: path, problem: err}
}

var serviceName = regexp.MustCompile(`[^/\s]+\.service`)

func (f *Finder) k3s(p *process) commandLine {
	own := p.args[1:]
	// It hides its arguments, which may hold a token. Its systemd unit has them.
	if unit := serviceName.FindString(p.cgroup); unit != "" && len(own) <= 1 {
		own = f.execStart(unit)
	}
	file := f.onHost(cmp.Or(flagValue(own, "config", "c"), "/etc/rancher/k3s/config.yaml"))
	settings, err := k3sSettings(file)
	dataDir := cmp.Or(flagValue(own, "data-dir", "d"), strings.Join(settings["data-dir"], ""), "/var/lib/rancher/k3s")

	line := commandLine{from: "the kubelet-arg values of k3s", problem: err}
	for _, arg := range append(settings["kubelet-arg"], flagValues(own, "kubelet-arg")...) {
		line.args = append(line.args, "--"+strings.TrimLeft(arg, "-"))
	}
	// Where it has this directory, it copies there what config-dir names.
	dropIns := filepath.Join(dataDir, "agent/etc/kubelet.conf.d")
	if f.onHost(dropIns).exists() || f.seesOnlyMounts() {
		line.args = append(line.args, "--config-dir="+dropIns)
	}
	return line
}

// execStart returns the words of a unit's last ExecStart, and of what follows it in that file.
func (f *Finder) execStart(unit string) (all []string) {
	var files []place
	for _, dir := range []string{"/usr/lib/systemd/system", "/usr/local/lib/systemd/system", "/etc/systemd/system"} {
		files = append(files, f.onHost(dir).join(unit))
	}
	overrides := f.onHost("/etc/systemd/system/" + unit + ".d")
	entries, _ := os.ReadDir(overrides.resolved()) // most units have none
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".conf" {
			files = append(files, overrides.join(entry.Name()))
		}
	}
	for _, file := range files {
		text, _ := file.read() // it is in only one of the directories
		if i := strings.LastIndex(text, "\nExecStart="); i >= 0 {
			all = words(text[i:])
		}
	}
	return all
}

// k3sSettings merges the file and those in the directory beside it. A key that ends in + adds to the earlier values.
func k3sSettings(file place) (map[string][]string, error) {
	files, dropIns := []place{file}, place{file.root, file.path + ".d"}
	entries, _ := os.ReadDir(dropIns.resolved()) // most nodes have none
	for _, entry := range entries {
		if slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, dropIns.join(entry.Name()))
		}
	}
	settings := map[string][]string{}
	for _, file := range files {
		text, err := file.read()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var docs []*yaml.Node
		if err == nil {
			docs, err = input.Documents([]byte(text))
		}
		if err != nil {
			return settings, fmt.Errorf("%s: %w", file.path, err)
		}
		if len(docs) == 0 {
			continue
		}
		top := mappingOf(docs[0])
		for _, key := range []string{"data-dir", "kubelet-arg"} {
			if top[key] != nil {
				settings[key] = scalars(top[key])
			}
			settings[key] = append(settings[key], scalars(top[key+"+"])...)
		}
	}
	return settings, nil
}
