//go:build linux

package fleet

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	screen, terminal := openTerminal(t)
	file, err := os.Create(t.TempDir() + "/stderr")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for _, show := range []progress{progressOn(terminal), progressOn(file)} {
		show(1, 2)
		show(2, 2)
	}
	_, _ = terminal.WriteString("\r\r") // so that no read waits
	lines := bufio.NewReader(screen)
	for _, want := range []string{"1 of 2 nodes done\r", "                 \r"} {
		if got, err := lines.ReadString('\r'); got != want {
			t.Errorf("the terminal shows %q, want %q: %v", got, want, err)
		}
	}
	if text, err := os.ReadFile(file.Name()); err != nil || len(text) > 0 {
		t.Errorf("the file has %q: %v", text, err)
	}
}

func openTerminal(t *testing.T) (screen, terminal *os.File) {
	open := func(path string) *os.File {
		file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0)
		if err != nil {
			t.Skip("NOT RUN: there is no pseudo-terminal:", err)
		}
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	screen = open("/dev/ptmx")
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err := errors.Join(err, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)); err != nil {
		t.Fatal(err)
	}
	return screen, open(fmt.Sprint("/dev/pts/", number))
}
