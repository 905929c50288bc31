package cgroups

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/internal/testing/cgrouptest"
	"github.com/nri-cpupin/nri-cpupin/internal/testing/opentest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cgroups/naming"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

func TestAPolledFileIsOpenedOnlyOnce(t *testing.T) {
	cgrouptest.Each(t, func(t *testing.T, kernel *cgrouptest.Tree) {
		cpusets := kernel.Only("cpuset")
		cpusets.Delegate("cpuset", "")
		tree := Open(kernel.Root)
		polled := tree.ForPolling()
		a, b := twoCPUs(t, tree)
		want := func(cpus cpuset.Set) {
			if got, err := polled.CPUs("/kubepods"); err != nil || !got.Equal(cpus) {
				t.Errorf("got %s, %v; want %s", got, err, cpus)
			}
		}
		for range 2 {
			cpusets.Make("/kubepods")
			must(t, tree.SetCPUs("/kubepods", a))
			want(a)
			must(t, tree.SetCPUs("/kubepods", b))
			if opens := opentest.Count(t, []string{cpusets.Root + "/kubepods/cpuset.cpus"}, func() { want(b) }); opens != 0 {
				t.Errorf("%d more opens", opens)
			}
			cpusets.Remove("/kubepods")
		}
		if _, err := polled.CPUs("/kubepods"); !Gone(err) {
			t.Errorf("a removed group gives %v", err)
		}
	})
}

func TestAPolledFileOnADiskMayBeReplaced(t *testing.T) {
	root := t.TempDir()
	replace := func(cpus string) {
		must(t, os.WriteFile(root+"/new", []byte(cpus), 0o600))
		must(t, os.Rename(root+"/new", root+"/cpuset.cpus"))
	}
	replace("0")
	polled := Open(root).ForPolling()
	for _, want := range []string{"1", "2"} {
		replace(want)
		if got, err := polled.CPUs("/"); got.String() != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}

func TestPodListListsOnlyAfterAChange(t *testing.T) {
	const pod, other = "/pod0a1b2c3d-0000-4000-8000-00000000000e", "/pod0a1b2c3d-0000-4000-8000-00000000000f"
	known := []string{"/kubepods", "/k3s.service/root/kubepods"}
	cgrouptest.Each(t, func(t *testing.T, kernel *cgrouptest.Tree) {
		kernel.Make("/kubepods"+pod, "/k3s.service", "/empty")
		list := PodList{Tree: Open(kernel.Root)}
		groups := []string{"/kubepods" + pod}
		want := func() {
			t.Helper()
			got := list.All(known, true)
			missed := slices.ContainsFunc(got, func(p naming.Pod) bool { return !slices.Contains(groups, p.Group) })
			if missed || len(got) != len(groups) {
				t.Errorf("got %v, want %v", got, groups)
			}
		}
		want()
		last := kernel.Dirs[len(kernel.Dirs)-1]
		for _, group := range []string{"/kubepods" + other, "/kubepods/burstable" + other, known[1] + other, "/empty/kubepods" + other} {
			if opens := opentest.Count(t, []string{last, last + "/kubepods"}, want); opens != 0 {
				t.Errorf("%d opens at rest", opens)
			}
			must(t, os.MkdirAll(last+group, 0o755)) // in one hierarchy alone
			groups = append(groups, group)
			want()
		}
		kernel.Remove(groups[0])
		groups = groups[1:]
		want()
	})
}

func TestCheckerFollowsAGroupThatIsMadeAgain(t *testing.T) {
	group := "/" + strings.Repeat("c", 64)
	for name, notice := range map[string]func(*Checker){
		"when it is told": func(c *Checker) { c.Renew(group) },
		"at an audit":     func(c *Checker) { c.NewRound(true) },
	} {
		t.Run(name, func(t *testing.T) {
			kernel := cgrouptest.V1(t).Only("cpu")
			kernel.Make(group)
			c := NewChecker(Open(kernel.Root))
			defer c.Close()
			learn := func() {
				c.KnowsQuota(group, NoQuota)
				c.FoundQuota(group, NoQuota)
			}
			learn()
			kernel.Remove(group)
			kernel.Make(group)
			notice(c)
			learn()
			c.NewRound(false) // a newer kernel does report the removal
			learn()
			if !c.KnowsQuota(group, NoQuota) {
				t.Fatal("it would read an untouched quota")
			}
			kernel.Write(group+"/cpu.cfs_quota_us", "50000")
			c.NewRound(false)
			if c.KnowsQuota(group, NoQuota) {
				t.Error("the write went unseen")
			}
		})
	}
}
