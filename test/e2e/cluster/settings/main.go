// Command settings runs on the virtual node. It prints, as JSON, all that is set on
// each cgroup at or below the one named: its files, its systemd properties and its
// device filters. It is one process because each fork is slow on an emulated node.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notASetting matches the files that can be read and written, but hold members or measurements.
var notASetting = regexp.MustCompile(`^cgroup\.(procs|threads)$|\.(pressure|peak)$`)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: settings CGROUP")
	}
	cgroups := map[string]map[string]string{}
	err := filepath.WalkDir(os.Args[1], func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		settings := map[string]string{}
		cgroups[path] = settings
		return errors.Join(readFiles(path, settings), readProperties(entry.Name(), settings), readDeviceFilters(path, settings))
	})
	if err := errors.Join(err, json.NewEncoder(os.Stdout).Encode(cgroups)); err != nil {
		log.Fatal(err)
	}
}

func readFiles(cgroup string, settings map[string]string) error {
	entries, err := os.ReadDir(cgroup)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() || notASetting.MatchString(entry.Name()) {
			continue
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		const readAndWrite = 0o600
		if info.Mode()&readAndWrite != readAndWrite {
			continue
		}
		value, err := os.ReadFile(filepath.Join(cgroup, entry.Name()))
		if err != nil {
			return err
		}
		settings[entry.Name()] = strings.TrimSpace(string(value))
	}
	return nil
}

// readProperties reads the files in which systemd records every property that a unit
// was given. That is far quicker than "systemctl show", and has no counters or times in it.
func readProperties(unit string, settings map[string]string) error {
	for _, pattern := range []string{"transient/%s", "transient/%s.d/*.conf", "system.control/%s.d/*.conf"} {
		files, err := filepath.Glob("/run/systemd/" + fmt.Sprintf(pattern, unit))
		if err != nil {
			return err
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			maps.Copy(settings, parseUnitFile(string(text)))
		}
	}
	return nil
}

// parseUnitFile joins the values of a repeated property. An empty value clears those before it.
func parseUnitFile(text string) map[string]string {
	lists := map[string][]string{}
	for line := range strings.Lines(text) {
		name, value, found := strings.Cut(strings.TrimSpace(line), "=")
		switch {
		case !found || strings.HasPrefix(name, "#"):
		case value == "":
			lists[name] = nil
		default:
			lists[name] = append(lists[name], value)
		}
	}
	properties := map[string]string{}
	for name, values := range lists {
		slices.Sort(values)
		properties[name] = strings.Join(slices.Compact(values), ", ")
	}
	return properties
}

// readDeviceFilters lists the BPF programs that guard the cgroup's devices. A tag is a hash of a
// program's instructions. An id is new each time that a program is loaded, so it shows a reapplied filter.
func readDeviceFilters(cgroup string, settings map[string]string) error {
	dir, err := os.Open(cgroup)
	if err != nil {
		return err
	}
	defer dir.Close()
	ids := new([64]uint32)
	query := struct {
		target, attachType, queryFlags, attachFlags uint32
		ids                                         *[64]uint32
		count                                       uint32
		_                                           [36]byte // The kernel writes a revision here.
	}{target: uint32(dir.Fd()), attachType: unix.BPF_CGROUP_DEVICE, ids: ids, count: uint32(len(ids))}
	if _, err := bpf(unix.BPF_PROG_QUERY, &query); err != nil {
		return fmt.Errorf("list the device filters of %s: %w", cgroup, err)
	}
	var tags []string
	for _, id := range ids[:query.count] {
		tag, err := programTag(id)
		if err != nil {
			return fmt.Errorf("device filter %d of %s: %w", id, cgroup, err)
		}
		tags = append(tags, tag)
	}
	slices.Sort(tags)
	settings["device-filters"] = fmt.Sprint(tags)
	settings["device-filter-ids"] = fmt.Sprint(ids[:query.count])
	return nil
}

func programTag(id uint32) (string, error) {
	fd, err := bpf(unix.BPF_PROG_GET_FD_BY_ID, &id)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	type programInfo struct {
		_, _ uint32
		tag  [8]byte
	}
	request := struct {
		fd, size uint32
		info     *programInfo
	}{uint32(fd), uint32(unsafe.Sizeof(programInfo{})), &programInfo{}}
	_, err = bpf(unix.BPF_OBJ_GET_INFO_BY_FD, &request)
	return fmt.Sprintf("%x", request.info.tag), err
}

func bpf[T any](command uintptr, attributes *T) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}
