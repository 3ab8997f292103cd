package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"

	"github.com/polite/polite"
)

// reportsWindow admits n calls in each window on the clock, and says how many are left.
func reportsWindow(n int, window time.Duration) trouble {
	var ends time.Time
	var used int
	return func(*troubledAPI, *http.Request) scripted {
		if now := time.Now(); !now.Before(ends) {
			ends, used = now.Truncate(window).Add(window), 0
		}
		status := http.StatusOK
		if used++; used > n {
			status = http.StatusTooManyRequests
		}
		return says(status, fmt.Sprintf("RateLimit: limit=%d, remaining=%d, reset=%d", n, max(0, n-used), time.Until(ends)/sec+1))
	}
}

// history returns limits, bans and outages that follow one another, some on one route
// alone, and when the last of them ends.
func history(dice *rand.Rand) (all trouble, ends time.Duration) {
	var troubles []trouble
	for range 2 + dice.IntN(6) {
		refusal := []scripted{says(429), says(429, "Retry-After: 2"), says(429, "Retry-After: 45"), says(503)}[dice.IntN(4)]
		next := []trouble{
			throttles(rate.Limit(0.1*float64(int(1)<<dice.IntN(8))), 1+dice.IntN(10), refusal),
			turnsAway(1, refusal), turnsAway(dice.Float64(), refusal), turnsAway(1, says(502)), hasSlots(1 + dice.IntN(3)),
			reportsWindow(2<<dice.IntN(6), sec<<dice.IntN(7)),
		}[dice.IntN(6)]
		from, lasts := ends+time.Duration(dice.IntN(60))*sec, sec<<(2+dice.IntN(7))
		troubles, ends = append(troubles, next.on([]string{"/", "/", "/items"}[dice.IntN(3)]).during(from, lasts)), from+lasts
	}
	return func(api *troubledAPI, req *http.Request) scripted {
		for _, tr := range troubles {
			if reply := tr(api, req); reply.code != 0 {
				return reply
			}
		}
		return scripted{}
	}, ends
}

// busyFor keeps 8 workers calling two routes, and returns how many calls were served.
func (api *troubledAPI) busyFor(lasts time.Duration) int64 {
	var f fared
	var workers sync.WaitGroup
	end := time.Now().Add(lasts)
	for i := range 8 {
		workers.Go(func() {
			for time.Now().Before(end) {
				api.get([]string{"/items", "/users"}[i%2], time.Hour, &f)
				time.Sleep(10 * msec) // lest calls that fail at once stop the clock
			}
		})
	}
	workers.Wait()
	return f.calls.Load() - f.failed.Load()
}

// recovers checks that a transport is as fast as a new one once trouble has been over
// for two minutes and half as long as it lasted.
func recovers(t *testing.T, histories uint64) {
	const work = sec
	var fresh int64
	withTrouble(t, polite.Policy{}, work, turnsAway(0, says(429)), func(_ *testing.T, api *troubledAPI) { fresh = api.busyFor(time.Minute) })
	for seed := range histories {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			troubles, ends := history(rand.New(rand.NewPCG(seed, 7)))
			withTrouble(t, polite.Policy{}, work, troubles, func(t *testing.T, api *troubledAPI) {
				api.busyFor(ends + 2*time.Minute + ends/2)
				assert.Greater(t, api.busyFor(time.Minute), fresh*9/10, "after %v of trouble", ends)
			})
		})
	}
}

func TestAnyHistoryOfTroubleIsOver(t *testing.T) { recovers(t, 10) }
