package polite

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/sched"
)

// settings is a Config checked and made ready for use. It never changes, and
// shares no memory with the Config; Update swaps in another.
type settings struct {
	origin
	base     http.RoundTripper // nil for http.DefaultTransport
	logger   *slog.Logger
	onEvent  func(context.Context, Event)
	store    Store
	queue    sched.Settings
	fallback *policy
	hosts    match.Hosts[*policy]
	groups   map[string]*policy // the first policy of each, by groupKey

	// What any of the policies gives, for WrapRetryable.
	mostAttempts int
	givesBackoff bool
}

// An origin is what a Transport is made with besides its Config, and so keeps
// through every Update.
type origin struct {
	formerDefault          http.RoundTripper // for when http.DefaultTransport leads back to it
	minBackoff, maxBackoff time.Duration     // where no Policy gives them
	timeout                time.Duration     // a go-retryablehttp client's, which covers the body too
}

func newOrigin() origin {
	return origin{formerDefault: http.DefaultTransport, minBackoff: defaultMinBackoff, maxBackoff: defaultMaxBackoff}
}

func (s *settings) listens() bool { return s.queue.Notices }

func newSettings(cfg Config, from origin) (*settings, error) {
	s := &settings{origin: from, base: cfg.Base, logger: cfg.Logger, onEvent: cfg.OnEvent, store: cfg.Store}
	s.queue = sched.Settings{LimitsOf: s.limitsOf, Notices: cfg.Logger != nil || cfg.OnEvent != nil}
	if _, twice := s.base.(*Transport); twice {
		return nil, errors.New("polite: Base is already a polite Transport; wrapping twice would multiply the retries")
	}
	var err error
	if s.queue.Fleet, err = fleetSettings(cfg); err != nil {
		return nil, err
	}
	if s.fallback, err = s.newPolicy(cfg.Default); err != nil {
		return nil, fmt.Errorf("polite: Default.%w", err)
	}
	s.groups = map[string]*policy{s.fallback.groupKey: s.fallback}
	for _, pattern := range slices.Sorted(maps.Keys(cfg.Hosts)) {
		p, invalid := s.newPolicy(cfg.Hosts[pattern].inherit(cfg.Default))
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
