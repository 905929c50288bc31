package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/internal/kubelet"
)

// lastGoodKubelet follows the kubelet's files. One that is broken, has become empty
// or has gone means neither "no reservation" nor "the policy is none".
type lastGoodKubelet struct {
	paths  kubelet.Paths
	reader reader[[]kubelet.File]

	files   []kubelet.File // as last read
	current kubelet.Settings

	goodFiles []kubelet.File // as last read with no doubt about any
}

func (l *lastGoodKubelet) update() (changed bool) {
	files, finished := l.reader.read(l.paths.Read)
	if !finished {
		files = []kubelet.File{{Path: l.paths.StateFile(), Problem: "it or a file beside it hangs: " + errHangs.Error()}}
	}
	if slices.Equal(files, l.files) {
		return false
	}
	last, found := l.current, kubelet.Parse(files)
	found.Problem = errors.Join(found.Problem, l.vanished(files, found))
	if found.Problem == nil {
		l.goodFiles = files
	} else if l.goodFiles != nil {
		found.ReservedCPUs, found.ReservedMilliCPU, found.ReservedIn = last.ReservedCPUs, last.ReservedMilliCPU, last.ReservedIn
	}
	switchedToNone := last.RunsStatic() && found.Running != "" && !found.RunsStatic()
	if found.Problem != nil && !switchedToNone {
		found.StaticIn = cmp.Or(found.StaticIn, last.StaticIn)
	}
	found.Running = cmp.Or(found.Running, last.Running)
	found.PolicyHidden = found.PolicyHidden && found.Running == ""
	l.files, l.current = files, found
	return true
}

// vanished tells of a file that was good, and whose loss cannot be taken for a decision.
func (l *lastGoodKubelet) vanished(files []kubelet.File, found kubelet.Settings) error {
	for _, good := range l.goodFiles {
		i := slices.IndexFunc(files, func(f kubelet.File) bool { return f.Path == good.Path })
		switch {
		case i >= 0 && files[i].Problem == "" && blank([]byte(files[i].Content)) && !blank([]byte(good.Content)):
			return fmt.Errorf("%s has become empty", good.Path)
		case i >= 0:
		case good.Path == l.paths.StateFile() && l.current.RunsStatic(),
			good.Path == l.paths.ConfigFile(),
			good.Path == l.current.ReservedIn && found.ReservedIn == "":
			return fmt.Errorf("%s has gone", good.Path)
		}
	}
	return nil
}
