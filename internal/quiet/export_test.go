package quiet

import "time"

// InterceptWrites puts a function around each write to the kernel.
func (k *Keeper) InterceptWrites(around func(file, value string, write func() error) error) {
	k.write = func(file, value string) error {
		return around(file, value, func() error { return k.host.write(file, value) })
	}
}

// UseClock replaces the time of day.
func (b *Balancer) UseClock(now func() time.Time) { b.now = now }

var FormatHex = formatHex
