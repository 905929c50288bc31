// Package kubelet reads the kubelet's CPU manager policy and CPU reservation from its files.
package kubelet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"go.yaml.in/yaml/v3"

	"github.com/nri-cpupin/nri-cpupin/internal/input"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

const (
	// DefaultDir is the kubelet's own default root directory.
	DefaultDir = "/var/lib/kubelet"
	// The drop-in directory that the Kubernetes documentation suggests.
	usualDropIns = "/etc/kubernetes/kubelet.conf.d"
	stateFile    = "cpu_manager_state"
	flagsFile    = "kubeadm-flags.env"
)

// Paths says where the kubelet's files are. Config and DropIns may be empty, for the usual places.
type Paths struct{ Dir, Config, DropIns string }

// ConfigFile returns the path of the kubelet's configuration file.
func (p Paths) ConfigFile() string { return cmp.Or(p.Config, filepath.Join(p.Dir, "config.yaml")) }

// StateFile returns the path of the file that says which policy the kubelet has started with.
func (p Paths) StateFile() string { return filepath.Join(p.Dir, stateFile) }

// File is one of the kubelet's files, as it was read.
type File struct{ Path, Content, Problem string }

// Read returns those of the files that exist, each overriding the ones before.
// It parses nothing, so that it is cheap enough to poll.
func (p Paths) Read() (files []File) {
	dirs := []string{p.DropIns}
	if p.DropIns == "" {
		if dirs, _ = filepath.Glob(filepath.Join(p.Dir, "*.d")); p.Dir == DefaultDir {
			dirs = append(dirs, usualDropIns)
		}
	}
	paths := []string{p.ConfigFile()}
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, err error) error {
			if err != nil && (p.DropIns != "" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)) {
				files = append(files, File{Path: path, Problem: err.Error()})
			} else if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
				paths = append(paths, path)
			}
			return nil
		})
	}
	for _, path := range append(paths, filepath.Join(p.Dir, flagsFile), p.StateFile()) {
		if err := input.RefusePipe(path); err != nil {
			files = append(files, File{Path: path, Problem: err.Error()})
		} else if data, err := input.ReadFile(path); err == nil {
			files = append(files, File{Path: path, Content: string(data)})
		} else if !errors.Is(err, fs.ErrNotExist) || path == p.Config {
			files = append(files, File{Path: path, Problem: err.Error()})
		}
	}
	return files
}

// Settings is what the kubelet's files say.
type Settings struct {
	// StaticIn names the file by which the CPU manager policy is static, if it is.
	StaticIn string
	// Running is the policy that the kubelet has started with, if that is known.
	Running string
	// PolicyHidden is set if the file that would tell Running is there, and cannot be read.
	PolicyHidden bool
	Files        int // how many were found
	// ReservedCPUs is reservedSystemCPUs. Without it, ReservedMilliCPU is kubeReserved plus systemReserved.
	ReservedCPUs     cpuset.Set
	ReservedMilliCPU int
	ReservedIn       string
	// Problem tells of files that could not be used.
	Problem error
}

// RunsStatic reports whether the kubelet has started with the static policy, and is not just configured to.
func (s Settings) RunsStatic() bool { return s.Running == "static" }

// ShowsPolicy reports whether it is certain which policy the kubelet runs.
func (s Settings) ShowsPolicy() bool {
	return s.Running != "" || s.Files > 0 && s.StaticIn == "" && s.Problem == nil
}

// The settings that matter, by their keys in a KubeletConfiguration or in the CPU manager's state.
const (
	policyKey  = "cpuManagerPolicy"
	runningKey = "policyName"
	listKey    = "reservedSystemCPUs"
	kubeKey    = "kubeReserved.cpu"
	systemKey  = "systemReserved.cpu"
)

// Parse merges the files that Read returned.
func Parse(files []File) Settings {
	s := Settings{Files: len(files)}
	var listIn, countIn string
	var milliCPU [2]int64
	for _, file := range files {
		values, err := parseFile(file)
		if _, ok := values[policyKey]; ok {
			s.StaticIn = ""
		}
		// The state file tells what the kubelet runs with, whatever it would start with.
		if values[policyKey] == "static" || values[runningKey] == "static" {
			s.StaticIn = file.Path
		}
		s.Running = cmp.Or(values[runningKey], s.Running)
		if list, ok := values[listKey]; ok {
			s.ReservedCPUs, err = cpuset.Parse(list)
			listIn = file.Path
		}
		for i, key := range []string{kubeKey, systemKey} {
			if cpu, ok := values[key]; ok && err == nil {
				milliCPU[i], err = input.Quantity(cmp.Or(cpu, "0"), 1000)
				countIn = file.Path
			}
		}
		if err != nil {
			s.PolicyHidden = s.PolicyHidden || filepath.Base(file.Path) == stateFile
			s.Problem = errors.Join(s.Problem, fmt.Errorf("%s: %w", file.Path, err))
		}
	}
	s.ReservedIn = listIn
	if s.ReservedCPUs.IsZero() {
		s.ReservedMilliCPU, s.ReservedIn = int(milliCPU[0]+milliCPU[1]), countIn
	}
	return s
}

// parseFile returns a file's values by key. JSON is YAML too. Of a key that is
// repeated the last counts, as in the kubelet.
func parseFile(file File) (map[string]string, error) {
	if file.Problem != "" {
		return nil, errors.New(file.Problem)
	}
	if filepath.Base(file.Path) == flagsFile {
		return parseFlags(file.Content), nil
	}
	docs, err := input.Documents([]byte(file.Content))
	if len(docs) == 0 {
		return nil, err
	}
	if docs[0].Kind != yaml.MappingNode {
		return nil, errors.New(`it has no "key: value" lines; check that it is the right file`)
	}
	values, top := map[string]string{}, entries(docs[0])
	top[kubeKey], top[systemKey] = entries(top["kubeReserved"])["cpu"], entries(top["systemReserved"])["cpu"]
	for _, key := range []string{policyKey, runningKey, listKey, kubeKey, systemKey} {
		var value string
		if top[key] == nil {
			continue
		}
		if top[key].Kind != yaml.ScalarNode || top[key].Decode(&value) != nil {
			return nil, fmt.Errorf("line %d: %s must be one string", top[key].Line, key)
		}
		values[key] = value
	}
	return values, nil
}

func entries(mapping *yaml.Node) map[string]*yaml.Node {
	values := map[string]*yaml.Node{}
	for i := 1; mapping != nil && i < len(mapping.Content); i += 2 {
		values[mapping.Content[i-1].Value] = cmp.Or(mapping.Content[i].Alias, mapping.Content[i])
	}
	return values
}

var (
	comment  = regexp.MustCompile(`(?m)^\s*#.*`)
	flag     = regexp.MustCompile(`--(cpu-manager-policy|reserved-cpus|kube-reserved|system-reserved)[= ][\\"']*([^\s\\"']*)`)
	cpuPair  = regexp.MustCompile(`(?:^|,)cpu=([^,]*)`)
	flagKeys = map[string]string{"cpu-manager-policy": policyKey, "reserved-cpus": listKey, "kube-reserved": kubeKey, "system-reserved": systemKey}
)

func parseFlags(text string) map[string]string {
	values := map[string]string{}
	for _, match := range flag.FindAllStringSubmatch(comment.ReplaceAllString(text, ""), -1) {
		key, value := flagKeys[match[1]], match[2]
		if key == kubeKey || key == systemKey {
			// The flag replaces the file's whole map, so one without a CPU takes the file's away.
			pair := cpuPair.FindStringSubmatch(value)
			if value = values[key]; pair != nil {
				value = pair[1]
			}
		}
		values[key] = value
	}
	return values
}

// Reserve returns the CPUs to reserve, and where that comes from: the configured
// ones, else the kubelet's, and at least one. A mere count takes the lowest cores, as in the kubelet.
func (s Settings) Reserve(configured cpuset.Set, t *topology.Topology, usable cpuset.Set) (cpuset.Set, string) {
	switch {
	case !configured.IsZero():
		return configured, "reservedCPUs in the configuration file"
	case s.ReservedCPUs.Overlaps(t.Online):
		return s.ReservedCPUs, "the kubelet's reservedSystemCPUs in " + s.ReservedIn
	}
	count, from := 1, "the default of one CPU, since the kubelet reserves none"
	if !s.ReservedCPUs.IsZero() {
		from = "the default of one CPU, since the kubelet's reservedSystemCPUs are offline"
	} else if s.ReservedMilliCPU > 0 {
		count, from = (s.ReservedMilliCPU+999)/1000, fmt.Sprintf("the %dm that the kubelet reserves in %s", s.ReservedMilliCPU, s.ReservedIn)
	}
	cpus := slices.Clone(t.CPUs)
	slices.SortStableFunc(cpus, func(a, b topology.CPU) int { return cmp.Or(a.Socket-b.Socket, a.Core-b.Core) })
	var ids []int
	for _, from := range []cpuset.Set{usable.Minus(t.Isolated), usable.Intersect(t.Isolated)} {
		for _, cpu := range cpus {
			if len(ids) < count && from.Has(cpu.ID) {
				ids = append(ids, cpu.ID)
			}
		}
	}
	return cpuset.New(ids...), from
}
