package topology_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nri-cpupin/nri-cpupin/internal/testing/sysfstest"
	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

func TestMain(m *testing.M) {
	// The real machines are some 25,000 small files, which take a disk many seconds.
	var shm unix.Statfs_t
	if unix.Statfs("/dev/shm", &shm) == nil && shm.Bavail > 1<<17 && unix.Access("/dev/shm", unix.W_OK) == nil {
		_ = os.Setenv("TMPDIR", "/dev/shm")
	}
	m.Run()
}

// facts are what is known of a machine, by name.
type facts = map[string]string

func check(t *testing.T, m *topology.Topology, want facts) {
	t.Helper()
	got := facts{"online": m.Online.String(), "isolated": m.Isolated.String(), "efficiency": m.Efficiency.String()}
	add := func(name string, value any) { got[name] = strings.TrimSpace(fmt.Sprint(got[name], " ", value)) }
	for _, cpu := range m.CPUs {
		add("core", cpu.Core)
		add("socket", cpu.Socket)
		add("numa", cpu.NUMA)
		add("l3", cpu.L3)
	}
	for _, node := range m.Nodes {
		if node.CPUs.IsZero() {
			add("without CPUs", node.ID)
		}
		add("memory", node.Memory)
		add("huge", node.HugePages)
		for _, other := range m.Nodes {
			add(fmt.Sprint("from ", node.ID), m.Distance(node.ID, other.ID))
		}
	}
	for name, value := range want {
		if got[name] != value {
			t.Errorf("%s is %q, want %q", name, got[name], value)
		}
	}
}

func read(t *testing.T, root string) *topology.Topology {
	t.Helper()
	m, err := topology.Read(root)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestRealMachines(t *testing.T) {
	var expected map[string]struct {
		Online                         string
		CPUs, Cores, Sockets, NUMA, L3 int
	}
	data, _ := os.ReadFile(sysfstest.RealDir(t) + "/expected.json")
	if err := json.Unmarshal(data, &expected); err != nil || len(expected) == 0 {
		t.Fatalf("expected.json names no machine: %v", err)
	}
	special := map[string]facts{
		"hybrid-4p8e":                   {"efficiency": "8-15"},
		"arm64-gb10":                    {"efficiency": "0-4,10-14"},
		"arm64-2s-128c":                 {"from 1": "16 10 25 32"},
		"opteron-4s-sparse-nodes":       {"from 33": "22 16 16 10 16 16 22 22"},
		"power9-gpu-nodes":              {"without CPUs": "250 251 252 253 254 255", "from 8": "40 10 80 80 80 80 80 80"},
		"xeon-2s-snc2":                  {"from 0": "10 21 11 21"},
		"xeon-2s-snc2-cpuless-isolcpus": {"isolated": "4-7,60-63", "without CPUs": "4 5 6 7", "from 2": "11 21 10 21 28 17 28 28"},
		"xeon-buggy-numa":               {"without CPUs": "1 2 3 4 5 6 7"},
		"xeon-offline-cpu0-node0":       {"numa": strings.Repeat("-1 1 ", 8) + "-1", "from 1": "10"},
	}
	for name, e := range expected {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := read(t, sysfstest.Real(t, name))
			if got := m.Count(m.Online); len(m.CPUs) != e.CPUs || got != (topology.Counts{Cores: e.Cores, L3s: e.L3, Nodes: e.NUMA, Sockets: e.Sockets}) {
				t.Errorf("%d CPUs in %+v, want %+v", len(m.CPUs), got, e)
			}
			want := facts{"online": e.Online, "isolated": "", "efficiency": "", "without CPUs": ""}
			maps.Copy(want, special[name])
			check(t, m, want)
		})
	}
}

// edited returns a tree of two sockets with CPUs 0-1 and 2-3, with files written
// or, if the content is "-", removed. A * stands for 0 to 3, and " | " parts their contents.
func edited(t *testing.T, files map[string]string) string {
	root := sysfstest.Write(t, "2x2x1")
	for name, content := range files {
		contents := strings.Split(content, " | ")
		for i := range 4 {
			path := root + "/devices/system/" + strings.ReplaceAll(name, "*", fmt.Sprint(i))
			if content != "-" {
				sysfstest.Put(t, path, contents[i%len(contents)]+"\n")
			} else if err := os.RemoveAll(path); err != nil {
				t.Fatal(err)
			}
		}
	}
	return root
}

func TestQuirks(t *testing.T) {
	for name, c := range map[string]struct{ files, want facts }{
		"repeated and -1 ids": {
			facts{"cpu/cpu*/topology/core_id": "0", "cpu/cpu*/topology/physical_package_id": "-1", "cpu/cpu*/cache/index3/id": "0"},
			facts{"core": "0 1 2 3", "socket": "0 0 1 1", "l3": "0 0 1 1"}},
		"an old kernel's names": {
			facts{"cpu/cpu*/topology/core_cpus_list": "-", "cpu/cpu*/topology/thread_siblings_list": "0,2 | 1,3",
				"cpu/cpu*/topology/package_cpus_list": "-", "cpu/cpu*/topology/core_siblings": "f", "cpu/isolated": "(null)"},
			facts{"core": "0 1 0 1", "socket": "0 0 0 0", "isolated": ""}},
		"masks only": {
			facts{"cpu/cpu*/cache/index3/shared_cpu_list": "-", "cpu/cpu*/cache/index3/shared_cpu_map": "00000001,00000005 | 00000000,0000000a",
				"node/node1/cpulist": "-", "node/node1/cpumap": "00000000,0000000c"},
			facts{"l3": "0 1 0 1", "numa": "0 0 1 1"}},
		"no L3":             {facts{"cpu/cpu*/cache/index3/level": "2"}, facts{"l3": "-1 -1 -1 -1"}},
		"no cpu/online":     {facts{"cpu/online": "-", "cpu/cpu2/online": "0", "cpu/cpu3/online": "1", "cpu/cpufreq/boost": "1"}, facts{"online": "0-1,3"}},
		"CPU 0 offline":     {facts{"cpu/online": "1-3", "cpu/cpu0": "-", "cpu/isolated": "0,3"}, facts{"core": "0 1 2", "isolated": "3"}},
		"overlapping nodes": {facts{"node/node0/cpulist": "0-3", "node/node1/cpulist": "0-3"}, facts{"numa": "0 0 0 0", "without CPUs": "1"}},
		"no NUMA":           {facts{"node": "-"}, facts{"numa": "0 0 0 0", "from 0": "10"}},
		"a node offline":    {facts{"node/node0": "-"}, facts{"numa": "-1 -1 1 1", "from 1": "10"}},
		"sparse nodes": {
			facts{"node/node9/cpulist": "", "node/node10/cpulist": "", "node/node10/distance": "17 28 30 10"},
			facts{"without CPUs": "9 10", "from 10": "17 28 30 10", "from 9": "20 20 10 20"}},
		"huge pages": {
			facts{"node/node0/hugepages/hugepages-2048kB/nr_hugepages": "512", "node/node0/hugepages/hugepages-1048576kB/nr_hugepages": "3", "node/node1/meminfo": "Node 1 MemTotal: 0 kB"},
			facts{"memory": fmt.Sprint(int64(60<<30), 0), "huge": "map[2097152:1073741824 1073741824:3221225472] map[]"}},
		"Intel hybrid":       {facts{"../cpu_atom/cpus": "2-7"}, facts{"efficiency": "2-3"}},
		"Arm with two kinds": {facts{"cpu/cpu*/cpu_capacity": "718 | 997 | 731 | 1024"}, facts{"efficiency": "0,2"}},
		"Arm with one kind":  {facts{"cpu/cpu*/cpu_capacity": "997 | 1024"}, facts{"efficiency": ""}},
	} {
		t.Run(name, func(t *testing.T) { check(t, read(t, edited(t, c.files)), c.want) })
	}
}

func TestReadRefuses(t *testing.T) {
	for want, files := range map[string]facts{
		"lists no online CPU": {"cpu": "-"},
		"too high":            {"cpu/online": "0-4000000000"},
		"CPU 4 is online":     {"cpu/online": "0-4"},
	} {
		if _, err := topology.Read(edited(t, files)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFromShape(t *testing.T) {
	for _, shape := range []string{"2x2x2,numa=2", "2 × 2 × 2, NUMA=2", "2 sockets x 2 cores x 2 threads,l3=1,numa=2"} {
		check(t, sysfstest.Shape(t, shape), facts{
			"online": "0-7", "core": "0 1 2 3 0 1 2 3", "socket": "0 0 1 1 0 0 1 1",
			"numa": "0 1 2 3 0 1 2 3", "l3": "0 0 1 1 0 0 1 1", "from 1": "12 10 32 32",
		})
	}
	const shape = "2x4x2,numa=2,l3=4"
	if got, want := read(t, sysfstest.Write(t, shape)).CPUs, sysfstest.Shape(t, shape).CPUs; !reflect.DeepEqual(got, want) {
		t.Errorf("sysfs gives %v, and the shape %v", got, want)
	}
	for shape, want := range map[string]string{
		"2x8": "2 factors", "0x8x2": "sockets=0", "2x8x2,l2=2": "l2=2", "2x4000000000x2": "not understood",
		"64x128x2": "more than 8192", "2x1024x1,numa=1024": "1024 NUMA", "2x8x2,l3=3": "must divide",
	} {
		if _, err := topology.FromShape(shape); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", shape, err, want)
		}
	}
}

func TestOnlyLeavesTheOriginalAlone(t *testing.T) {
	whole := read(t, edited(t, facts{"cpu/isolated": "1-2", "../cpu_atom/cpus": "0,3"}))
	check(t, whole.Only(cpuset.New(2, 3, 9)), facts{"online": "2-3", "core": "2 3", "isolated": "2", "efficiency": "3", "without CPUs": "0"})
	check(t, whole, facts{"online": "0-3", "without CPUs": ""})
}

func TestWholeCores(t *testing.T) {
	m, err := topology.FromShape("1x4x2")
	if err != nil {
		t.Fatal(err)
	}
	cores := map[int][]int{}
	for _, cpu := range m.CPUs {
		cores[cpu.Core] = append(cores[cpu.Core], cpu.ID)
	}
	whole, half := cpuset.New(cores[m.CPUs[0].Core]...), cpuset.New(m.CPUs[len(m.CPUs)-1].ID)
	for _, c := range []struct{ of, want cpuset.Set }{{m.Online, m.Online}, {whole.Union(half), whole}, {half, cpuset.Set{}}} {
		if got := m.WholeCores(c.of); !got.Equal(c.want) {
			t.Errorf("the whole cores of %s are %q, want %q", c.of, got, c.want)
		}
	}
}
