package cgroups

import (
	"encoding/binary"
	"path"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Checker is Tree.Names for polling many groups. A cpuset or a quota is read again only
// if somebody has written to it, so a node at rest costs one system call a round.
// It is not safe for concurrent use.
type Checker struct {
	tree    *Tree
	inotify int // -1 without; then every group is read every time
	known   map[setting]*checked
}

// A setting is a group's cpuset, or its CFS quota.
type setting struct {
	group string
	quota bool
}

type checked struct {
	value   string // as it was found
	watches []int
	asked   bool // in this round
	// renewed is whether each audit watches it anew. A container's cpuset needs no such thing:
	// its ID never returns, and a file that is made anew is empty, which the audit finds.
	renewed bool
}

var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// NewChecker returns a Checker, which must be closed.
func NewChecker(t *Tree) *Checker {
	c := &Checker{tree: t, inotify: -1, known: map[setting]*checked{}}
	if fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err == nil {
		c.inotify = fd
	}
	return c
}

// Close releases the watches.
func (c *Checker) Close() {
	_ = unix.Close(c.inotify)
	c.inotify, c.known = -1, map[setting]*checked{}
}

// NewRound forgets the groups that were written to or not asked about. The kernel's
// own changes, as at hotplug, cause no event: to see those, forget all.
func (c *Checker) NewRound(forgetAll bool) {
	written := map[int]bool{}
	var buf [64 * unix.SizeofInotifyEvent]byte // an event on a watched file has no name
	for n, err := unix.Read(c.inotify, buf[:]); err == nil && n > 0; n, err = unix.Read(c.inotify, buf[:]) {
		for event := range slices.Chunk(buf[:n], unix.SizeofInotifyEvent) {
			written[int(int32(binary.NativeEndian.Uint32(event)))] = true
		}
	}
	const overflow = -1
	for s, was := range c.known {
		if forgetAll || written[overflow] || slices.ContainsFunc(was.watches, func(w int) bool { return written[w] }) {
			was.value = unknown
		}
		if !was.asked {
			c.unwatch(was.watches)
			delete(c.known, s)
		} else if forgetAll && was.renewed {
			c.rewatch(s, was)
		}
		was.asked = false
	}
}

// Renew is for a group, or a file of it, that may have been removed and made again. The kernel does not tell a watch that its file has gone.
func (c *Checker) Renew(group string) {
	for _, s := range []setting{{group, false}, {group, true}} {
		if was := c.known[s]; was != nil {
			c.rewatch(s, was)
		}
	}
}

// rewatch relies on the kernel to return the same watch for the same file.
func (c *Checker) rewatch(s setting, was *checked) {
	if watches := c.watch(s); !slices.Equal(watches, was.watches) {
		c.unwatch(slices.DeleteFunc(was.watches, func(w int) bool { return slices.Contains(watches, w) }))
		was.value, was.watches = unknown, watches
	}
}

// Untouched reports whether no group has been written to since NewRound, so that what it Knows still holds.
func (c *Checker) Untouched() bool { return noEvents(c.inotify) }

const unknown = "?"

// Knows reports whether a group has been found to name these CPUs, and has not been written to since.
func (c *Checker) Knows(group, cpus string) bool { return c.ask(setting{group: group}).value == cpus }

// Names is as Tree.Names.
func (c *Checker) Names(group, cpus string) (bool, error) {
	was := c.ask(setting{group: group})
	if was.value == cpus {
		return true, nil
	}
	same, err := c.tree.Names(group, cpus)
	if same && err == nil && was.watches != nil {
		was.value = cpus
	}
	return same, err
}

// KnowsQuota is Knows for a CFS quota. If it does not, read the quota, and then call FoundQuota.
func (c *Checker) KnowsQuota(group string, quota int64) bool {
	return c.ask(setting{group, true}).value == strconv.FormatInt(quota, 10)
}

// FoundQuota takes what Tree.Quota has returned after KnowsQuota.
func (c *Checker) FoundQuota(group string, quota int64) {
	if was := c.known[setting{group, true}]; was != nil && was.watches != nil {
		was.value = strconv.FormatInt(quota, 10)
	}
}

func (c *Checker) ask(s setting) *checked {
	was := c.known[s]
	if was == nil {
		was = &checked{value: unknown, watches: c.watch(s), renewed: s.quota || !containerID.MatchString(path.Base(s.group))}
		c.known[s] = was
	}
	was.asked = true
	return was
}

// watch returns none unless all files of the setting can be watched.
func (c *Checker) watch(s setting) (watches []int) {
	if c.inotify < 0 {
		return nil
	}
	hierarchy, files := c.tree.cpuset, []string{cpusFile}
	if s.quota {
		hierarchy, files = c.tree.cpu, c.tree.quotaFiles()
	}
	for _, group := range c.tree.layers(s.group) {
		for _, file := range files {
			watch, err := unix.InotifyAddWatch(c.inotify, dir(hierarchy, group)+"/"+file, unix.IN_MODIFY|unix.IN_ATTRIB)
			if err != nil {
				c.unwatch(watches)
				return nil
			}
			watches = append(watches, watch)
		}
	}
	return watches
}

func (c *Checker) unwatch(watches []int) {
	for _, watch := range watches {
		_, _ = unix.InotifyRmWatch(c.inotify, uint32(watch))
	}
}
