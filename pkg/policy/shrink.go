package policy

import (
	"fmt"

	"github.com/nri-cpupin/nri-cpupin/pkg/cpuset"
)

// shrink gives back the CPUs that were added last. It returns false, and leaves
// c short of CPUs, if whole cores do not add up to its new size.
func (s *State) shrink(c *Container, n needs) bool {
	held := c.held()
	n.extra = c.Extra
	pick := &picker{State: s, needs: n}
	var keep cpuset.Set
	for i := 0; i <= len(c.Grown); i++ {
		upTo := held
		for _, later := range c.Grown[i:] {
			upTo = upTo.Minus(later)
		}
		pick.wholeCores = n.wholeCores && s.machine.wholeCores(upTo).Equal(upTo)
		if cpus, ok := pick.place(n.count, upTo, keep); ok {
			c.Grown = c.Grown[:i:i]
			s.give(c, n, cpus)
			c.Reason = fmt.Sprintf("gave back %s; %s", held.Minus(cpus), s.machine.describe(cpus))
			return true
		}
		if upTo.Len() < n.count || n.extra && s.machine.firstThreads(upTo).Len() < n.count {
			keep = upTo
		}
	}
	c.drop(held)
	return false
}
