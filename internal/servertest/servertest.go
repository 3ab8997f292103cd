// Package servertest starts real servers on loopback for the length of a test.
package servertest

import (
	"os"
	"os/exec"
	"testing"
)

// LookPath returns the path of an installed program. Without it the test is
// skipped, or failed if CI is set, where a skip would go unnoticed.
func LookPath(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program+" on PATH")
	}
	return path
}

// Missing ends a test that lacks what it needs, in the way of [LookPath].
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s, and is not skipped when CI is set", what)
	}
	t.Skipf("this test needs %s", what)
}
