package politeconfig_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/politeconfig"
)

func failure(text string) string {
	_, err := politeconfig.Parse([]byte(text))
	return fmt.Sprint(err)
}

func TestErrorsInAPolicy(t *testing.T) {
	for text, want := range map[string]string{
		"max_pause: 3900":              `max_pause: "3900" has no unit`,
		"max_pause: 0s":                `max_pause: 0 has more than one meaning`,
		"max_pause: m":                 `max_pause: "m" is not a duration`,
		"max_pause: 5m burst 2":        `max_pause: "5m burst 2" is not a duration`,
		"max_pause: -5m":               `max_pause: "-5m" is not a duration`,
		"max_pause: [5m]":              `max_pause: a list is not a duration`,
		"max_paws: 5m":                 `"max_paws" is an unknown key here; expected rates, routes,`,
		"refusal_statusses: 503":       `"refusal_statusses" is an unknown key`,
		"fleet_size: 2":                `"fleet_size" is an unknown key here; it belongs at the top level`,
		"check_retry: x":               `"check_retry" is an unknown key here; it is code`,
		"max_queue: 0":                 `max_queue: 0 has more than one meaning`,
		"max_queue: 1.000":             `max_queue: "1.000" is not a whole number`,
		"max_queue: 1.5":               `max_queue: "1.5" is not a whole number`,
		"max_queue: 1e30":              `max_queue: "1e30" is not a whole number`,
		"max_queue: none":              `max_queue: "none" is not a whole number from 1 to 2147483647 ("unlimited" is also allowed)`,
		"retry_budget: 0":              `retry_budget: 0 has more than one meaning`,
		"reserve: 0,2":                 `reserve: "0,2" is not a share`,
		"reserve: NaN":                 `reserve: "NaN" is not a share`,
		"reserve: 20":                  `reserve: 20 is not a share below 1`,
		"keys: trustd":                 `keys: "trustd" is not sent, trusted or off`,
		"rates: 10":                    `rates: rate "10": expected a period`,
		"rates: [1,000/day]":           `rates: rate "1": expected a period`,
		"rates: 10/s, 100/min":         `rates: rate "10/s, 100/min": "100/min" looks like a second rate`,
		"rates: {n: 10}":               `rates: a mapping is not a rate`,
		"refusal_statuses: 200":        `refusal_statuses: 200 is not from 400 to 599`,
		"refusal_statuses: 502,503":    `refusal_statuses: "502,503" is not a status code`,
		"routes: {users: 1/s}":         `routes: route "users": the path must start with "/"`,
		"rates: 5/month":               `rates: rate "5/month": months vary in length`,
		"rates: 5/day fixed PST":       `rates: rate "5/day fixed PST": time zone "PST" is not UTC or a full name`,
		"costs: 5":                     `costs: expected keys with values`,
		"costs: {search: 5}":           `costs: route "search": the path must start with "/"`,
		"costs: {/a: -1}":              `costs: cost "-1": at "-1": expected a number of 0 or more`,
		"costs: {/a: 1.5}":             `costs: cost "1.5": the amount must be a whole number`,
		"costs: {/a: 5/s}":             `costs: cost "5/s": at "/s": expected the end`,
		"costs: {/a: {units: 5}}":      `costs: a mapping is not a cost`,
		"costs: {/a: [1,500 tokens]}":  `costs: a comma in a list begins a new cost`,
		"costs: {/a: [1, 2]}":          `is a second cost in the same unit`,
		"safe_retry: true":             `safe_retry: expected a pattern such as "POST /search"`,
		"safe_retry: POST /a, POST /b": `safe_retry: this looks like several patterns`,
		"safe_retry: /a /b":            `safe_retry: this looks like several patterns`,
		"safe_retry: POST /{":          `safe_retry: route "POST /{"`,
		"min_backoff: 10":              `min_backoff: "10" has no unit`,
		"max_backoff: unlimited":       `max_backoff: "unlimited" is not a duration`,
		"max_wait: 0s":                 `max_wait: 0 has more than one meaning`,
		"routes: [/a]":                 `routes: expected keys with values`,
		"partition: Authorization":     `partition: expected header:NAME, query:NAME, json:FIELD or none`,
		"partition: json:a..b":         `partition: expected the name of one field`,
		"partition: {query: [a, b]}":   `partition: expected the name of one parameter`,
		"group: [a]":                   `group: a list is not a name`,
		"group: !env GROUP":            `a tag such as !include or !env is not understood`,
		"group: !!binary aGk=":         `a tag such as`,
		"MAX-FAULTS: 2":                `"MAX-FAULTS" is a duplicate of the key on line 3`,
		"partition: header: X-Tenant":  `mapping values are not allowed in this context; look there and just above for`,
	} {
		got := failure("hosts:\n  api.test:\n    max_faults: 1\n    " + text)
		assert.Regexp(t, `^politeconfig: (not YAML or JSON: )?line 4: `, got)
		assert.Contains(t, got, want)
	}
}

func TestErrorsInAFile(t *testing.T) {
	for text, want := range map[string]string{
		"\nrates: 10/s":                                                  `line 2: "rates" is an unknown key here; it belongs under "default" or a host`,
		"api2.example.com:\n  rates: 10/s":                               `line 1: "api2.example.com" is an unknown key here; expected default, hosts,`,
		"fail_closed: yes\nfail_open: yes":                               `line 2: fail_closed and fail_open are both true`,
		"default:\n  min_backoff: 5s\n  max_backoff: 2s":                 `line 3: max_backoff: min_backoff, 5s, is above max_backoff, 2s`,
		"default:\n  costs: {/a: [1 unit, 2 units]}\n  rates: 5 units/s": `is a second cost in the same unit`,
		"fail_closed: maybe":                                             `line 1: fail_closed: "maybe" is not true or false`,
		"hosts:\n  a.test:\n  rates: 1/s":                                `line 3: hosts: "rates" is a setting, not a host`,
		"hosts:\n  a.test:\n  a.test:":                                   `line 3: hosts: "a.test" is a duplicate of the key on line 2`,
		"hosts:\n  a.test:\n  A.test:\n  b:":                             `line 3: hosts: hosts "A.test" and "a.test" are the same`,
		"hosts:\n  b.test:\n  a.test/v1:":                                `line 3: hosts: host "a.test" has a path`,
		"hosts:\n  *.a.test: {}":                                         `a host such as "*.example.com" needs quotes`,
		"hosts:\n  [a, b]: {}":                                           `line 2: hosts: a key must be text`,
		"hosts:\n\ta.test: {}":                                           `line 2: found character that cannot start any token; indent with spaces`,
		"default:\n  max_queue:5":                                        `line 2: default: expected keys with values`,
		"default: {}\n---\nhosts: {}":                                    `line 3: a second document begins here`,
		"default: {group: caf\xe9 }":                                     `save the file as UTF-8`,
		"\ufeff\r\n":                                                     `the text is empty`,
		"[]":                                                             `line 1: expected keys with values`,
		"{\"hosts\"\n:{},\n\t\"Hosts\": {}}":                             `line 3: "Hosts" is a duplicate of the key on line 1`,
		"{\"Default\":\n{\"MaxPause\":3900}}":                            `line 2: max_pause: "3900" has no unit`,

		"default:\n  routes:\n    /a/{x}:\n    /{y}/b:\n    /c:":               `line 4: routes: route "/{y}/b": pattern "/{y}/b" conflicts`,
		"hosts:\n  a: {group: g}\ndefault: {group: g, max_queue: 2}\nother: 1": `line 4: "other" is an unknown key`,
		"hosts:\n  a: {group: g, max_queue: 3}\ndefault: {group: g}":           `line 2: hosts: Hosts["a"].MaxQueue: differs from the rest of group "g"`,
	} {
		assert.Contains(t, failure(text), want)
	}
}

func TestErrorsQuoteNoSecret(t *testing.T) {
	const token = "sk_live_4eC39HqLyjWDarjtT1zdp7dc"
	placed := func(secret string, places ...string) {
		for _, place := range places {
			got := failure(strings.ReplaceAll(place, "§", secret))
			assert.Contains(t, got, "politeconfig: ", place)
			assert.NotContains(t, got, secret[len(secret)-6:], place)
		}
	}
	// A short one can be told only by where it is.
	for _, secret := range []string{token, "hunter2"} {
		placed(secret, "§", "API_KEY=§", "api_key: §", "password: *§", "bad: 1 # §", `{"bad": 1, "token": "§"}`,
			"https://user:§@a.test: {}", "hosts: {'https://user:§@a.test': {}}", "hosts: {'a.test?key=§': {}}",
			"hosts: {'u:§@a.test': {}, 'u:§@a.test': {}}", "hosts: {a.test: §}", "default: {routes: {'/a?key=§': 1/s}}",
			"default: {keys: §}", "default: {keys: [§]}", "default: {key_header: 'Authorization: §'}",
			"default: {partition: §}", "default: {partition: Bearer §}", "default: {partition: 'query:key=§'}",
			"default: {partition: 'header:Authorization: Bearer §'}", "default: {partition: {Authorization: §}}",
			"default: {max_queue: Bearer §}", "default: {rates: 'redis://:§@a.test'}", "store: redis://:§@a.test")
	}
	placed(token, "§: 1", "fleet_size: §", "fail_closed: §", "store_timeout: §", "default: {rates: [§]}",
		"default: {rates: 10/s §}", "default: {reserve: §}", "default: {refusal_statuses: §}",
		"default: {costs: {/a: §}}", "default: {costs: {/a: 5 x §}}", "default: {safe_retry: §}", "default: {safe_retry: '/a?key=§'}",
		"default: {rates: 1/day fixed §}", "default: {routes: {'https://hooks.test/§': 1/s}}")
}

// lines repeats format with each number below n.
func lines(format string, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, format+"\n", i)
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	laughs := "l0: &l0 [a, a]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("l%d: &l%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*l%d,", i), 20))
	}
	routes := func(n int) string { return "default:\n  routes:\n" + lines("    /r%d/:", n) }

	for _, c := range []struct{ text, want string }{
		{"{} " + strings.Repeat("#", 256<<10-3), "<nil>"},
		{strings.Repeat("#", 256<<10+1), "262145 bytes long, and the most is 262144"},
		{nested(16), "expected keys with values"},
		{nested(17), "line 1: the nesting is more than 16 levels deep"},
		{nested(100_000), "the nesting is more than 16 levels deep"},
		{"default: &a {<<: *a}", "the nesting is more than 16 levels deep"},
		{laughs, "with aliases expanded, there are more than 50000 keys and values"},
		{routes(500), "<nil>"},
		{"default:\n  safe_retry:\n" + lines("  - /r%d", 501), "safe_retry: there are 501 routes"},
		{routes(501), "there are 501 routes, and the most is 500"},
		{"hosts:\n" + lines("  h%d.test: {rates: 1/s}", 2000), "<nil>"},
		{routes(100) + "hosts:\n" + lines("  h%d.test:", 2000), "with the default counted for each of 2000 hosts"},
	} {
		assert.Contains(t, failure(c.text), c.want, "%.40s", c.text)
	}
}
