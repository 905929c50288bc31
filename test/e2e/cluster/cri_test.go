package cluster

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nri-cpupin/nri-cpupin/test/e2e/internal/check"
)

// removeContainer does what the kubelet's garbage collector does to an exited container in its
// own time. The node has no crictl, so this makes the one gRPC call through a forwarded socket.
func removeContainer(t *testing.T, c containerStatus) {
	t.Helper()
	// Removing an unknown container succeeds too, so make sure that this is an id.
	_, id, _ := strings.Cut(c.ContainerID, "://")
	check.OK(t, equal("the length of the id", len(id), 64))
	socket := filepath.Join(stateDir, "cri.sock")
	_, err := ssh("-O", "forward", fmt.Sprintf("-L%s:/run/%s/%[2]s.sock", socket, runtimeService))
	check.OK(t, err)

	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	client := http.Client{Timeout: patience, Transport: &http.Transport{
		Protocols:   &protocols,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", socket) },
	}}
	defer client.CloseIdleConnections()

	// A frame's header, then a message whose field 1 is the id.
	frame := append([]byte{0, 0, 0, 0, byte(len(id) + 2), 1<<3 | 2, byte(len(id))}, id...)
	response, err := client.Post("http://localhost/runtime.v1.RuntimeService/RemoveContainer", "application/grpc", bytes.NewReader(frame))
	check.OK(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	check.OK(t, err)
	check.OK(t, equal("the status of RemoveContainer", response.Trailer.Get("Grpc-Status"), "0"))
}
