package politefile

import (
	"encoding/hex"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
)

// fixture is a file as the first release of this package wrote it, with every
// field of a record in use. It must never change: users have such files.
const fixture = "testdata/v1.quotas"

func TestReadsVersion1(t *testing.T) {
	path := tempPath(t)
	writeFile(t, path, readFile(t, fixture))
	r := newRig(t, path)
	r.Pass(sec)

	bucket := r.Member("c").On("/bucket", storetest.Tokens(storetest.Bucket(10, sec, 50)))
	bucket.Costing("tokens", 50).Gets(4 * sec)
	assert.Equal(t, 3, bucket.Quotas[0].Members)
	assert.Equal(t, 7, r.Member("c").On("/fixed", storetest.Fixed(10, time.Hour)).TakesAll())
	r.Member("c").On("/ahead", storetest.Fixed(2, time.Minute)).Gets(59 * sec)
	r.Member("c").On("/sliding", storetest.Sliding(2, time.Minute)).Gets(59*sec + 25*ms)
	assert.Equal(t, 1, r.Member("c").On("/others").TakesAll(), "by a rate that another member stated")
	r.Member("c").On("/paused").IsPaused(29 * sec)

	assert.Equal(t, 4, r.Member("c").On("/reported").Costing("tokens", 1).TakesAll())
	r.Member("c").On("/reported").IsPaused(59 * sec)
	assert.Equal(t, 2, r.Member("c").On("/guessed").Seeing(9, 9, time.Hour).Leaving(0.7).TakesAll())

	r.Member("c").On("/turns", storetest.Bucket(1, time.Minute, 2)).Leaving(0.5).IsPutOff(119*sec - 25*ms)

	learned := r.Member("c").On("/learned").Ask(0)
	assert.Equal(t, map[string]time.Duration{"x": 59 * sec}, learned.Holds)
	assert.Equal(t, []float64{2.5, 0}, learned.Paces)

	lost := r.Member("b").On("/lost", storetest.Fixed(100, time.Hour)).Having(10)
	lost.Quotas[0].Stamp, lost.Quotas[0].Members = int64(storetest.Midnight-sec), 2
	assert.Equal(t, 50, lost.TakesAll())

	rewound := r.Member("a").On("/rewound", storetest.Bucket(1, time.Hour, 5))
	rewound.Quotas[0].Stamp = int64(storetest.Midnight + time.Hour)
	assert.Equal(t, 4, rewound.TakesAll())
}

func TestKeys(t *testing.T) {
	// printf '1:h1:g1:p6:GET /x1:b1:s5:total' | sha256sum
	k := keyOf(polite.QuotaID{Host: "h", Group: "g", Partition: "p", Route: "GET /x", Bucket: "b", Scope: "s", Total: true})
	assert.Equal(t, "6eb7692d4569f786a615a77a7f9e67f2", hex.EncodeToString(k[:]))
}
