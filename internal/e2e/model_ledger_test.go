package e2e

// This file is the model test's own account of the limits, written from their
// documentation and sharing nothing with internal/limit.

import (
	"maps"
	"slices"
	"time"

	"github.com/polite/polite"
)

// A modelScope is one quota.
type modelScope struct {
	Owner  string // a host, or the group
	Total  bool
	Tenant string
	Route  string
	Call   string // a method and path, standing for the bucket that the server names for it
}

// home returns the quota of s's partition.
func (c *modelConfig) home(s *modelCallSpec) modelScope {
	home := modelScope{Owner: s.Host}
	if c.Grouped && s.Host != "c.test" {
		home.Owner = "group"
	}
	if c.Partitioned {
		home.Tenant = s.Tenant
	}
	return home
}

// route returns the quota of s's route, or else of its partition.
func (c *modelConfig) route(s *modelCallSpec) modelScope {
	scope, prefix := c.home(s), s.Path[:min(len(s.Path), len("/x/"))]
	if _, listed := c.Routes[prefix]; listed {
		scope.Route = prefix
	}
	return scope
}

func (c *modelConfig) bucket(s *modelCallSpec) modelScope {
	scope := c.route(s)
	scope.Call = s.Method + " " + s.Path
	return scope
}

// scopes returns every quota that s draws on.
func (c *modelConfig) scopes(s *modelCallSpec) []modelScope {
	scopes := slices.Compact([]modelScope{c.route(s), c.home(s)})
	if len(c.TotalRates) > 0 {
		scopes = append(scopes, modelScope{Owner: c.home(s).Owner, Total: true})
	}
	if c.Learning != polite.LearnOff {
		scopes = append(scopes, c.bucket(s))
	}
	return scopes
}

func (c *modelConfig) rates(s modelScope) []polite.Rate {
	switch {
	case s.Call != "":
		return nil
	case s.Total:
		return c.TotalRates
	case s.Route != "":
		return c.Routes[s.Route]
	}
	return c.Rates
}

// kind returns all that the server could go by to choose a limit.
func (s *modelCallSpec) kind() string { return s.Tenant + " " + s.Method + " " + s.Path }

func (s *modelCallSpec) cost(unit string) int {
	if unit == "tokens" {
		return s.Tokens
	}
	return s.Requests
}

type modelLimit struct {
	Scope modelScope
	Rate  polite.Rate
}

// A modelLedger has an account for each limit, for as long as it is configured.
type modelLedger map[modelLimit]*modelAccount

func (l modelLedger) accounts(c *modelConfig, scopes ...modelScope) []*modelAccount {
	var accounts []*modelAccount
	for _, scope := range scopes {
		for _, rate := range c.rates(scope) {
			limit := modelLimit{scope, rate}
			if l[limit] == nil {
				l[limit] = &modelAccount{modelLimit: limit}
			}
			if !slices.Contains(accounts, l[limit]) {
				accounts = append(accounts, l[limit])
			}
		}
	}
	return accounts
}

func (l modelLedger) keepOnly(c *modelConfig) {
	maps.DeleteFunc(l, func(limit modelLimit, _ *modelAccount) bool {
		return !slices.Contains(c.rates(limit.Scope), limit.Rate)
	})
}

type modelAccount struct {
	modelLimit
	charges []modelCharge // for a window

	level     float64 // of a bucket, as of at
	at        time.Time
	overdraft int // by which a cost sent at that instant exceeded the burst
}

type modelCharge struct {
	attempt *modelAttempt
	at      time.Time
	n       int
}

// modelRounding allows for times being whole nanoseconds.
const modelRounding = 1e-4

func (a *modelAccount) capacity() int {
	if a.Rate.Window != 0 {
		return a.Rate.N
	}
	return max(1, a.Rate.Burst)
}

// used returns how much of the capacity is spent.
func (a *modelAccount) used(now time.Time) float64 {
	per := a.Rate.Per
	if a.Rate.Window == 0 {
		return max(0, a.level-max(0, now.Sub(a.at).Seconds())/per.Seconds()*float64(a.Rate.N))
	}
	used := 0
	for _, c := range a.charges {
		if a.Rate.Window == polite.SlidingWindow && now.Sub(c.at) < per ||
			a.Rate.Window == polite.FixedWindow && c.at.UnixNano()/int64(per) == now.UnixNano()/int64(per) {
			used += c.n
		}
	}
	return float64(used)
}

// blocks reports whether a cost of n has to wait.
func (a *modelAccount) blocks(now time.Time, n int) bool {
	if a.Rate.Window == 0 {
		now = now.Add(-time.Microsecond) // a gap may have been rounded up
	}
	return n > 0 && a.used(now)+float64(min(n, a.capacity())) > float64(a.capacity())+1e-9
}

// charge records n, and reports whether the limit allowed it. Calls of one
// instant reach the server in any order, so they are judged together.
func (a *modelAccount) charge(attempt *modelAttempt, now time.Time, n int) (allowed bool) {
	if n == 0 {
		return true // moving at would keep blocks from looking back
	}
	used := a.used(now) + float64(n)
	if now.After(a.at) {
		a.overdraft = 0
	}
	if a.Rate.Window == 0 {
		a.level, a.at, a.overdraft = used, now, max(a.overdraft, n-a.capacity())
	}
	a.charges = append(a.charges, modelCharge{attempt, now, n})
	return used <= float64(a.capacity()+a.overdraft)+modelRounding
}

// settle corrects the cost of an attempt by extra.
func (a *modelAccount) settle(attempt *modelAttempt, now time.Time, extra int) {
	if extra > 0 {
		a.charge(attempt, now, extra)
		a.overdraft = 0
		return
	}
	a.level, a.at, a.overdraft = max(0, a.used(now)+float64(extra)), now, 0
	// Latest first, since settling again replaces what was added before.
	for i := range slices.Backward(a.charges) {
		if c := &a.charges[i]; c.attempt == attempt {
			back := min(c.n, -extra)
			c.n, extra = c.n-back, extra+back
		}
	}
}
