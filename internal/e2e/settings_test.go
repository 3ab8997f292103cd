package e2e

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestBadPolicyNamesItsHostAndField(t *testing.T) {
	zero := []polite.Rate{{}}
	for field, policies := range map[string][]polite.Policy{
		"Rates[0]": {
			paced(polite.PerSecond(0)), paced(polite.PerSecond(-1)), paced(polite.Rate{N: 1}),
			paced(polite.Rate{N: 1, Per: sec, Burst: 2, Window: polite.FixedWindow}),
			paced(polite.Rate{N: 1, Per: sec, Window: 9}), paced(polite.Rate{N: 1, Per: sec, Unit: "a/b"}),
		},
		"Rates[1]":      {paced(polite.PerSecond(1), polite.Rate{})},
		"TotalRates[0]": {{TotalRates: zero}},
		"Routes": {
			{Routes: map[string][]polite.Rate{"/a": zero}},
			{Routes: map[string][]polite.Rate{"/a/{id": nil}},
			{Routes: map[string][]polite.Rate{"other.test/a": nil}},
			{Routes: map[string][]polite.Rate{"/a/{x}": nil, "/{y}/b": nil}},
		},
		"Learning":        {{Learning: 9}, {Learning: -1}},
		"Spread":          {{Spread: 10}, {Spread: math.NaN()}},
		"RefusalStatuses": {{RefusalStatuses: []int{200}}, {RefusalStatuses: []int{5030}}},
		"Keys":            {{Keys: 9}, {Keys: -1}},
		"KeyHeader":       {{KeyHeader: "Request Id"}, {KeyHeader: "Request-Id:"}},
	} {
		for _, p := range policies {
			_, err := polite.New(polite.Config{Default: p})
			assert.ErrorContains(t, err, "Default."+field)

			cfg := polite.Config{Hosts: map[string]polite.Policy{"good.test": {}, "api.test": p}}
			_, err = polite.New(cfg)
			assert.ErrorContains(t, err, `Hosts["api.test"].`+field)
			assert.ErrorContains(t, new(polite.Transport).Update(cfg), `Hosts["api.test"].`+field)
		}
	}
}

func TestBadHostsNameTheCause(t *testing.T) {
	for cause, hosts := range map[string]map[string]polite.Policy{
		"Hosts":      {"": {}},
		"api.*.test": {"api.*.test": {}},
		"port":       {"api.test:http": {}},
		"path":       {"https://api.test/v1/SECRET": {}},
		"api.test":   {"api.test": {}, "API.test": {}},
	} {
		_, err := polite.New(polite.Config{Hosts: hosts})
		if assert.ErrorContains(t, err, cause) {
			assert.NotContains(t, err.Error(), "SECRET")
		}
	}
}

func TestGroupMustAgreeOnWhatGovernsItsQuota(t *testing.T) {
	group := func(p polite.Policy) error {
		p.Group = "g"
		_, err := polite.New(polite.Config{Hosts: map[string]polite.Policy{"a.test": {Group: "g"}, "b.test": p}})
		return err
	}
	rates := []polite.Rate{polite.PerSecond(1)}
	for field, p := range map[string]polite.Policy{
		"Rates": {Rates: rates}, "TotalRates": {TotalRates: rates}, "Routes": {Routes: map[string][]polite.Rate{"/a": nil}},
		"Partition": perUser(polite.Policy{}), "MaxInFlight": {MaxInFlight: 1}, "MaxQueue": {MaxQueue: 1},
		"MaxPause": {MaxPause: sec}, "Learning": {Learning: polite.LearnOff}, "Spread": {Spread: 1},
	} {
		assert.ErrorContains(t, group(p), `Hosts["b.test"].`+field)
	}
	assert.NoError(t, group(polite.Policy{Keys: polite.KeysTrusted, MaxAttempts: 2}))
}

func TestMostSpecificHostWins(t *testing.T) {
	every := func(gap time.Duration) polite.Policy { return paced(polite.Rate{N: 1, Per: gap}) }
	cfg := polite.Config{Default: every(sec), Hosts: map[string]polite.Policy{
		"*.shop.test":        every(2 * sec),
		"*.eu.shop.test":     every(3 * sec),
		"API.Shop.test":      every(4 * sec),
		"api.shop.test:8443": every(5 * sec),
	}}
	for host, gap := range map[string]time.Duration{
		"shop.test": sec, "notshop.test": sec, "a.shop.test": 2 * sec, "a.b.shop.test": 2 * sec, "a.eu.shop.test": 3 * sec,
		"api.shop.test": 4 * sec, "Api.SHOP.test:443": 4 * sec, "api.shop.test:8443": 5 * sec,
	} {
		underConfig(t, cfg, func(r *rig) {
			r.queueMany(2, "https://"+host+"/a")
			assert.Equal(r, gap, r.times("a")[1].Round(msec), host)
		})
	}
}

func TestEachHostHasOneQuotaOfItsOwn(t *testing.T) {
	policy := paced(polite.PerSecond(1))
	for _, cfg := range []polite.Config{{Default: policy}, {Hosts: map[string]polite.Policy{"*.shop.test": policy}}} {
		underConfig(t, cfg, func(r *rig) {
			r.queue("https://a.shop.test/a1", "https://A.Shop.TEST/a2", "https://a.shop.test:443/a3", "https://b.shop.test/b")
			r.expect("a1@0s b@0s a2@1s a3@2s")
		})
	}
}

func TestHostInheritsOrUndoesTheDefault(t *testing.T) {
	attemptsAfter := func(reply scripted) func(*rig) string {
		return func(r *rig) string {
			r.on("a", reply, reply, reply)
			r.queue("a")
			return fmt.Sprint(len(r.times("a")))
		}
	}
	sendTimes := func(r *rig) string {
		r.always("a", says(200).after(sec))
		r.queueMany(3, "a")
		return fmt.Sprint(r.times("a"))
	}
	keySent := func(r *rig) string {
		r.send(r.ctx, "POST a", "order")
		return fmt.Sprint(r.attempts("a")[0].header.Get("Idempotency-Key") != "")
	}
	quotasOfTwoUsers := func(r *rig) string {
		r.do(r.ctx, "a", "User: 1")
		r.do(r.ctx, "a", "User: 2")
		return fmt.Sprint(len(r.Snapshot()))
	}
	spreads := func(r *rig) string {
		r.on("a", says(200, "RateLimit: limit=10, remaining=9, reset=600"), says(200, "RateLimit: limit=10, remaining=8, reset=600"))
		r.queueMany(3, "a")
		return fmt.Sprint(r.times("a")[2] > 0)
	}
	refuses := func(code int) func(*http.Response) (bool, time.Duration) {
		return func(resp *http.Response) (bool, time.Duration) { return resp.StatusCode == code, 0 }
	}
	type policy = polite.Policy
	slow, none := []polite.Rate{polite.PerMinute(30)}, []polite.Rate{}
	const free, spaced = "[0s 0s 0s]", "[0s 2s 4s]"
	for field, tc := range map[string]struct {
		set, undo         policy
		observe           func(*rig) string
		inherited, undone string
	}{
		"Rates":           {policy{Rates: slow}, policy{Rates: none}, sendTimes, spaced, free},
		"TotalRates":      {policy{TotalRates: slow}, policy{TotalRates: none}, sendTimes, spaced, free},
		"Routes":          {policy{Routes: map[string][]polite.Rate{"/a": slow}}, policy{Routes: map[string][]polite.Rate{}}, sendTimes, spaced, free},
		"MaxInFlight":     {policy{MaxInFlight: 1}, policy{MaxInFlight: -1}, sendTimes, "[0s 1s 2s]", free},
		"MaxQueue":        {policy{Rates: slow, MaxQueue: 1}, policy{MaxQueue: -1}, sendTimes, "[0s 2s]", spaced},
		"MaxPause":        {policy{MaxPause: sec}, policy{MaxPause: -1}, attemptsAfter(says(429, "Retry-After: 9")), "1", "4"},
		"MaxAttempts":     {policy{MaxAttempts: 2}, policy{MaxAttempts: -1}, attemptsAfter(says(429)), "2", "4"},
		"MaxFaults":       {policy{MaxFaults: 2}, policy{MaxFaults: -1}, attemptsAfter(says(500)), "2", "4"},
		"AttemptTimeout":  {policy{AttemptTimeout: sec}, policy{AttemptTimeout: -1}, attemptsAfter(says(200).after(2 * sec)), "3", "1"},
		"RefusalStatuses": {policy{RefusalStatuses: []int{420}}, policy{RefusalStatuses: []int{}}, attemptsAfter(says(420)), "4", "1"},
		"Keys":            {policy{Keys: polite.KeysOff}, policy{Keys: polite.KeysSent}, keySent, "false", "true"},
		"KeyHeader":       {policy{KeyHeader: "Request-Id"}, policy{KeyHeader: "Idempotency-Key"}, keySent, "false", "true"},
		"Spread":          {policy{Spread: 1, Learning: polite.LearnAll}, policy{Spread: -1}, spreads, "true", "false"},
		"Refused":         {policy{Refused: refuses(420)}, policy{Refused: refuses(0)}, attemptsAfter(says(420)), "4", "1"},
		"Partition": {
			policy{Partition: polite.PartitionByHeader("User")}, policy{Partition: func(*http.Request) string { return "" }},
			quotasOfTwoUsers, "2", "1",
		},
	} {
		tc.set.Learning = cmp.Or(tc.set.Learning, polite.LearnOff) // so that there is no scout, if this too is inherited
		for want, host := range map[string]policy{tc.inherited: {}, tc.undone: tc.undo} {
			underConfig(t, polite.Config{Default: tc.set, Hosts: map[string]policy{"api.test": host}}, func(r *rig) {
				assert.Equal(r, want, tc.observe(r), field)
			})
		}
	}
}

func TestConfigMayBeChangedAfterNew(t *testing.T) {
	policy := polite.Policy{Rates: []polite.Rate{polite.PerSecond(1)}, RefusalStatuses: []int{420}, Learning: polite.LearnOff}
	hosts := map[string]polite.Policy{"api.test": policy}
	underConfig(t, polite.Config{Hosts: hosts}, func(r *rig) {
		policy.Rates[0], policy.RefusalStatuses[0] = polite.PerHour(1), 421
		clear(hosts)
		r.on("a", says(420))
		require.Equal(r, 200, r.do(r.ctx, "a").code)
		r.expect("a@0s a@1s")
	})
}
