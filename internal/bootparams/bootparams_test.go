package bootparams

import (
	"fmt"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/internal/quiet"
	"github.com/nri-cpupin/nri-cpupin/internal/sysfstest"
)

func TestRead(t *testing.T) {
	for _, test := range []struct{ line, tickless, want string }{
		{"ro isolcpus=managed_irq,domain,2-3,6 rcu_nocbs=1", "2-3", "2-3|1-3|2-3,6"},
		{"isolcpus=2-3 nohz_full=2-3", "(null)", "||"},
		{"isolcpus=domain,2-3 -- rcu_nocbs=1", "", "||"},
	} {
		host := quiet.Host(t.TempDir())
		sysfstest.Put(t, host.Path("proc/cmdline"), test.line)
		sysfstest.Put(t, host.Path(quiet.CPUsDir+"/nohz_full"), test.tickless)
		found := Read(host)
		if got := fmt.Sprintf("%s|%s|%s", found.NoTick, found.NoCallbacks, found.NoManagedIRQ); got != test.want {
			t.Errorf("%s: got %s, want %s", test.line, got, test.want)
		}
	}
}
