package politeconfig_test

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politeconfig"
)

const sampleHost = "api.example.com"

func sample(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(text)
}

func parse(t *testing.T, text string) polite.Config {
	t.Helper()
	cfg, err := politeconfig.Parse([]byte(text))
	require.NoError(t, err, text)
	return cfg
}

// assertIsSample checks that text says what the files in testdata do.
func assertIsSample(t *testing.T, text string) {
	t.Helper()
	cfg := parse(t, text)
	p := cfg.Hosts[sampleHost]
	require.NotNil(t, p.Partition)
	p.Partition = nil // functions cannot be compared
	cfg.Hosts[sampleHost] = p

	assert.Equal(t, polite.Config{
		StoreTimeout: 400 * time.Millisecond, FleetSize: 8, FailClosed: true,
		Default: polite.Policy{MaxInFlight: 16},
		Hosts: map[string]polite.Policy{
			sampleHost: {
				Rates: []polite.Rate{polite.PerSecond(10), {N: 5000, Per: time.Hour, Window: polite.SlidingWindow}},
				Routes: map[string][]polite.Rate{
					"POST /v1/items/{id}": {{N: 1, Per: time.Second, Burst: 5}},
					"GET /search":         {},
				},
				Costs: map[string][]polite.Cost{
					"GET /search":    {{N: 100, Unit: "units"}},
					"POST /v1/batch": {{N: 5}, {N: 2000, Unit: "tokens"}},
				},
				SafeRetry: []string{"POST /search"}, MinBackoff: 10 * time.Millisecond, MaxBackoff: 2 * time.Second, MaxWait: 200 * time.Millisecond,
				TotalRates: []polite.Rate{polite.PerSecond(100)}, Group: "example",
				MaxInFlight: 4, MaxQueue: 2000, MaxPause: 65 * time.Minute,
				Learning: polite.LearnHeaders, Spread: 0.5, Reserve: 0.2, Scope: polite.ScopeHost,
				OutageAfter: 12, RetryBudget: 0.25, MaxAttempts: 6, MaxFaults: 2, AttemptTimeout: 30 * time.Second,
				RefusalStatuses: []int{503, 529}, Bodies: polite.BodiesIgnored,
				Keys: polite.KeysTrusted, KeyHeader: "X-Request-Id",
			},
			"*.example.org": {Rates: []polite.Rate{
				{N: 2, Per: time.Second, Burst: 40},
				{N: 10000, Unit: "units", Per: 24 * time.Hour, Window: polite.FixedWindow, Zone: "America/Los_Angeles"},
				{N: 5000, Months: 1, Window: polite.FixedWindow},
			}},
		},
	}, cfg)
}

// A field that is added to Config or Policy fails here until a file can set it,
// under its own name, unless it is code.
func TestEveryFieldIsCovered(t *testing.T) {
	cfg := parse(t, sample(t, "every.json"))
	for _, settings := range []reflect.Value{reflect.ValueOf(cfg), reflect.ValueOf(cfg.Hosts[sampleHost])} {
		for field, value := range settings.Fields() {
			switch {
			case field.Name == "FailOpen": // which cannot be set together with FailClosed
				assert.True(t, parse(t, "FailOpen: true").FailOpen)
			case value.IsZero():
				_, err := politeconfig.Parse([]byte(field.Name + ": x"))
				assert.ErrorContains(t, err, "it is code", "testdata does not set %s", field.Name)
				assert.Contains(t, []reflect.Kind{reflect.Func, reflect.Interface, reflect.Pointer}, value.Kind(), field.Name)
			default:
				assert.Contains(t, sample(t, "every.json"), `"`+field.Name+`"`)
			}
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	saves := map[string]func(string) string{
		"clean":            func(s string) string { return s },
		"CRLF":             func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"byte-order mark":  func(s string) string { return "\ufeff" + s },
		"no final newline": strings.TrimSpace,
		"trailing blanks":  func(s string) string { return strings.ReplaceAll(s, "\n", " \t\n\n") },
	}
	for name, save := range saves {
		t.Run(name, func(t *testing.T) {
			assertIsSample(t, save(sample(t, "every.yaml")))
			assertIsSample(t, save(sample(t, "every.json")))
		})
	}
	t.Run("UTF-16", func(t *testing.T) {
		var text []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + sample(t, "every.yaml"))) {
			text = append(text, byte(unit), byte(unit>>8))
		}
		assertIsSample(t, string(text))
	})
	t.Run("document marks", func(t *testing.T) {
		assertIsSample(t, "---\n"+sample(t, "every.yaml")+"---\n")
	})
}

func TestKeysInAnyCaseWithAnySeparator(t *testing.T) {
	key := regexp.MustCompile(`(?m)^ *[a-z_]+:`)
	for _, separator := range []string{"", "-", " ", ".", "__", "\u2013"} {
		assertIsSample(t, key.ReplaceAllStringFunc(sample(t, "every.yaml"), func(name string) string {
			return strings.ToUpper(strings.ReplaceAll(name, "_", separator))
		}))
	}
}

func TestJSONThatIsNotYAML(t *testing.T) {
	for _, text := range []string{
		"\t{\"default\":\t{\"group\":\"a\\/b\"}}\n\t\n",
		`{"default": {"group": "\ud83d\ude00 \"q\" \\/ \u0000\b\f\n\r\t\u2028."}}`,
		"{\"default\"\n\t:\n\t{\"group\"\r\n: \"a\x7f\u0085\u2028b # c: d\"}}",
	} {
		var want struct{ Default struct{ Group string } }
		require.NoError(t, json.Unmarshal([]byte(text), &want))
		assert.Equal(t, want.Default.Group, parse(t, text).Default.Group)
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	type policy = polite.Policy
	for text, want := range map[string]policy{
		"rates: 10/s":                   {Rates: []polite.Rate{polite.PerSecond(10)}},
		"rates: 1,000 requests an hour": {Rates: []polite.Rate{polite.PerHour(1000)}},
		"rates: None":                   {Rates: []polite.Rate{}},
		"rates: []":                     {Rates: []polite.Rate{}},
		"rates:":                        {},
		"routes: none":                  {Routes: map[string][]polite.Rate{}},
		"routes: {/a: , /b: 1/s}":       {Routes: map[string][]polite.Rate{"/a": {}, "/b": {polite.PerSecond(1)}}},
		"costs: none":                   {Costs: map[string][]polite.Cost{}},
		"costs: {/a: 0, /b: }":          {Costs: map[string][]polite.Cost{"/a": {{}}, "/b": {}}},
		"costs:\n    /a: 1,500 Tokens":  {Costs: map[string][]polite.Cost{"/a": {{N: 1500, Unit: "tokens"}}}},
		"costs: {/a: [1, 500 tokens]}":  {Costs: map[string][]polite.Cost{"/a": {{N: 1}, {N: 500, Unit: "tokens"}}}},
		"safe_retry: none":              {SafeRetry: []string{}},
		"safe_retry: [POST /a, /b/]":    {SafeRetry: []string{"POST /a", "/b/"}},
		"safe_retry: POST /a/{id}/find": {SafeRetry: []string{"POST /a/{id}/find"}},
		"min_backoff: 1 minute":         {MinBackoff: time.Minute},
		"max_wait: unlimited":           {MaxWait: -1},
		"refusal_statuses: 503":         {RefusalStatuses: []int{503}},
		"max_queue: '20'":               {MaxQueue: 20},
		"max_queue: 020":                {MaxQueue: 20},
		"max_queue: 20.0":               {MaxQueue: 20},
		"max_queue: 2e4":                {MaxQueue: 20_000},
		"max_queue: 20,000":             {MaxQueue: 20_000},
		"max_queue: 20_000":             {MaxQueue: 20_000},
		"max_queue: Unlimited":          {MaxQueue: -1},
		"max_queue: -1":                 {MaxQueue: -1},
		"max_queue: null":               {},
		"max_pause: 1h 5m":              {MaxPause: 65 * time.Minute},
		"max_pause: 1h5m0s":             {MaxPause: 65 * time.Minute},
		"max_pause: 65 Minutes":         {MaxPause: 65 * time.Minute},
		"max_pause: 1.5d":               {MaxPause: 36 * time.Hour},
		"max_pause: no limit":           {MaxPause: -1},
		"reserve: 20%":                  {Reserve: 0.2},
		"reserve: .2":                   {Reserve: 0.2},
		"reserve: 0":                    {Reserve: -1},
		"spread: none":                  {Spread: -1},
		"outage_after: never":           {OutageAfter: -1},
		"retry_budget: unlimited":       {RetryBudget: -1},
		"keys: KeysTrusted":             {Keys: polite.KeysTrusted},
		"keys: ' Sent '":                {Keys: polite.KeysSent},
		"keys: off":                     {Keys: polite.KeysOff},
		"learning: false":               {Learning: polite.LearnOff},
		"learning: all":                 {Learning: polite.LearnAll},
		"scope: inferred":               {Scope: polite.ScopeInferred},
		"bodies: read":                  {Bodies: polite.BodiesRead},
		"group: 007":                    {Group: "007"},
	} {
		assert.Equal(t, want, parse(t, "default:\n  "+text).Default, text)
	}
}

func TestNothingIsTheZeroConfig(t *testing.T) {
	for _, text := range []string{"{}", "# later\n{}", "default:\nhosts:\n"} {
		assert.Zero(t, parse(t, text), text)
	}
}

// This is what a reload may read while the file is being rewritten.
func TestTextWithoutSettingsIsAnError(t *testing.T) {
	for _, text := range []string{"", " \t\n", "# later\n", "\ufeff# a\r\n\r\n  # b", "---\n", "# a\n---\n# b\n...\n", "null", "~", `""`, "\xff\xfe"} {
		assert.Contains(t, failure(text), "the text is empty", "%q", text)
	}
}

func TestAliasesAndMerges(t *testing.T) {
	cfg := parse(t, `
hosts:
  a.test: &a {max_queue: 1, max_faults: 1}
  b.test: &b {max_queue: 2, max_attempts: 2}
  c.test: *a
  d.test:
    MaxFaults: 4
    <<: [*a, *b]
`)
	assert.Equal(t, cfg.Hosts["a.test"], cfg.Hosts["c.test"])
	assert.Equal(t, polite.Policy{MaxQueue: 1, MaxAttempts: 2, MaxFaults: 4}, cfg.Hosts["d.test"])
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f, "every.yaml"))
	f.Add(sample(f, "every.json"))
	f.Add("default: &a {<<: *a, partition: {json: a.b}}\n---\n")
	f.Fuzz(func(t *testing.T, text string) {
		cfg, err := politeconfig.Parse([]byte(text))
		if err == nil {
			_, err = polite.New(cfg)
			require.NoError(t, err, "Parse accepted what New does not")
			return
		}
		require.Zero(t, cfg)
		require.NotContains(t, err.Error(), "\n")
		if json.Valid([]byte(text)) && len(text) < 1000 { // YAML has no longer keys
			require.NotContains(t, err.Error(), "not YAML or JSON")
		}
	})
}
