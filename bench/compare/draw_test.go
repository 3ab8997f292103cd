package compare

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"

	api "github.com/polite/polite/politetest"
)

var seed = flag.Uint64("seed", 1, "the seed of the first random draw")

// noBadSurprise holds polite to a plain client and to plain retry in each group. Jitter
// is not seeded, so one draw in a group may be bad.
func noBadSurprise(t *testing.T, draws uint64) {
	for _, g := range groups() {
		t.Run(g.id, func(t *testing.T) {
			t.Parallel()
			bad := 0
			for _, w := range g.rows(t, contenders()[:3], *seed, draws) {
				if w.bad() {
					bad++
					t.Logf("bad: %s: %s, against %s and %s", w.name, w.cell(w.results[0]), w.cell(w.results[1]), w.cell(w.results[2]))
				}
			}
			assert.LessOrEqual(t, bad, 1)
		})
	}
}

func TestFewDraws(t *testing.T) { noBadSurprise(t, 3) }

func TestReplicasUseAWindowOfOneSecond(t *testing.T) {
	c := limit(api.FixedWindow, 24, second, api.IETFDraft8)
	c.ServiceTime = 400 * ms
	calls := stream{request: getItem, perSecond: 72, lasts: minute, deadline: 2 * second}
	got := situation{server: simple(c), streams: []stream{calls}, clients: 2}.simulate(t, ours(), 1)[0]
	assert.Greater(t, got.served, 0.75*24/72)
}
