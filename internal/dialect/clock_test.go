package dialect

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/mono"
)

// lateness reads a response written at the instant at by a server whose clock
// is ahead by skew, and returns by how much its reset is read too late.
func lateness(clock *Clock, sent, at, now time.Time, skew time.Duration) time.Duration {
	reset := at.Add(skew + time.Minute).Truncate(time.Second)
	h := http.Header{
		"Date":                  {at.Add(skew).Format(http.TimeFormat)},
		"X-Ratelimit-Remaining": {"1"},
		"X-Ratelimit-Reset":     {strconv.FormatInt(reset.Unix(), 10)},
	}
	return Read(h, mono.Of(sent), mono.Of(now), clock).Readings[0].Reset.Sub(mono.Of(reset.Add(-skew)))
}

func TestClockIsNeverEarlyAndImproves(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration { return time.Duration(rng.Int64N(int64(d))) }
	for range 20 {
		var clock Clock
		skew, now, best := upTo(2*time.Hour)-time.Hour, today(), sec+20*ms
		for range 200 {
			sent := now.Add(upTo(sec))
			at := sent.Add(upTo(20 * ms))
			now = at.Add(upTo(20 * ms))
			late := lateness(&clock, sent, at, now, skew)
			require.GreaterOrEqual(t, late, time.Duration(0))
			require.LessOrEqual(t, late, best)
			best = late
		}
		assert.Less(t, best, 60*ms)
	}
}

func TestClockFollowsAClockThatIsSet(t *testing.T) {
	var clock Clock
	now := today()
	for _, skew := range []time.Duration{0, time.Hour, -time.Hour, -time.Hour - 2*sec} {
		assert.Zero(t, lateness(&clock, now, now, now, skew), skew)
	}
}

func TestClockToleratesASlightlyStaleDate(t *testing.T) {
	var clock Clock
	clock.observe(today(), mono.Of(today()), 0)
	later := today().Add(sec + dateLag/2)
	assert.Zero(t, clock.observe(today(), mono.Of(later), 0))
}

func TestClockIsRememberedWithoutADate(t *testing.T) {
	var clock Clock
	now := today()
	lateness(&clock, now, now, now, 10*time.Minute)
	for _, date := range []string{"", "Date: never", "Date: Fri, 31 Dec 9999 23:59:59 GMT", dated + "Age: 5"} {
		h := headers("Retry-After: Sat, 14 Mar 2026 12:10:30 GMT\n" + date)
		assert.Equal(t, 30*sec, Read(h, mono.Of(now), mono.Of(now), &clock).Wait, date)
	}
}

func TestDateIsReadOnlyWhenNeeded(t *testing.T) {
	var clock Clock
	Read(headers(dated+epoch+"\nX-RateLimit-Reset-After: 30\nRetry-After: 3"), mono.Of(today()), mono.Of(today()), &clock)
	assert.Zero(t, clock.state.Load())
}

func TestClockIsSharedByServersThatDisagree(t *testing.T) {
	var clock Clock
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			for range 200 {
				assert.Zero(t, lateness(&clock, today(), today(), today(), time.Duration(i)*time.Minute))
			}
		})
	}
	wg.Wait()
}

func TestClockIsSmall(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(Clock{}), uintptr(16), "every host has one")
}

// After the machine has slept, the wall clock is ahead of the monotonic one.
func TestStatedTimesGoByTheWallClock(t *testing.T) {
	const slept = 8 * time.Hour
	now := mono.Of(today()).Add(-slept)
	for _, text := range []string{epoch, dated + epoch, "X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 2026-03-14T12:00:30Z"} {
		h := headers(text)
		var fields []field
		for key, lines := range h {
			fields = append(fields, field{parseName(key), key, lines})
		}
		slices.SortFunc(fields, readingOrder)
		line := timeline{clock: new(Clock), sent: now, now: now, wallNow: now.Add(slept), date: h.Get("Date")}
		assert.Equal(t, now.Add(30*sec), interpret(fields, &line, false).Readings[0].Reset, text)
	}
}
