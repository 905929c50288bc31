package policy

import (
	"slices"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// atHome places as near to the devices as the promise allows. It returns the pool that the answer was taken from.
func (k *picker) atHome(count int, pool, keep cpuset.Set) (cpus, from cpuset.Set, ok bool) {
	home := pool.Intersect(k.machine.cpusOfNodes(k.home))
	if k.wholeCores {
		home = k.machine.wholeCores(home.Union(keep)).Minus(keep)
	}
	if home.IsZero() {
		return cpus, pool, false
	}
	if cpus, ok = k.placeAligned(count, home, keep); ok {
		if spread, ok := k.onEachHomeNode(count, home, cpus); ok && keep.IsZero() {
			return spread, spread, true
		}
		return cpus, home, true
	}
	if k.extra || home.Union(keep).Len() >= count {
		return cpus, pool, false
	}
	// What does not fit there spills over, unless it could do with fewer nodes elsewhere.
	cpus, ok = k.placeAligned(count, pool, keep.Union(home))
	elsewhere, _ := k.place(count, pool, keep)
	return cpus, cpus, ok && k.machine.noWorse(k.query(), cpus, elsewhere, byNearness)
}

// onEachHomeNode evens out a placement that needs several nodes anyway, and leaves one with a device out.
func (k *picker) onEachHomeNode(count int, home, packed cpuset.Set) (cpuset.Set, bool) {
	var parts []cpuset.Set
	for _, node := range k.machine.nodes {
		if node.cpus.Overlaps(home) {
			parts = append(parts, node.cpus.Intersect(home))
		}
	}
	if used, _ := touched(k.machine.nodes, packed); used < 2 || used == len(parts) || k.extra {
		return packed, false
	}
	unit := 1
	if k.wholeCores {
		unit = k.machine.threads
	}
	// The nodes with least room go first, so that the others make up for them.
	slices.SortStableFunc(parts, func(a, b cpuset.Set) int { return a.Len() - b.Len() })
	var cpus cpuset.Set
	for i, part := range parts {
		share := (count - cpus.Len()) / unit / (len(parts) - i) * unit
		taken, _ := k.place(min(share, part.Len()), part, cpuset.Set{})
		cpus = cpus.Union(taken)
	}
	return cpus, cpus.Len() == count && k.aligned(cpus)
}
