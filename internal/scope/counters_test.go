package scope

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

const (
	start mono.Time = mono.Time(time.Hour)
	trip            = 40 * time.Millisecond
)

func word(i int) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, strconv.Itoa(i))
}

// reader tells Counters of one response after another.
type reader struct {
	Counters
	now, reset mono.Time
	bucket     string
}

func newReader() *reader { return &reader{now: start, reset: start.Add(time.Hour)} }

func (r *reader) read(line string, remaining, limit int64) Recount {
	sent := r.now
	r.now = r.now.Add(trip)
	reading := dialect.Reading{Name: "quota", Limit: limit, Remaining: remaining, Reset: r.reset, Grain: time.Second}
	return r.Read(&Report{Kind: *kind(line), Bucket: r.bucket, Sent: sent, Heard: r.now, Admitted: true}, []dialect.Reading{reading})
}

func (r *reader) counterOf(line string) Counter { return r.Find(kind(line), r.bucket != "") }

func (r *reader) shared(a, b string) bool { return r.counterOf(a) == r.counterOf(b) }

func TestOneCounterBehindManyKinds(t *testing.T) {
	r := newReader()
	for i := range 1000 {
		if i%100 == 0 {
			r.now = r.reset
			r.reset = r.now.Add(time.Minute)
		}
		r.read(fmt.Sprintf("GET /%s/%s as=%d", word(i%7), word(i), i%50), int64(99-i%100), 100)
	}
	assert.False(t, r.Divided())
}

func TestRefillIsNoContradiction(t *testing.T) {
	r := newReader()
	for i := range 200 { // a bucket of 60 that gains one a second, and is called every three
		left := min(59, int64(2*i))
		r.now = r.now.Add(3 * time.Second)
		r.reset = r.now.Add(time.Duration(60-left) * time.Second)
		r.read("GET /"+word(i%2), left, 60)
	}
	assert.False(t, r.Divided())
}

func TestContradictionsSetRoutesApart(t *testing.T) {
	for name, second := range map[string]func(*reader) Recount{
		"another limit":         func(r *reader) Recount { return r.read("GET /b", 49, 600) },
		"a remainder that rose": func(r *reader) Recount { return r.read("GET /b", 74, 75) },
		"an earlier reset": func(r *reader) Recount {
			r.reset = r.reset.Add(-time.Minute)
			return r.read("GET /b", 49, 75)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newReader()
			r.read("GET /a/1", 51, 75)
			r.read("GET /a/2", 50, 75)
			change := second(r)

			assert.True(t, change.Split)
			assert.False(t, r.shared("GET /a/3", "GET /b"))
			assert.Equal(t, r.counterOf("GET /a/3"), change.To, "what was known was of /a")
		})
	}
}

func TestNestedRouteIsSetApartWhateverItsID(t *testing.T) {
	for _, nested := range []string{"GET /orders/%d/items", "GET /orders/%d", "PUT /orders/%d"} {
		for _, nestedFirst := range []bool{false, true} {
			r := newReader()
			if nestedFirst {
				r.read(fmt.Sprintf(nested, 1), 399, 400)
			}
			r.read("GET /orders", 99, 100)
			if !nestedFirst {
				r.read(fmt.Sprintf(nested, 1), 399, 400)
			}
			assert.False(t, r.shared("GET /orders", fmt.Sprintf(nested, 2)), nested)
			assert.True(t, r.shared(fmt.Sprintf(nested, 1), fmt.Sprintf(nested, 2)), nested)
		}
	}
}

func TestRemaindersThatSwingWithoutAReset(t *testing.T) {
	r := newReader()
	r.reset = 0
	for range 2 {
		r.read("GET /zone", 499, 0)
		r.read("PUT /zone", 11999, 0)
	}
	assert.False(t, r.shared("GET /zone", "PUT /zone"))
}

func TestEveryModelAndCredentialGetsACounter(t *testing.T) {
	for _, feature := range []string{"model", "as"} {
		r := newReader()
		r.read("POST /chat "+feature+"=a", 10, 60)
		r.read("POST /chat "+feature+"=b", 59, 60)

		assert.False(t, r.shared("POST /chat "+feature+"=c", "POST /chat "+feature+"=d"))
		assert.True(t, r.shared("POST /chat "+feature+"=c", "POST /embed "+feature+"=c"))
	}
}

func TestSignaturesAreNotTakenForTenants(t *testing.T) {
	r := newReader()
	for i := range int64(10) {
		r.read(fmt.Sprint("GET /a as=a", i), 24-i, 25)
		r.read(fmt.Sprint("GET /b as=b", i), 599-i, 600)
	}
	assert.True(t, r.shared("GET /a as=x", "GET /a as=y"))
	assert.False(t, r.shared("GET /a as=x", "GET /b as=x"))
}

func TestNamesInAPathJoinOneCounter(t *testing.T) {
	r := newReader()
	for i := range 10 {
		r.read("GET /apps/"+word(i)+"/groups", int64(24-i), 25)
		r.read("GET /profiles/"+word(i), int64(599-i), 600)
	}
	assert.True(t, r.shared("GET /profiles/new", "GET /profiles/aaa"))
	assert.True(t, r.shared("GET /apps/new/groups", "GET /apps/aaa/groups"))
	assert.False(t, r.shared("GET /apps/new/groups", "GET /profiles/new"))
}

func TestManyRoutesShareTheCounterBesideAnOddOne(t *testing.T) {
	r := newReader()
	left := int64(5000)
	for i := range int64(4) {
		r.read("GET /search", 29-i, 30)
		for _, line := range []string{"GET /users", "GET /repos/7", "POST /issues"} {
			left--
			r.read(line, left, 5000)
		}
	}
	assert.True(t, r.shared("GET /users", "GET /repos/8"))
	assert.True(t, r.shared("GET /users", "POST /issues"))
	assert.False(t, r.shared("GET /users", "GET /search"))
}

func TestNamedBucketIsSplitByCallerAlone(t *testing.T) {
	r := newReader()
	r.bucket = "core"
	r.read("GET /a as=x", 10, 60)
	r.read("GET /a as=x", 9, 60)
	r.read("GET /b as=y", 59, 60)

	assert.False(t, r.shared("GET /a as=x", "GET /a as=y"))
	assert.True(t, r.shared("GET /a as=x", "GET /b as=x"))
}

func TestServerThatContradictsItselfProvesNothing(t *testing.T) {
	r := newReader()
	r.read("GET /a/1", 10, 60)
	r.read("GET /a/2", 50, 60)
	r.read("GET /a/3", 9, 60)
	r.read("GET /b", 49, 60)
	assert.False(t, r.Divided())
}

func TestUnseenIsUnlikeThoseThatSpentTheQuota(t *testing.T) {
	r := newReader()
	r.read("GET /a/1 as=x", 9, 10)
	assert.False(t, r.Unseen(kind("GET /b as=x"), false), "nothing is at stake yet")

	assert.True(t, r.read("GET /a/2 as=x", 1, 10).NewUser)
	assert.False(t, r.Unseen(kind("GET /a/3 as=x"), false))
	assert.True(t, r.Unseen(kind("GET /a/3 as=y"), false))
	assert.True(t, r.Unseen(kind("GET /b as=x"), false))
	assert.False(t, r.Unseen(kind("GET /b as=x"), true), "the server has named its bucket")

	r.read("GET /b as=x", 0, 10)
	assert.False(t, r.Unseen(kind("GET /b as=x"), false))
}

func TestCountersAreBounded(t *testing.T) {
	r := newReader()
	for i := range 10_000 {
		r.read(fmt.Sprintf("GET /%s as=%d", word(i), i/2), int64(i), int64(i+1))
		require.LessOrEqual(t, len(r.routes), maxRoutes)
		require.LessOrEqual(t, len(r.tracks), maxTracks)
	}
}

func TestSeveralUsersOfAQuotaSayNothingOfAnother(t *testing.T) {
	r := newReader()
	for i, line := range []string{"PUT /a as=x", "POST /b as=y", "DELETE /c as=z"} {
		r.read(line, int64(3-i), 10)
	}
	assert.False(t, r.Unseen(kind("PUT /b as=z"), false))
	assert.True(t, r.Unseen(kind("GET /a as=x"), false))
	assert.True(t, r.Unseen(kind("PUT /a as=new"), false))

	for i := range maxUsers {
		r.read(fmt.Sprint("PUT /a as=", i), 0, 10)
	}
	assert.False(t, r.Unseen(kind("PUT /a as=new"), false))
}

func TestUnseenRouteIsSparedUntilSeveralAreRefused(t *testing.T) {
	var u users
	for i, line := range []string{"GET /a", "GET /b", "GET /c"} {
		u.add(&sample{kind: *kind(line)}, 0)
		assert.Equal(t, i+1 < scattered, u.misses(kind("GET /z")) != 0, line)
	}
}

func TestMergedCounterIsNotTakenToCountEveryCaller(t *testing.T) {
	r := newReader()
	for i := range int64(4) {
		r.read("GET /a as=1", 20-i, 100)
		r.read("GET /a as=2", 30-i, 200)
	}
	r.Merge()
	r.read("GET /a as=1", 0, 100)
	assert.True(t, r.Unseen(kind("GET /a as=2"), false))
}

func TestIDsThatTurnOutToRecurGetACounterAtOnce(t *testing.T) {
	r := newReader()
	r.read("POST /model/opus-20240229", 3, 4)
	r.read("POST /model/haiku-20240307", 19, 20)
	r.read("POST /model/haiku-20240307", 18, 20)
	assert.True(t, r.read("POST /model/opus-20240229", 2, 4).Split)
}

func TestResetsAreNoSwings(t *testing.T) {
	r := newReader()
	r.read("GET /items/1", 99, 100)
	for i := range 1000 {
		if i%50 == 0 {
			r.now = r.reset
			r.reset = r.now.Add(time.Minute)
		}
		r.read(fmt.Sprint("GET /items/", 1+i), int64(98-i%50), 100)
	}
	assert.False(t, r.Divided())
}
