// Package kubelet finds the kubelet's CPU manager policy and CPU reservation as the
// kubelet itself does: from its flags, over its drop-in files, over its configuration file.
package kubelet

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/internal/sys/reread"
)

const (
	// DefaultDir is the kubelet's own default root directory.
	DefaultDir = "/var/lib/kubelet"
	// The drop-in directory that the Kubernetes documentation suggests.
	usualDropIns = "/etc/kubernetes/kubelet.conf.d"
	stateFile    = "cpu_manager_state"
	flagsFile    = "kubeadm-flags.env"
)

// Paths is what the operator has said of where things are. Dir, Config and DropIns
// may be empty. If they are not, they are used as they stand, and win over what is found.
type Paths struct {
	HostRoot string `json:"hostRoot"`
	Dir      string `json:"dir,omitempty"`
	Config   string `json:"config,omitempty"`
	DropIns  string `json:"configDir,omitempty"`
}

// Kind is the part that a File plays.
type Kind int

// The kinds, each overriding the one before.
const (
	ConfigFile Kind = iota
	DropIn
	Flags
	State // says which policy the kubelet has started with
)

// File is one source of settings, as it was read.
type File struct {
	Kind    Kind
	Path    string
	Content string // of Flags: each followed by a NUL
	Problem string
}

// Reading is all that one scan has found. Nothing in it is parsed yet, so that looking is cheap.
type Reading struct {
	// Launch differs for each start of the kubelet. It is empty if none has been seen.
	Launch string
	Dir    string // the kubelet's root directory, as this process can open it
	// DirOnHost is Dir as the kubelet names it.
	DirOnHost string
	// DirIsFallback is set if the kubelet names another directory, which is not visible. This may be a mount of it, or a stale one.
	DirIsFallback bool
	Files         []File
	OtherPlugins  []string // processes that look like NRI plugins
}

// Equal reports whether nothing has changed.
func (r Reading) Equal(other Reading) bool {
	return r.Launch == other.Launch && r.Dir == other.Dir && slices.Equal(r.Files, other.Files) && slices.Equal(r.OtherPlugins, other.OtherPlugins)
}

// Finder follows the node's kubelet through its restarts. It is not safe for concurrent use.
type Finder struct {
	Paths
	proc procFS
	// While the kubelet is down, these are still those of its last start.
	kubelet *process
	line    commandLine

	texts    reread.Files[string]
	listings reread.Files[[]fs.DirEntry]
}

func (f *Finder) seesOnlyMounts() bool { return filepath.Clean(cmp.Or(f.HostRoot, "/")) == "/" }

func (f *Finder) onHost(path string) place {
	if f.seesOnlyMounts() {
		return place{path: filepath.Join("/", path)}
	}
	root, _ := filepath.Abs(f.HostRoot) // without a working directory nothing is found, which is reported
	return place{root, filepath.Join("/", path)}
}

// Read looks for the kubelet, and reads its files.
func (f *Finder) Read() Reading {
	f.proc.dir = filepath.Join(cmp.Or(f.HostRoot, "/"), "proc")
	f.texts.NewRound()
	f.listings.NewRound()
	found := f.proc.look()
	// Flags that come from files count only from the kubelet's next start.
	if found.kubelet != nil && (!found.kubelet.equal(f.kubelet) || f.line.problem != nil) {
		f.kubelet, f.line = found.kubelet, f.commandLineOf(found.kubelet)
	}
	dir := f.rootDir()
	r := Reading{Dir: dir.resolved(), DirOnHost: dir.path, OtherPlugins: found.otherPlugins}
	if f.kubelet != nil {
		r.Launch = fmt.Sprint(f.kubelet.pid, f.kubelet.args)
	}
	r.Files = slices.Concat(f.configFile(dir), f.dropIns(dir), f.flags(dir), f.optional(State, dir.join(stateFile)))
	r.DirIsFallback = f.Dir == "" && dir != f.onHost(cmp.Or(flagValue(f.line.args, "root-dir"), DefaultDir))
	return r
}

// named returns the place that one of the kubelet's flags names, if that can be used. Without the
// host's root, a manifest may have mounted it where the usual one is.
func (f *Finder) named(flag string, usual place) (place, bool) {
	path := flagValue(f.line.args, flag)
	at := f.onHost(path)
	return at, path != "" && (at.exists() || !f.seesOnlyMounts() || !usual.exists())
}

// mayUseUsual reports whether a file that no flag leads to is looked for in its usual place.
func (f *Finder) mayUseUsual(flag string) bool {
	return f.kubelet == nil || f.Dir != "" || f.line.problem != nil || flagValue(f.line.args, flag) != ""
}

func (f *Finder) rootDir() place {
	if f.Dir != "" {
		return place{path: f.Dir}
	}
	if dir, ok := f.named("root-dir", f.onHost(DefaultDir)); ok {
		return dir
	}
	return f.onHost(DefaultDir)
}

func (f *Finder) configFile(dir place) []File {
	usual := dir.join("config.yaml")
	switch file, named := f.named("config", usual); {
	case f.Config != "":
		return f.required(ConfigFile, place{path: f.Config})
	case named:
		files := f.required(ConfigFile, file)
		if files[0].Problem == "" && strings.TrimSpace(files[0].Content) == "" {
			files[0].Problem = "it is empty, which the kubelet would refuse"
		}
		return files
	case f.mayUseUsual("config"):
		return f.optional(ConfigFile, usual)
	}
	return nil
}

func (f *Finder) dropIns(dir place) (files []File) {
	switch dropIns, named := f.named("config-dir", f.onHost(usualDropIns)); {
	case f.DropIns != "":
		return f.dropInsBelow(place{path: f.DropIns})
	case named:
		return f.dropInsBelow(dropIns)
	case !f.mayUseUsual("config-dir"):
		return nil
	}
	dirs := dir.matching("*.d")
	if dir.path == DefaultDir {
		dirs = append(dirs, place{dir.root, usualDropIns})
	}
	for _, dropIns := range dirs {
		if _, err := os.Stat(dropIns.resolved() + "/"); !missing(err) {
			files = append(files, f.dropInsBelow(dropIns)...)
		}
	}
	return files
}

func (f *Finder) dropInsBelow(dir place) (files []File) {
	resolved := dir.resolved()
	_ = fs.WalkDir(polledDir{os.DirFS(resolved).(fs.StatFS), resolved, &f.listings}, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			files = append(files, File{Kind: DropIn, Path: dir.join(name).path, Problem: err.Error()})
		} else if !entry.IsDir() && filepath.Ext(name) == ".conf" {
			files = append(files, f.optional(DropIn, dir.join(name))...)
		}
		return nil
	})
	return files
}

// A polledDir lists a directory again only if that has changed.
type polledDir struct {
	fs.StatFS
	path     string
	listings *reread.Files[[]fs.DirEntry]
}

func (d polledDir) ReadDir(name string) ([]fs.DirEntry, error) {
	return d.listings.Get(d.path+"/"+name, func() ([]fs.DirEntry, error) { return fs.ReadDir(d.StatFS, name) })
}

func (f *Finder) flags(dir place) []File {
	if f.kubelet == nil {
		files := f.optional(Flags, dir.join(flagsFile))
		for i := range files {
			files[i].Content = strings.Join(envFileFlags(files[i].Content), "\x00")
		}
		return files
	}
	file := File{Kind: Flags, Path: f.line.from, Content: strings.Join(f.line.args, "\x00")}
	if f.line.problem != nil {
		file.Problem = f.line.problem.Error()
	}
	return []File{file}
}

func (f *Finder) required(kind Kind, at place) []File {
	file, _ := f.file(kind, at)
	return []File{file}
}

func (f *Finder) optional(kind Kind, at place) []File {
	file, err := f.file(kind, at)
	if missing(err) {
		return nil
	}
	return []File{file}
}

func (f *Finder) file(kind Kind, at place) (File, error) {
	text, err := f.texts.Get(at.resolved(), at.read)
	if err != nil {
		return File{Kind: kind, Path: at.path, Problem: err.Error()}, err
	}
	return File{Kind: kind, Path: at.path, Content: text}, nil
}
