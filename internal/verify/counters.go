package verify

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/nri-cpupin/nri-cpupin/internal/quiet"
)

// counters is one reading of /proc/interrupts or /proc/softirqs.
type counters struct {
	columns map[int]int // by CPU. /proc/interrupts has none for a CPU that is offline.
	rows    map[string]counterRow
}

type counterRow struct {
	name   string
	counts []uint64
}

func readCounters(host quiet.Host, file string) (counters, error) {
	text, err := host.Read(file)
	if err != nil {
		return counters{}, err
	}
	header, body, _ := strings.Cut(text, "\n")
	c := counters{columns: map[int]int{}, rows: map[string]counterRow{}}
	for column, title := range strings.Fields(header) {
		number, named := strings.CutPrefix(title, "CPU")
		if cpu, err := strconv.Atoi(number); named && err == nil {
			c.columns[cpu] = column
		}
	}
	if len(c.columns) == 0 || len(c.columns) != len(strings.Fields(header)) {
		return counters{}, fmt.Errorf("%s does not start with a line of CPUs", host.Path(file))
	}
	for line := range strings.Lines(body) {
		id, rest, _ := strings.Cut(line, ":")
		// A row with fewer counts, such as ERR, is of the whole machine.
		if row, complete := parseRow(rest, len(c.columns)); complete {
			c.rows[strings.TrimSpace(id)] = row
		}
	}
	return c, nil
}

func parseRow(text string, columns int) (row counterRow, complete bool) {
	for range columns {
		var word string
		word, text, _ = strings.Cut(strings.TrimSpace(text), " ")
		count, err := strconv.ParseUint(word, 10, 64)
		if err != nil {
			return row, false
		}
		row.counts = append(row.counts, count)
	}
	// A device's handlers come last, set off from its controller and trigger by two spaces or more.
	parts := strings.Split(strings.TrimSpace(text), "  ")
	row.name = strings.TrimSpace(parts[len(parts)-1])
	return row, true
}

func (c counters) has(cpu int) bool {
	_, has := c.columns[cpu]
	return has
}

func (c counters) count(id string, cpu int) uint64 {
	row, found := c.rows[id]
	if !found || !c.has(cpu) {
		return 0
	}
	return row.counts[c.columns[cpu]]
}

// increase allows for a counter of 32 bits that has wrapped, and for an interrupt that was freed and made anew.
func increase(before, after uint64) uint64 {
	switch {
	case after >= before:
		return after - before
	case before > math.MaxInt32 && before <= math.MaxUint32:
		return after + math.MaxUint32 + 1 - before
	}
	return after
}
