package politefile

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
	"github.com/polite/polite/politetest"
)

// overgrow rewrites one large record until the next write will compact the file.
func overgrow(r *storetest.Rig) {
	for {
		j, _, err := readJournal(r.Store.(*Store).path, storetest.Midnight+r.Now, func(key) bool { return false })
		require.NoError(r, err)
		if j.size > 0 && j.needsCompaction() {
			return
		}
		r.Member("a").On("/padding").Holding(strings.Repeat("x", minAppended/8), day).Ask(0)
	}
}

// A file that stays the same keeps its owner, and works when it is mounted alone
// or its directory is read-only.
func TestCompactionKeepsTheFile(t *testing.T) {
	path := tempPath(t)
	writeFile(t, path, nil)
	require.NoError(t, os.Chmod(path, 0o660))
	require.NoError(t, os.Link(path, path+".link"))
	before, err := os.Stat(path + ".link")
	require.NoError(t, err)
	r := newRig(t, path)
	require.NoError(t, os.Chmod(filepath.Dir(path), 0o500))
	t.Cleanup(func() { assert.NoError(t, os.Chmod(filepath.Dir(path), 0o700)) })

	for range 3 {
		overgrow(r)
		r.Member("a", tenADay).Gets(0)
	}
	after, err := os.Stat(path)
	require.NoError(t, err)
	assert.True(t, os.SameFile(before, after))
	assert.Equal(t, before.Mode(), after.Mode())
	assert.Less(t, after.Size(), int64(minAppended/4))
	assert.Equal(t, 7, r.Member("a", tenADay).TakesAll())
}

func TestCompactionThatFailsSaysSo(t *testing.T) {
	path := tempPath(t)
	r := newRig(t, path)
	a := r.Member("a", tenADay)
	a.Gets(0)
	overgrow(r)
	before := readFile(t, path)

	r.Store.(*Store).sync = func(*os.File) error { return errors.New("no space left") }
	_, err := r.Lease(t.Context(), a.LeaseRequest)
	require.ErrorContains(t, err, "compacting "+r.Store.(*Store).path+": no space left")
	assert.Equal(t, before, readFile(t, path))
}

// Between two syncs, a power cut may leave any part of what was written.
func TestCompactionCutShortLosesNothing(t *testing.T) {
	path := tempPath(t)
	r := newRig(t, path)
	r.Member("a", tenADay).Costing("", 7).Gets(0)
	overgrow(r)
	states := [][]byte{readFile(t, path)}
	r.Store.(*Store).sync = func(*os.File) error {
		states = append(states, readFile(t, path))
		return nil
	}
	r.Member("a").On("/other").Ask(0)
	require.Less(t, len(readFile(t, path)), len(states[0])/2, "it was compacted")

	next := newRig(t, path)
	for i, after := range states[1:] {
		before := states[i]
		for written := headerSize; written < len(after)+headerSize; written += written / 3 {
			written := min(written, len(after))
			torn := slices.Concat(after[:written], before[min(written, len(before)):])
			writeFile(t, path, torn)
			require.Equal(t, 3, next.Member("b", tenADay).TakesAll(), "sync %d, %d bytes", i, written)
			require.Less(t, len(readFile(t, path)), len(states[0])+minAppended/2)
		}
	}
}

func TestFileThatFailsKeepsTheQuota(t *testing.T) {
	replaceWithDirectory := func(t *testing.T, path string) {
		require.NoError(t, os.RemoveAll(path))
		require.NoError(t, os.Mkdir(path, 0o700))
	}
	for name, spoil := range map[string]func(*testing.T, *Store){
		"full disk": func(_ *testing.T, s *Store) { s.sync = func(*os.File) error { return errors.New("no space left") } },
		"bad path":  func(t *testing.T, s *Store) { replaceWithDirectory(t, s.path) },
		"damage":    func(t *testing.T, s *Store) { writeFile(t, s.path, []byte("something else")) },
		"no lock": func(t *testing.T, s *Store) {
			require.NoError(t, os.Remove(s.path+".lock"))
			if os.Symlink("missing/directory", s.path+".lock") != nil {
				t.Skip("needs symbolic links")
			}
		},
		"read-only": func(t *testing.T, s *Store) {
			if os.Geteuid() == 0 {
				t.Skip("root may write any file")
			}
			require.NoError(t, os.Chmod(s.path, 0o400))
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			synctest.Test(t, func(t *testing.T) {
				store, err := New(path)
				require.NoError(t, err)
				api := politetest.New(politetest.Config{})
				run := func(failOpen bool) error {
					transport, err := polite.New(polite.Config{
						Base: api, Store: store, FailOpen: failOpen, Default: polite.Policy{Rates: []polite.Rate{tenADay}},
					})
					require.NoError(t, err)
					defer time.Sleep(time.Minute)
					return errors.Join(get(t.Context(), transport, ""), get(t.Context(), transport, ""))
				}
				require.NoError(t, run(false))
				spoil(t, store)
				for range 3 {
					require.ErrorIs(t, run(false), polite.ErrStoreDown)
				}
				assert.Equal(t, 2, api.Counts().Admitted)
				assert.NoError(t, run(true))
			})
		})
	}
}
