package politeconfig

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/polite/polite"
)

// A field is a setting, bound to where its value goes.
type field struct {
	name string
	read func(node) error
}

func bind[T any](name string, to *T, read func(node) (T, error)) field {
	return field{name, func(n node) (err error) {
		*to, err = read(n)
		return err
	}}
}

func configFields(cfg *polite.Config) []field {
	hosts := func(n node) (map[string]polite.Policy, error) { return readHosts(n, cfg.Default) }
	return []field{
		bind("default", &cfg.Default, readPolicy),
		bind("hosts", &cfg.Hosts, hosts),
		bind("store_timeout", &cfg.StoreTimeout, readDuration),
		bind("fleet_size", &cfg.FleetSize, readCount),
		bind("fail_closed", &cfg.FailClosed, readBool),
		bind("fail_open", &cfg.FailOpen, readBool),
	}
}

func policyFields(p *polite.Policy) []field {
	return []field{
		bind("rates", &p.Rates, readRates),
		bind("routes", &p.Routes, readRoutes),
		bind("costs", &p.Costs, readCosts),
		bind("partition", &p.Partition, readPartition),
		bind("total_rates", &p.TotalRates, readRates),
		bind("group", &p.Group, readName),
		bind("max_in_flight", &p.MaxInFlight, orUnlimited(readCount)),
		bind("max_queue", &p.MaxQueue, orUnlimited(readCount)),
		bind("max_pause", &p.MaxPause, orUnlimited(readDuration)),
		bind("max_wait", &p.MaxWait, orUnlimited(readDuration)),
		bind("min_backoff", &p.MinBackoff, readDuration),
		bind("max_backoff", &p.MaxBackoff, readDuration),
		bind("learning", &p.Learning, oneOf("Learn",
			choice[polite.LearnMode]{"all", polite.LearnAll},
			choice[polite.LearnMode]{"headers", polite.LearnHeaders},
			choice[polite.LearnMode]{"off", polite.LearnOff})),
		bind("spread", &p.Spread, readShareOrNone),
		bind("reserve", &p.Reserve, readShareOrNone),
		bind("scope", &p.Scope, oneOf("Scope",
			choice[polite.ScopeMode]{"inferred", polite.ScopeInferred},
			choice[polite.ScopeMode]{"host", polite.ScopeHost})),
		bind("outage_after", &p.OutageAfter, orNegative(readCount, "never", "off", "false")),
		bind("retry_budget", &p.RetryBudget, orUnlimited(readPositiveShare)),
		bind("max_attempts", &p.MaxAttempts, orUnlimited(readCount)),
		bind("max_faults", &p.MaxFaults, orUnlimited(readCount)),
		bind("attempt_timeout", &p.AttemptTimeout, orUnlimited(readDuration)),
		bind("refusal_statuses", &p.RefusalStatuses, readStatuses),
		bind("bodies", &p.Bodies, oneOf("Bodies",
			choice[polite.BodyMode]{"read", polite.BodiesRead},
			choice[polite.BodyMode]{"ignored", polite.BodiesIgnored})),
		bind("safe_retry", &p.SafeRetry, readPatterns),
		bind("keys", &p.Keys, oneOf("Keys",
			choice[polite.KeyMode]{"sent", polite.KeysSent},
			choice[polite.KeyMode]{"trusted", polite.KeysTrusted},
			choice[polite.KeyMode]{"off", polite.KeysOff})),
		bind("key_header", &p.KeyHeader, readHeaderName),
	}
}

func find(fields []field, s entry) (field, bool) {
	i := slices.IndexFunc(fields, func(f field) bool { return s.is(f.name) })
	if i < 0 {
		return field{}, false
	}
	return fields[i], true
}

// readSetting stores s in the one of fields that it names.
func readSetting(fields []field, s entry) error {
	f, ok := find(fields, s)
	if !ok {
		return unknownKey(fields, s)
	}
	if s.value.isNull() {
		return nil
	}
	s.value.setting = f.name
	return f.read(s.value)
}

func unknownKey(fields []field, s entry) error {
	_, ofConfig := find(configFields(new(polite.Config)), s)
	_, ofPolicy := find(policyFields(new(polite.Policy)), s)
	var remedy string
	switch {
	case ofConfig:
		remedy = "it belongs at the top level"
	case ofPolicy:
		remedy = `it belongs under "default" or a host`
	case s.key.says("base", "logger", "on_event", "store", "refused", "check_retry"):
		remedy = "it is code, so set it on the Config in Go"
	default:
		names := make([]string, len(fields))
		for i, f := range fields {
			names[i] = f.name
		}
		remedy = "expected " + either(names)
	}
	s.key.setting = ""
	return s.key.errorf("%s is an unknown key here; %s", s.key.quotedKey(), remedy)
}

// either lists two or more words as "a, b or c".
func either(words []string) string {
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

func readPolicy(n node) (polite.Policy, error) {
	var p polite.Policy
	settings, err := n.settings()
	if err != nil {
		return p, err
	}
	fields := policyFields(&p)
	for _, s := range settings {
		if err := readSetting(fields, s); err != nil {
			return p, err
		}
		if err := checkPolicy(p); err != nil {
			s.value.setting = s.key.text()
			return p, s.value.errorf("%w", err)
		}
	}
	// Only the rates tell that two costs, such as "1 unit" and "2 units", are of one unit.
	if len(p.Costs) > 0 {
		if err := check(polite.Config{Default: p}); err != nil {
			return p, n.errorf("%w", err)
		}
	}
	return p, nil
}

// checkPolicy leaves out patterns, which are slow to check, and have been.
func checkPolicy(p polite.Policy) error {
	if p.MaxBackoff > 0 && p.MinBackoff > p.MaxBackoff {
		return fmt.Errorf("min_backoff, %v, is above max_backoff, %v", p.MinBackoff, p.MaxBackoff)
	}
	p.Routes, p.Costs, p.SafeRetry = nil, nil, nil
	return check(polite.Config{Default: p})
}

func readHosts(n node, inherited polite.Policy) (map[string]polite.Policy, error) {
	entries, err := n.entries(verbatim)
	if err != nil {
		return nil, err
	}
	fields := policyFields(new(polite.Policy))
	for _, e := range entries {
		// A host may be called "group", but it would have a policy under it.
		if _, isSetting := find(fields, e); isSetting && e.value.Kind != yaml.MappingNode {
			return nil, e.key.errorf("%s is a setting, not a host; indent it under one", e.key.quotedKey())
		}
	}
	hosts, err := readValues(entries, readPolicy)
	if err != nil {
		return nil, err
	}
	return hosts, checkTogether(entries, func(some []entry) polite.Config {
		return polite.Config{Default: inherited, Hosts: only(hosts, some)}
	})
}

// readValues reads entries whose keys are the user's own.
func readValues[T any](entries []entry, read func(node) (T, error)) (map[string]T, error) {
	values := make(map[string]T, len(entries))
	for _, e := range entries {
		value, err := read(e.value)
		if err != nil {
			return nil, err
		}
		values[e.key.Value] = value
	}
	return values, nil
}

func only[T any](all map[string]T, entries []entry) map[string]T {
	some := make(map[string]T, len(entries))
	for _, e := range entries {
		some[e.key.Value] = all[e.key.Value]
	}
	return some
}
