// Package check ends a test, a benchmark or the demo when something is wrong.
package check

import (
	"fmt"
	"os"
	"time"
)

// Patience bounds every wait. It is generous, since only a failure uses it up.
const Patience = time.Minute

// T is the part of testing.TB that reports a failure.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// OK fails on an error.
func OK(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Eventually waits until condition returns nil, or fails with its last error.
func Eventually(t T, condition func() error) {
	t.Helper()
	Within(t, Patience, condition)
}

// Within is Eventually with a limit of the caller's.
func Within(t T, limit time.Duration, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		began := time.Now()
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still after %v: %v", limit, err)
		}
		// Looking takes the node's CPU time, so look less often when it is slow.
		time.Sleep(min(pause+3*time.Since(began), 3*time.Second))
	}
}

// Program is the T of a command: a failure runs the cleanups and exits.
type Program struct{ cleanups []func(failed bool) }

// Helper does nothing.
func (*Program) Helper() {}

// Fatalf prints the failure and exits with code 1.
func (p *Program) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "FAILED: "+format+"\n", args...)
	p.runCleanups(true)
	os.Exit(1)
}

// Cleanup adds a function to run at the end, before those added earlier.
func (p *Program) Cleanup(cleanup func(failed bool)) { p.cleanups = append(p.cleanups, cleanup) }

// Close runs the cleanups after a success.
func (p *Program) Close() { p.runCleanups(false) }

func (p *Program) runCleanups(failed bool) {
	for len(p.cleanups) > 0 {
		last := len(p.cleanups) - 1
		cleanup := p.cleanups[last]
		p.cleanups = p.cleanups[:last] // first, since a cleanup may fail too
		cleanup(failed)
	}
}
