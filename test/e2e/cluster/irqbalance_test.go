package cluster

import (
	"errors"
	"strconv"
	"strings"
	"testing"
)

// startIRQBalance runs it for the rest of the test, and then gives the interrupts these masks again.
func startIRQBalance(t *testing.T, masks knobs) {
	t.Helper()
	t.Cleanup(func() {
		onNode(t, "systemctl stop irqbalance; sed -i '/^IRQBALANCE_ARGS=--interval/d' /etc/default/irqbalance")
		masks.write(t)
	})
	onNode(t, "echo IRQBALANCE_ARGS=--interval=2 >>/etc/default/irqbalance; systemctl start irqbalance")
	awaitBanned(t, 0)
}

// awaitBanned waits until irqbalance itself says that it avoids just these CPUs.
func awaitBanned(t *testing.T, want cpus) {
	t.Helper()
	eventually(t, func() error {
		// The node has no other client for a Unix socket.
		reply, err := tryNode(`perl -MIO::Socket::UNIX -e '
			my $socket = IO::Socket::UNIX->new(Peer => $ARGV[0]) or die $!;
			syswrite $socket, "setup";
			print <$socket>' /run/irqbalance/irqbalance*.sock`)
		if err != nil {
			return err
		}
		_, mask, _ := strings.Cut(reply, "BANNED ")
		banned, err := strconv.ParseUint(strings.ReplaceAll(mask, ",", ""), 16, 16)
		return errors.Join(err, equal("the CPUs that irqbalance bans", cpus(banned), want))
	})
}
