package polite

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/polite/polite/internal/fleet"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/ondisk"
	"github.com/polite/polite/internal/pace"
	"github.com/polite/polite/internal/ratetext"
	"github.com/polite/polite/internal/sched"
)

// The defaults that Policy documents.
const (
	defaultMaxQueue    = 10_000
	defaultMaxPause    = 5 * time.Minute
	defaultMaxAttempts = 10
	defaultMaxFaults   = 3
	defaultOutageAfter = 5
	defaultRetryBudget = 0.1
	defaultKeyHeader   = "Idempotency-Key"

	defaultStoreTimeout = 250 * time.Millisecond

	// A file that is slow to answer is nearly always on a busy machine, and a short
	// run that gave up on it would never report what it sent.
	defaultFileTimeout = 5 * time.Second
)

const noCap = math.MaxInt

// settings is a Config checked and made ready for use. It never changes, and
// shares no memory with the Config; Update swaps in another.
type settings struct {
	base     http.RoundTripper
	logger   *slog.Logger
	onEvent  func(context.Context, Event)
	store    Store
	queue    sched.Settings
	fallback *policy
	hosts    match.Hosts[*policy]
	groups   map[string]*policy // the first policy of each, by groupKey
}

func (s *settings) listens() bool { return s.queue.Notices }

// policy is a Policy with every field filled in. "No cap" is the largest value.
type policy struct {
	Policy
	routes   *match.Routes
	limits   sched.Limits
	groupKey string // the group's key in the table of hosts
	weighted bool   // some rate counts a unit other than requests
}

func newSettings(cfg Config) (*settings, error) {
	s := &settings{base: cfg.Base, logger: cfg.Logger, onEvent: cfg.OnEvent, store: cfg.Store}
	s.queue = sched.Settings{LimitsOf: s.limitsOf, Notices: cfg.Logger != nil || cfg.OnEvent != nil}
	if s.base == nil {
		s.base = http.DefaultTransport
	}
	if _, twice := s.base.(*Transport); twice {
		return nil, errors.New("polite: Base is already a polite Transport; wrapping twice would multiply the retries")
	}
	var err error
	if s.queue.Fleet, err = fleetSettings(cfg); err != nil {
		return nil, err
	}
	if s.fallback, err = newPolicy(cfg.Default); err != nil {
		return nil, fmt.Errorf("polite: Default.%w", err)
	}
	s.groups = map[string]*policy{s.fallback.groupKey: s.fallback}
	for _, pattern := range slices.Sorted(maps.Keys(cfg.Hosts)) {
		p, invalid := newPolicy(cfg.Hosts[pattern].inherit(cfg.Default))
		// The key first: it is quoted below only once known to hold no password.
		if err := s.hosts.Add(pattern, p); err != nil {
			return nil, fmt.Errorf("polite: Hosts: %w", err)
		}
		if invalid != nil {
			return nil, fmt.Errorf("polite: Hosts[%q].%w", pattern, invalid)
		}
		if first := s.groups[p.groupKey]; first == nil {
			s.groups[p.groupKey] = p
		} else if field := p.disagreement(first); p.Group != "" && field != "" {
			return nil, fmt.Errorf("polite: Hosts[%q].%s: differs from the rest of group %q", pattern, field, p.Group)
		}
	}
	return s, nil
}

func fleetSettings(cfg Config) (fleet.Settings, error) {
	switch {
	case cfg.StoreTimeout < 0:
		return fleet.Settings{}, errors.New("polite: StoreTimeout: must not be negative, or a store that hangs would hang every call")
	case cfg.FleetSize < 0:
		return fleet.Settings{}, errors.New("polite: FleetSize: must not be negative")
	}
	timeout := defaultStoreTimeout
	if _, ok := cfg.Store.(ondisk.Store); ok {
		timeout = defaultFileTimeout
	}
	return fleet.Settings{
		Store:      askerOf(cfg.Store),
		Member:     rand.Text(),
		Timeout:    cmp.Or(cfg.StoreTimeout, timeout),
		Stretch:    cfg.StoreTimeout == 0,
		Size:       max(1, cfg.FleetSize),
		FailClosed: cfg.FailClosed,
	}, nil
}

// limitsOf returns the limits of a host or a group.
func (s *settings) limitsOf(key string) *sched.Limits {
	if p := s.groups[key]; p != nil {
		return &p.limits
	}
	return &s.policyFor(key).limits
}

func (s *settings) policyFor(host string) *policy {
	if p, ok := s.hosts.Find(host); ok {
		return p
	}
	return s.fallback
}

// inherit fills the zero fields of p, Group aside, from d.
func (p Policy) inherit(d Policy) Policy {
	if p.Rates == nil {
		p.Rates = d.Rates
	}
	if p.Routes == nil {
		p.Routes = d.Routes
	}
	if p.Partition == nil {
		p.Partition = d.Partition
	}
	if p.TotalRates == nil {
		p.TotalRates = d.TotalRates
	}
	if p.RefusalStatuses == nil {
		p.RefusalStatuses = d.RefusalStatuses
	}
	if p.Refused == nil {
		p.Refused = d.Refused
	}
	if p.CheckRetry == nil {
		p.CheckRetry = d.CheckRetry
	}
	p.MaxInFlight = cmp.Or(p.MaxInFlight, d.MaxInFlight)
	p.MaxQueue = cmp.Or(p.MaxQueue, d.MaxQueue)
	p.MaxPause = cmp.Or(p.MaxPause, d.MaxPause)
	p.Learning = cmp.Or(p.Learning, d.Learning)
	p.Spread = cmp.Or(p.Spread, d.Spread)
	p.Reserve = cmp.Or(p.Reserve, d.Reserve)
	p.Scope = cmp.Or(p.Scope, d.Scope)
	p.OutageAfter = cmp.Or(p.OutageAfter, d.OutageAfter)
	p.RetryBudget = cmp.Or(p.RetryBudget, d.RetryBudget)
	p.Bodies = cmp.Or(p.Bodies, d.Bodies)
	p.MaxAttempts = cmp.Or(p.MaxAttempts, d.MaxAttempts)
	p.MaxFaults = cmp.Or(p.MaxFaults, d.MaxFaults)
	p.AttemptTimeout = cmp.Or(p.AttemptTimeout, d.AttemptTimeout)
	p.Keys = cmp.Or(p.Keys, d.Keys)
	p.KeyHeader = cmp.Or(p.KeyHeader, d.KeyHeader)
	return p
}

// newPolicy returns errors that begin with the name of the field.
func newPolicy(from Policy) (*policy, error) {
	p := &policy{Policy: from}
	p.MaxInFlight = capOf(p.MaxInFlight, noCap, noCap)
	p.MaxQueue = capOf(p.MaxQueue, defaultMaxQueue, noCap)
	p.MaxPause = capOf(p.MaxPause, defaultMaxPause, math.MaxInt64)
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
	p.limits = sched.Limits{MaxInFlight: p.MaxInFlight, MaxQueue: p.MaxQueue, MaxPause: p.MaxPause, Reserve: p.Reserve, RetryBudget: p.RetryBudget}
	p.limits.InferScope = p.Scope == ScopeInferred
	p.limits.Learning = pace.Options{
		Headers:  p.Learning != LearnOff,
		Refusals: p.Learning == LearnAll,
		Spread:   p.Spread,
		Belief:   max(p.MaxPause, time.Hour),

		OutageAfter: p.OutageAfter,
		MaxPause:    p.MaxPause,
	}
	if err := p.validate(); err != nil {
		return nil, err
	}
	if err := p.compileRates(); err != nil {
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

func (p *policy) compile(field string, rates []Rate) ([]limit.Rule, error) {
	var rules []limit.Rule
	for i, r := range rates {
		if err := r.validate(); err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", field, i, err)
		}
		rule := r.rule()
		rule.Unit = ratetext.Unit(rule.Unit)
		p.weighted = p.weighted || rule.Unit != limit.Requests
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
