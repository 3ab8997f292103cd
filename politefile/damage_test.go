package politefile

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
)

var tenADay = storetest.Fixed(10, day)

// assertRefused checks that a file is refused by a new Store and by one that has
// used it, and is left as it is.
func assertRefused(r *storetest.Rig, data []byte, want string) {
	r.Helper()
	path := r.Store.(*Store).path
	writeFile(r, path, data)
	_, err := New(path)
	require.ErrorContains(r, err, path)
	require.Regexp(r, want, err.Error())

	a := r.Member("a", tenADay)
	a.Calls = 1
	_, err = r.Lease(r.Context(), a.LeaseRequest)
	require.ErrorContains(r, err, path)
	require.Equal(r, data, readFile(r, path))
}

func TestDamagedFile(t *testing.T) {
	path := tempPath(t)
	r := newRig(t, path)
	r.Member("a", tenADay).Gets(0, 0)
	good := readFile(t, path)

	for length := 1; length < len(good); length++ {
		assertRefused(r, good[:length], "is damaged.*cut short")
	}
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 1 << (i % 8)
		assertRefused(r, flipped, "is damaged|newer release")
	}
	noise := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, foreign := range [][]byte{noise, make([]byte, 4096), []byte("rates: [10/s]\n"), {'\n'}} {
		assertRefused(r, foreign, "is not a quota file: it does not begin")
	}
	assertRefused(r, slices.Concat(good[:headerSize], noise), "is damaged")

	writeFile(t, path, good)
	assert.Equal(t, 8, r.Member("a", tenADay).TakesAll(), "once it is restored")
}

func TestFileFromANewerRelease(t *testing.T) {
	r := newRig(t, tempPath(t))
	assertRefused(r, order.AppendUint32([]byte(magic), 2), "newer release: its format has version 2")
}

// A writer that dies leaves some of its frame, and the header as it was.
func TestUnfinishedWrite(t *testing.T) {
	path := tempPath(t)
	r := newRig(t, path)
	r.Member("a", tenADay).Costing("", 7).Gets(0)
	before := readFile(t, path)
	r.Member("a", tenADay).Gets(0)
	frame := readFile(t, path)[len(before):]

	left := func(tail []byte) int {
		writeFile(t, path, slices.Concat(before, tail))
		return r.Member("b", tenADay).TakesAll()
	}
	for length := range frame {
		require.Equal(t, 3, left(frame[:length]))
	}
	assert.Equal(t, 3, left(make([]byte, 5000)), "a power cut may leave zeros")
	assert.Equal(t, 2, left(frame), "or lose the header of a call that was sent")
}

func TestDiskFails(t *testing.T) {
	r := newRig(t, tempPath(t))
	store := r.Store.(*Store)
	spent, open := r.Member("a").On("/spent", tenADay), r.Member("a").On("/open", tenADay)
	require.Equal(t, 10, spent.TakesAll())
	open.Gets(0)

	full := errors.New("no space left")
	store.sync = func(*os.File) error { return full }
	_, err := r.Lease(t.Context(), open.LeaseRequest)
	require.ErrorIs(t, err, full, "a call that is not counted must not go")
	assert.Zero(t, spent.TakesAll(), "but a spent quota stays in force")
	_, err = r.Lease(t.Context(), spent.Pausing(time.Hour).LeaseRequest)
	require.ErrorIs(t, err, full, "and news that is not kept has to be told again")
}

// Checksums keep damage from a record, but nothing in one may cause a panic.
func FuzzRecord(f *testing.F) {
	_, entries, err := readJournal(fixture, 0, func(key) bool { return true })
	require.NoError(f, err)
	for _, e := range entries {
		f.Add(e.value, int64(0))
	}
	f.Add([]byte{0xa1, 7, 0xf6}, int64(-day)) // no members
	req, err := newRequest(polite.LeaseRequest{
		Member: "a", Calls: 100, Cost: map[string]int{"": 1, "tokens": 5}, MaxWait: day, Reserve: 0.1,
		Settled: []polite.Settlement{{N: 3, Age: sec}, {N: -2}},
		Quotas:  []polite.SharedQuota{{Rates: []polite.Rate{tenADay}, Stamp: 1, Spent: []int{1}}},
	})
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, value []byte, since int64) {
		rec, err := decodeRecord(value)
		if err != nil {
			return
		}
		req.answer(map[key]*record{req.quotas[0].key: rec}, storetest.Midnight+time.Duration(since)%storetest.Midnight)
		value, err = rec.encode()
		require.NoError(t, err)
		_, err = decodeRecord(value)
		require.NoError(t, err)
	})
}
