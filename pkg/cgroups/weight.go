package cgroups

import (
	"math"
	"sort"
	"strconv"
)

// MilliCPURange is the requests, in milli-CPUs, that come out as one weight.
type MilliCPURange struct{ Least, Most int }

// Has reports whether a request is in the range.
func (r MilliCPURange) Has(milliCPU int) bool { return r.Least <= milliCPU && milliCPU <= r.Most }

const (
	minShares, maxShares = 2, 262144
	cappedMilliCPU       = maxShares * 1000 / 1024
)

// Requests returns the CPU requests that a group's weight can stand for. On cgroup v2 there are
// two answers, since libraries convert shares linearly or, lately, quadratically: the linear one is first.
// A range that reaches the cap of 256 CPUs has no upper end.
func (t *Tree) Requests(group string) ([]MilliCPURange, error) {
	file, conversions := "cpu.shares", []func(int) int{func(shares int) int { return shares }}
	if t.unified {
		file, conversions = "cpu.weight", []func(int) int{linearWeight, quadraticWeight}
	}
	text, err := t.kernel.Read(dir(t.cpu, group), file)
	if err != nil {
		return nil, err
	}
	weight, err := strconv.Atoi(text)
	if err != nil {
		return nil, err
	}
	var ranges []MilliCPURange
	for _, convert := range conversions {
		leastWith := func(weight int) int {
			return sort.Search(cappedMilliCPU+1, func(milliCPU int) bool { return convert(max(milliCPU*1024/1000, minShares)) >= weight })
		}
		r := MilliCPURange{leastWith(weight), leastWith(weight+1) - 1}
		if r.Most == cappedMilliCPU {
			r.Most = math.MaxInt32
		}
		ranges = append(ranges, r)
	}
	return ranges, nil
}

func linearWeight(shares int) int { return 1 + (shares-minShares)*9999/(maxShares-minShares) }

// quadraticWeight takes the least, the default and the most shares to the least, the default and the most weight.
func quadraticWeight(shares int) int {
	log := math.Log2(float64(shares))
	return min(int(math.Ceil(math.Pow(10, (log*log+125*log)/612-7.0/34))), 10000)
}
