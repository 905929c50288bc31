package cluster

import (
	"math/bits"

	k8s "k8s.io/utils/cpuset"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/affinity"
)

// cpus is a set of the node's sixteen CPUs. CPUs 2n and 2n+1 share a core, and 0-7 are NUMA node 0.
type cpus uint16

const (
	allCPUs      cpus = 0xffff
	reservedCPUs cpus = 0b11 // as in node/kubelet-reservation.conf
)

func (c cpus) count() int { return bits.OnesCount16(uint16(c)) }

func (c cpus) lowest() int { return bits.TrailingZeros16(uint16(c)) }

func (c cpus) highest() int { return bits.Len16(uint16(c)) - 1 }

// String returns the kernel's list format.
func (c cpus) String() string {
	var ids []int
	for id := range allCPUs.count() {
		if c&(1<<id) != 0 {
			ids = append(ids, id)
		}
	}
	return k8s.New(ids...).String()
}

func cpusOf(set k8s.CPUSet) (c cpus) {
	for _, id := range set.List() {
		c |= 1 << id
	}
	return c
}

func cpuRange(first, last int) cpus { return allCPUs << first & (allCPUs >> (15 - last)) }

func coreOf(cpu int) cpus { return cpuRange(cpu&^1, cpu|1) }

func (c *cpus) UnmarshalText(list []byte) error {
	set, err := k8s.Parse(string(list))
	*c = cpusOf(set)
	return err
}

// parseAllowed reads each Cpus_allowed_list line of text.
func parseAllowed(text string) ([]cpus, error) {
	sets, err := affinity.Parse(text)
	var allowed []cpus
	for _, set := range sets {
		allowed = append(allowed, cpusOf(set))
	}
	return allowed, err
}
