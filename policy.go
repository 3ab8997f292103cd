package polite

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/ratetext"
	"github.com/polite/polite/internal/sched"
)

// The defaults that Policy documents.
const (
	defaultMaxQueue    = 10_000
	defaultMaxPause    = 5 * time.Minute
	defaultMinBackoff  = 250 * time.Millisecond
	defaultMaxBackoff  = 30 * time.Second
	defaultMaxAttempts = 10
	defaultMaxFaults   = 3
	defaultOutageAfter = 5
	defaultRetryBudget = 0.1
	defaultKeyHeader   = "Idempotency-Key"
)

const noCap = math.MaxInt

// policy is a Policy with every field filled in. "No cap" is the largest value.
type policy struct {
	Policy
	given      given
	routes     *match.Routes
	costs      routeCosts
	safeRoutes []*match.Routes // one each, since they may overlap in any way
	limits     sched.Limits
	groupKey   string   // the group's key in the table of hosts
	weighted   bool     // some rate counts a unit other than requests
	units      []string // that the rates count
}

// given is which limits on retries the user has set, rather than left to their
// defaults. Only those outrank a go-retryablehttp client's own.
type given struct {
	maxAttempts, maxFaults, maxPause, retryBudget bool
	backoff                                       backoffBounds
}

// newPolicy returns errors that begin with the name of the field.
func (s *settings) newPolicy(from Policy) (*policy, error) {
	p := &policy{Policy: from}
	p.given = given{p.MaxAttempts != 0, p.MaxFaults != 0, p.MaxPause != 0, p.RetryBudget != 0, p.backoff()}
	s.mostAttempts = max(s.mostAttempts, capOf(p.MaxAttempts, 0, noCap))
	s.givesBackoff = s.givesBackoff || p.backoff() != backoffBounds{}

	p.MaxInFlight = capOf(p.MaxInFlight, noCap, noCap)
	p.MaxQueue = capOf(p.MaxQueue, defaultMaxQueue, noCap)
	p.MaxPause = capOf(p.MaxPause, defaultMaxPause, math.MaxInt64)
	p.MaxWait = capOf(p.MaxWait, 0, 0)
	bounds := p.backoff().or(backoffBounds{s.minBackoff, s.maxBackoff})
	p.MinBackoff, p.MaxBackoff = bounds.least, bounds.most
	p.MaxAttempts = capOf(p.MaxAttempts, defaultMaxAttempts, noCap)
	p.MaxFaults = capOf(p.MaxFaults, defaultMaxFaults, noCap)
	p.OutageAfter = capOf(p.OutageAfter, defaultOutageAfter, 0)
	p.RetryBudget = capOf(p.RetryBudget, defaultRetryBudget, math.Inf(1))
	p.Reserve = max(p.Reserve, 0)
	p.Learning = cmp.Or(p.Learning, LearnAll)
	p.Scope = cmp.Or(p.Scope, ScopeInferred)
	p.Bodies = cmp.Or(p.Bodies, BodiesRead)
	p.Keys = cmp.Or(p.Keys, KeysSent)
	p.KeyHeader = http.CanonicalHeaderKey(cmp.Or(strings.TrimSpace(p.KeyHeader), defaultKeyHeader))
	p.RefusalStatuses = slices.Clone(p.RefusalStatuses)
	if p.Group = strings.TrimSpace(p.Group); p.Group != "" {
		p.groupKey = sched.GroupPrefix + p.Group
	}
	p.limits = sched.Limits{MaxInFlight: p.MaxInFlight, MaxQueue: p.MaxQueue, Reserve: p.Reserve, RetryBudget: p.RetryBudget}
	p.limits.Learning = gate.Options{
		Headers:  p.Learning != LearnOff,
		Refusals: p.Learning == LearnAll,
		Scopes:   p.Scope == ScopeInferred,

		Spread:      p.Spread,
		OutageAfter: p.OutageAfter,
		MaxPause:    p.MaxPause,
		Belief:      max(p.MaxPause, time.Hour),
		MinBackoff:  p.MinBackoff,
		MaxBackoff:  p.MaxBackoff,
	}
	if err := p.validate(); err != nil {
		return nil, err
	}
	if err := p.compileRates(); err != nil {
		return nil, err
	}
	if err := p.compileCalls(); err != nil {
		return nil, err
	}
	return p, nil
}

func capOf[T int | float64 | time.Duration](value, ifZero, none T) T {
	if value < 0 {
		return none
	}
	return cmp.Or(value, ifZero)
}

func (p *policy) validate() error {
	switch {
	case p.MinBackoff < 0:
		return fmt.Errorf("MinBackoff: %v is negative; for next to no wait, give a millisecond", p.MinBackoff)
	case p.MaxBackoff < 0:
		return fmt.Errorf("MaxBackoff: %v is negative; give the longest wait, such as a minute", p.MaxBackoff)
	case p.MinBackoff > p.MaxBackoff:
		return fmt.Errorf("MinBackoff: %v is above MaxBackoff, which is %v", p.MinBackoff, p.MaxBackoff)
	case p.Learning < LearnAll || p.Learning > LearnOff:
		return fmt.Errorf("Learning: %d is not LearnAll, LearnHeaders or LearnOff", p.Learning)
	case p.Keys < KeysSent || p.Keys > KeysOff:
		return fmt.Errorf("Keys: %d is not KeysSent, KeysTrusted or KeysOff", p.Keys)
	case p.Spread > 1 || math.IsNaN(p.Spread):
		return fmt.Errorf("Spread: %v is not a share; the whole quota is 1", p.Spread)
	case p.Reserve >= 1 || math.IsNaN(p.Reserve):
		return fmt.Errorf("Reserve: %v is not a share below 1; a fifth is 0.2", p.Reserve)
	case math.IsNaN(p.RetryBudget):
		return errors.New("RetryBudget: NaN is not a number of retries")
	case p.Scope < ScopeInferred || p.Scope > ScopeHost:
		return fmt.Errorf("Scope: %d is not ScopeInferred or ScopeHost", p.Scope)
	case p.Bodies < BodiesRead || p.Bodies > BodiesIgnored:
		return fmt.Errorf("Bodies: %d is not BodiesRead or BodiesIgnored", p.Bodies)
	case strings.ContainsFunc(p.KeyHeader, notInToken):
		return fmt.Errorf("KeyHeader: %q is not a header name", p.KeyHeader)
	}
	for _, status := range p.RefusalStatuses {
		if status < http.StatusBadRequest || status > 599 {
			return fmt.Errorf("RefusalStatuses: %d is not from 400 to 599; use Refused for other responses", status)
		}
	}
	return nil
}

// notInToken follows RFC 9110, section 5.6.2.
func notInToken(r rune) bool {
	return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
}

func (p *policy) compileRates() (err error) {
	if p.limits.Rules, err = p.compile("Rates", p.Rates); err != nil {
		return err
	}
	if p.limits.TotalRules, err = p.compile("TotalRates", p.TotalRates); err != nil {
		return err
	}
	patterns := slices.Sorted(maps.Keys(p.Routes))
	p.limits.RouteRules = make(map[string][]limit.Rule, len(patterns))
	for _, pattern := range patterns {
		if p.limits.RouteRules[pattern], err = p.compile(fmt.Sprintf("Routes[%q]", pattern), p.Routes[pattern]); err != nil {
			return err
		}
	}
	if len(patterns) > 0 {
		if p.routes, err = match.NewRoutes(patterns); err != nil {
			return fmt.Errorf("Routes: %w", err)
		}
	}
	p.Rates, p.TotalRates, p.Routes = nil, nil, nil // the caller may change them
	return nil
}

// compileCalls readies what the policy says of particular calls.
func (p *policy) compileCalls() (err error) {
	if p.costs, err = newRouteCosts(p.Costs, p.units); err != nil {
		return err
	}
	for i, pattern := range p.SafeRetry {
		route, err := match.NewRoutes([]string{pattern})
		if err != nil {
			return fmt.Errorf("SafeRetry[%d]: %w", i, err)
		}
		p.safeRoutes = append(p.safeRoutes, route)
	}
	p.Costs, p.SafeRetry = nil, nil // the caller may change them
	return nil
}

// declaresSafe reports whether SafeRetry lists req.
func (p *policy) declaresSafe(req *http.Request) bool {
	return slices.ContainsFunc(p.safeRoutes, func(r *match.Routes) bool { return r.Find(req) != "" })
}

func (p *policy) compile(field string, rates []Rate) ([]limit.Rule, error) {
	var rules []limit.Rule
	for i, r := range rates {
		if err := r.validate(); err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", field, i, err)
		}
		rule := r.rule()
		rule.Unit = ratetext.Unit(rule.Unit)
		p.weighted = p.weighted || rule.Unit != limit.Requests
		p.units = append(p.units, rule.Unit)
		rules = append(rules, rule)
	}
	return rules, nil
}

// disagreement names a field that keeps p and q from governing one quota.
func (p *policy) disagreement(q *policy) string {
	switch {
	case !slices.Equal(p.limits.Rules, q.limits.Rules):
		return "Rates"
	case !slices.Equal(p.limits.TotalRules, q.limits.TotalRules):
		return "TotalRates"
	case !maps.EqualFunc(p.limits.RouteRules, q.limits.RouteRules, slices.Equal):
		return "Routes"
	case (p.Partition == nil) != (q.Partition == nil):
		return "Partition"
	case p.MaxInFlight != q.MaxInFlight:
		return "MaxInFlight"
	case p.MaxQueue != q.MaxQueue:
		return "MaxQueue"
	case p.MaxPause != q.MaxPause:
		return "MaxPause"
	case p.MinBackoff != q.MinBackoff:
		return "MinBackoff"
	case p.MaxBackoff != q.MaxBackoff:
		return "MaxBackoff"
	case p.Learning != q.Learning:
		return "Learning"
	case p.Spread != q.Spread:
		return "Spread"
	case p.Reserve != q.Reserve:
		return "Reserve"
	case p.Scope != q.Scope:
		return "Scope"
	case p.OutageAfter != q.OutageAfter:
		return "OutageAfter"
	case p.RetryBudget != q.RetryBudget:
		return "RetryBudget"
	}
	return ""
}
