package policy

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
	"github.com/nri-cpupin/nri-cpupin/pkg/topology"
)

// plainPages stands for ordinary memory among the huge page sizes.
const plainPages = 0

func (r *Request) memoryByPageSize() map[int64]int64 {
	bytes := map[int64]int64{plainPages: r.Memory}
	maps.Copy(bytes, r.HugePages)
	return bytes
}

func (s *State) pinsMemoryOf(c *Container) bool {
	return s.opts.PinMemory && c.MemoryNodes.IsZero() && slices.ContainsFunc(s.machine.Nodes, func(node topology.Node) bool { return node.Memory > 0 })
}

// memoryNodesFor returns the cpuset.mems for c, or none if it is not ours to set:
// the nodes of its CPUs, then the nearest others until its limits fit beside
// those of the other pinned containers.
func (s *State) memoryNodesFor(p *Pod, c *Container) cpuset.Set {
	if !s.pinsMemoryOf(c) {
		return cpuset.Set{}
	}
	remoteness := func(node topology.Node) int {
		nearest := math.MaxInt16
		for _, local := range s.machine.nodes {
			if local.cpus.Overlaps(c.CPUs) {
				nearest = min(nearest, s.machine.Distance(local.id, node.ID))
			}
		}
		switch {
		case node.CPUs.Overlaps(c.CPUs):
			return 0
		case node.CPUs.IsZero():
			return math.MaxInt16 + nearest // a device's or slow memory, however near it claims to be
		}
		return nearest
	}
	nodes := slices.Clone(s.machine.Nodes)
	slices.SortStableFunc(nodes, func(a, b topology.Node) int { return cmp.Compare(remoteness(a), remoteness(b)) })

	var ids []int
	lacking := c.memoryByPageSize()
	for _, node := range nodes {
		room := s.roomOn(node, p, c)
		helps := remoteness(node) == 0 || len(ids) == 0
		for size, bytes := range lacking {
			// If nothing has room, the widest set gives the kernel the best chance.
			helps = helps || bytes > 0 && (size == plainPages || room[size] > 0)
		}
		if helps && node.Memory > 0 {
			ids = append(ids, node.ID)
			for size := range lacking {
				lacking[size] -= max(room[size], 0)
			}
		}
	}
	return cpuset.New(ids...)
}

// roomOn returns a node's memory, less an even share of each other container's that is bound to it.
func (s *State) roomOn(node topology.Node, p *Pod, c *Container) map[int64]int64 {
	room := map[int64]int64{plainPages: node.Memory}
	maps.Copy(room, node.HugePages)
	pods := maps.Clone(s.holders)
	pods[p.ID] = p
	for _, pod := range pods {
		for _, other := range pod.Containers {
			if mems := other.Mems.Union(other.MemoryNodes); other != c && !other.Displaced && mems.Has(node.ID) {
				for size, bytes := range other.memoryByPageSize() {
					room[size] -= bytes / int64(mems.Len())
				}
			}
		}
	}
	return room
}
