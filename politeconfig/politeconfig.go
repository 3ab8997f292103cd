// Package politeconfig reads the settings of a [polite.Transport] from YAML or
// JSON:
//
//	default:
//	  max_in_flight: 16
//	hosts:
//	  api.example.com:
//	    rates: [10/s, 5000/h sliding]
//	    max_pause: 65m
//	    keys: trusted
//	    partition: header:Authorization
//
// The keys are the fields of [polite.Config] and [polite.Policy] that are not
// code, in any letter case and with any separator between their words. A key
// with no value counts as left out, and a lone value as a list of one. CRLF, a
// byte-order mark, anchors and << are fine. An unknown or duplicate key is an error.
//
//	default              a policy
//	hosts                a policy for each host
//	store_timeout        a duration, such as 250ms or "1 hour"
//	fleet_size           a number
//	fail_closed, fail_open
//	                     true, or false for the store's default
//
// A policy has:
//
//	rates, total_rates   rates as [polite.ParseRate] reads them, or none
//	routes               rates for each pattern, or none
//	costs                costs such as 5 or "100 units" for each pattern, or none
//	safe_retry           patterns such as "POST /search", or none
//	partition            header:NAME, query:NAME, json:FIELD, or none
//	group, key_header    a name
//	max_in_flight, max_queue, max_attempts, max_faults
//	                     a number, or unlimited
//	max_pause, max_wait, attempt_timeout
//	                     a duration, or unlimited
//	min_backoff, max_backoff
//	                     a duration
//	spread, reserve      a share such as 0.2 or 20%, or none
//	retry_budget         a share, or unlimited
//	outage_after         a number, or never
//	refusal_statuses     status codes, or none
//	learning             all, headers or off
//	scope                inferred or host
//	bodies               read or ignored
//	keys                 sent, trusted or off
//
// Zero never stands for the default, as it does in Go: a spread or reserve of 0
// is none, and any other 0 is an error.
//
// A JSON field may be nested, as in json:user.id. It is looked for in the first
// MiB of the body, all of which is still sent. Calls that lack the header,
// parameter or field share one quota.
package politeconfig

import (
	"errors"
	"fmt"
	"regexp"
	"sort"

	"github.com/polite/polite"
)

// Parse returns the settings in text, which [polite.New] and
// [polite.Transport.Update] will accept. What is code, such as the Logger or the
// Store, is for the caller to add. Text that is blank or all comments is an error,
// so that reloading a file that is being rewritten does not drop every limit.
//
// An error gives the line, the text and the cause, but leaves out text that
// looks like a credential. A syntax error has no text, and its line can be the one
// before, or where the enclosing block begins. These are refused:
//
//   - more than 256 KiB;
//   - more than 16 levels of nesting;
//   - more than 500 patterns under one key;
//   - more than 50,000 keys and values, where an alias counts as all that it
//     stands for, and the default counts again for each host.
//
// Each of routes, costs and safe_retry has at most 500 patterns.
func Parse(text []byte) (polite.Config, error) {
	cfg, err := parse(text)
	if err != nil {
		return polite.Config{}, fmt.Errorf("politeconfig: %w", err)
	}
	return cfg, nil
}

func parse(text []byte) (polite.Config, error) {
	root, err := readDocument(text)
	if err != nil {
		return polite.Config{}, err
	}
	settings, err := root.settings()
	if err != nil {
		return polite.Config{}, err
	}
	if err := checkInheritedSize(settings); err != nil {
		return polite.Config{}, err
	}
	// The hosts come last, since they are checked with what they inherit.
	sort.SliceStable(settings, func(i, j int) bool { return !settings[i].is("hosts") && settings[j].is("hosts") })

	var cfg polite.Config
	for _, s := range settings {
		if err := readSetting(configFields(&cfg), s); err != nil {
			return polite.Config{}, err
		}
		if cfg.FailClosed && cfg.FailOpen {
			return polite.Config{}, s.key.errorf("fail_closed and fail_open are both true; keep one")
		}
	}
	return cfg, nil
}

// checkInheritedSize bounds the work of the core, which compiles the default
// anew for each host.
func checkInheritedSize(settings []entry) error {
	var total, inherited, hosts int
	for _, s := range settings {
		size, err := s.value.size()
		if err != nil {
			return err
		}
		total += size
		switch {
		case s.is("default"):
			inherited = size
		case s.is("hosts"):
			entries, _ := s.value.entries(verbatim) // a fault is reported when they are read
			hosts = len(entries)
		}
	}
	if int64(total)+int64(inherited)*int64(hosts) > maxValues {
		return fmt.Errorf("with the default counted for each of %d hosts, there are more than %d keys and values", hosts, maxValues)
	}
	return nil
}

var (
	// goField matches how the core's errors begin: with the field's name in Go.
	goField = regexp.MustCompile(`^polite: (Default\.|Hosts: )?(\w+(\[0\])?: )?`)

	// tokenInPath matches what a pasted webhook's or bot's URL would give away.
	tokenInPath = regexp.MustCompile(`[\w+-]{20,}`)
)

// check has the core judge cfg, so that its rules are not repeated here.
func check(cfg polite.Config) error {
	if _, err := polite.New(cfg); err != nil {
		cause := goField.ReplaceAllString(err.Error(), "")
		return errors.New(tokenInPath.ReplaceAllString(cause, "..."))
	}
	return nil
}

// checkTogether checks entries that may each be valid and yet conflict, and
// blames the first that cannot join those before it.
func checkTogether(entries []entry, configOf func([]entry) polite.Config) error {
	if len(entries) == 0 || check(configOf(entries)) == nil {
		return nil
	}
	checkThrough := func(i int) error { return check(configOf(entries[:i+1])) }
	first := sort.Search(len(entries), func(i int) bool { return checkThrough(i) != nil })
	return entries[first].key.errorf("%w", checkThrough(first))
}
