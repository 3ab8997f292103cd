package fleettest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// firstRelease is the commit whose processes may still be in a fleet.
const firstRelease = "53a5476"

// FirstRelease returns a directory with the first release's source, from the repository's history.
func FirstRelease(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	archive := filepath.Join(t.TempDir(), "release.tar")
	repository := strings.TrimSpace(runIn(t, ".", "git", "rev-parse", "--show-toplevel"))
	runIn(t, repository, "git", "archive", "--output", archive, firstRelease)
	runIn(t, dir, "tar", "-xf", archive)
	return dir
}

// BuildFirstRelease returns a program for [Job.Programs] that is all the first release's code.
func BuildFirstRelease(t testing.TB) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "worker")
	runIn(t, filepath.Join(FirstRelease(t), "politeredis"), "go", "test", "-c", "-o", program)
	return program
}

func runIn(t testing.TB, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	require.NoError(t, err, "%v", cmd)
	return string(out)
}
