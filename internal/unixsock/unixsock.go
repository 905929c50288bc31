// Package unixsock listens on and dials Unix sockets whose paths may be longer than the kernel's 107 bytes.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

// viaDir gives use a short name for path, which goes through its open directory.
func viaDir(path string, use func(short string) error) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// Who may connect to a socket, given that they can reach its directory.
const (
	Private os.FileMode = 0o600
	Public  os.FileMode = 0o666
)

// Listen replaces whatever is at path with a socket. Closing it leaves the file.
func Listen(path string, mode os.FileMode) (net.Listener, error) {
	var listener *net.UnixListener
	err := viaDir(path, func(short string) (err error) {
		// It gets its name only once it has its mode.
		temp := short + ".tmp"
		_ = os.Remove(temp) // left by a crash, if there at all
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: temp})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		err = os.Chmod(temp, mode)
		if err == nil {
			err = os.Rename(temp, short)
		}
		if err != nil {
			return errors.Join(err, listener.Close())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return listener, nil
}

// Dial connects to the socket at path.
func Dial(ctx context.Context, path string) (*net.UnixConn, error) {
	var conn *net.UnixConn
	err := viaDir(path, func(short string) (err error) {
		conn, err = new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: short})
		return err
	})
	return conn, err
}
