package quiet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/nri-cpupin/nri-cpupin/pkg/checkpoint"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

const journalVersion = 1

// A journal is a file that holds what it takes to undo our changes. A reboot undoes them all,
// so it is valid for one boot, and need not reach the disk.
type journal[T any] struct {
	path    string
	content T
	bootID  string // empty until it is loaded
	damage  error  // why the file that was found could not be used
}

type journalFile[T any] struct {
	Version int    `json:"version"`
	BootID  string `json:"bootID"`
	Content T      `json:"content"`
}

var errDamaged = errors.New("it is damaged, or of a later version")

// load reads the file once. A damaged one is kept aside.
func (j *journal[T]) load() error {
	if j.bootID != "" {
		return nil
	}
	host, err := checkpoint.ThisHost(cpuset.Set{})
	if err != nil {
		return err
	}
	j.content, err = readJournal[T](j.path, host)
	if errors.Is(err, errDamaged) {
		var aside string
		aside, err = checkpoint.KeepAside(j.path, time.Now())
		j.damage = fmt.Errorf("%w, and is kept as %s", errDamaged, aside)
	}
	if err == nil {
		j.bootID = host.BootID
	}
	return err
}

// readJournal returns no content if the file is missing, or of an earlier boot.
func readJournal[T any](path string, host checkpoint.Host) (none T, err error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	}
	data, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		return none, err
	}
	var file journalFile[T]
	sound := json.Unmarshal(data, &file) == nil && file.Version == journalVersion && file.BootID != ""
	switch {
	case sound && file.BootID == host.BootID:
		return file.Content, nil
	case sound, info.ModTime().Before(host.BootTime): // a power cut can leave half a file
		return none, nil
	}
	return none, errDamaged
}

func (j *journal[T]) save() error {
	data, err := json.Marshal(journalFile[T]{journalVersion, j.bootID, j.content})
	if err != nil {
		return err
	}
	if err := os.WriteFile(j.path+".tmp", data, 0o600); err != nil {
		return err
	}
	return os.Rename(j.path+".tmp", j.path)
}

func (j *journal[T]) exists() bool {
	_, err := os.Stat(j.path)
	return err == nil
}

func (j *journal[T]) remove() error {
	if err := os.Remove(j.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
