package politefile

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/storetest"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	day = 24 * time.Hour
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Subject { return subject(t, tempPath(t)) })
}

var update = flag.Bool("update", false, "write the transcript that every store is held to")

func TestTranscript(t *testing.T) {
	if !*update {
		t.Skip("needs -update")
	}
	writeFile(t, "../internal/storetest/testdata/series.txt", []byte(newRig(t, tempPath(t)).Series()))
}

func tempPath(t testing.TB) string { return filepath.Join(t.TempDir(), "quotas") }

func subject(t *testing.T, path string) storetest.Subject {
	store, err := New(path)
	require.NoError(t, err)
	store.sync = func(*os.File) error { return nil } // for speed
	return storetest.Subject{
		Store:    store,
		SetClock: func(now time.Time) { store.now = func() time.Time { return now } },
		Lose:     func() { require.NoError(t, os.RemoveAll(filepath.Dir(path))) },
		Snapshot: func() func() {
			data := readFile(t, path)
			return func() { writeFile(t, path, data) }
		},
	}
}

func newRig(t *testing.T, path string) *storetest.Rig { return storetest.NewRig(t, subject(t, path)) }

func readFile(t testing.TB, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func writeFile(t testing.TB, path string, data []byte) {
	require.NoError(t, os.WriteFile(path, data, 0o600))
}
