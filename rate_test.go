package polite

import (
	"encoding/json"
	"flag"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// typedRates gives each rate with the ways people write it, String's first.
func typedRates() map[Rate][]string {
	const day = 24 * time.Hour
	return map[Rate][]string{
		PerSecond(10): {
			"10/s", "10 per second", "10 rps", "10QPS", "10r/s", "10 req/sec", "10 a second", " 10 / S\r\n",
			"10\u00a0per\u202fsecond", "\ufeff10/s\u200b", `"10/s"`, "'10/s'", "10/1s", "10/1000ms", "10.0/s", "010/s",
			"10 requests every second.", "10 API calls per second", "10x a second", "10 p/s", "10 req. per sec", "10 times each second",
		},
		PerMinute(60):                        {"60/min", "60 RPM", "60r/m", "60/60s", "60 in 1 minute"},
		PerHour(5000):                        {"5000/h", "5000/1h", "5k an hour", "5kreq/h", "5 thousand/hr", "5,000 rph"},
		PerHour(1500):                        {"1500/h", "1.5k/h", "1,500.0/h"},
		PerHour(2e6):                         {"2000000/h", "2M/h", "2 million per hour", "2,000,000/h"},
		{N: 1000, Per: day}:                  {"1000/day", "1,000/day", "1_000/d", "1 000/day", "1\u202f000/day", "1’000/day", "1000/24h", "1K RPD"},
		{N: 1, Per: 7 * day}:                 {"1/7 days", "1 a week"},
		{N: 1, Per: 2 * time.Second}:         {"1/2s", "0.5/s", ".5 rps", "0.500/s"},
		{N: 5, Per: 2 * time.Second}:         {"5/2s", "2.5/s", "2.5000/s"},
		{N: 7, Per: 90 * time.Minute}:        {"7/90min", "7/1h30m", "7/1.5h", "7 per 1 hour 30 minutes", "7/1h30m0s"},
		{N: 1, Per: 250 * time.Microsecond}:  {"1/250us", "1/250µs"},
		{N: 100, Per: 15 * time.Minute}:      {"100/15min", "100 requests per 15 minutes", "100 per 15-minute window"},
		{N: 2, Per: time.Second, Burst: 40}:  {"2/s burst 40", "2r/s burst=40", "2/s, Burst: 40", "2 rps (burst 40)", "2/s with a burst of 40", "2/1s burst40"},
		{N: 5, Per: time.Second, Unit: "kb"}: {"5 kb/s", "5KB/s"},

		{N: 30000, Per: time.Minute, Unit: "tokens"}:              {"30000 tokens/min", "30k TPM", "30ktpm", "30kTokens/min", "30,000 Tokens per minute"},
		{N: 8, Per: time.Minute, Unit: "input-tokens"}:            {"8 input-tokens/min", "8 ITPM", "8 input tokens per minute"},
		{N: 8, Per: time.Minute, Unit: "Tokens"}:                  {`8 "Tokens"/min`},
		{N: 90000, Per: time.Minute, Unit: "tokens", Burst: 1000}: {"90000 tokens/min burst 1000", "90k tpm burst 1k"},
		{N: 5000, Per: time.Hour, Window: SlidingWindow}:          {"5000/h sliding", "5000/h (rolling window)", "5000/h; SLIDING-WINDOW"},
		{N: 9, Per: day, Window: FixedWindow}:                     {"9/day fixed", "9 a day, fixed window", "9 per calendar day"},

		{N: 10000, Per: day, Unit: "units", Window: FixedWindow, Zone: "America/Los_Angeles"}: {
			"10000 units/day fixed America/Los_Angeles", "10,000 UNITS PER DAY FIXED AMERICA/LOS_ANGELES",
			"10k units/24h fixed america/los angeles", "10000 units/day (America/Los_Angeles), fixed",
			"10000 units/day America/Los Angeles fixed", "10000 units/day fixed tz=America/Los_Angeles",
			"10000 units a day, fixed, resets at midnight in America/Los_Angeles time.",
		},
		{N: 5000, Months: 1, Window: FixedWindow}: {
			"5000/month fixed", "5,000 requests per month, fixed", "5k a Month FIXED", "5000/1mo fixed", "5000 per calendar month",
		},
		{N: 5, Months: 3, Window: FixedWindow}:                                 {"5/3 months fixed", "5 per quarter fixed"},
		{N: 5, Months: 12, Window: FixedWindow, Zone: "Etc/GMT+5"}:             {"5/12 months fixed Etc/GMT+5", "5/year fixed etc/gmt+5"},
		{N: 5, Months: 1, Window: FixedWindow, Zone: "America/Port-au-Prince"}: {"5/month fixed America/Port-au-Prince", "5/mo fixed america/port-au-prince"},
		{N: 5, Per: 7 * day, Window: FixedWindow, Zone: "US/Pacific"}:          {"5/7 days fixed US/Pacific", "5/week fixed us/pacific"},
		{N: 5, Per: time.Hour, Window: FixedWindow, Zone: "UTC"}:               {"5/h fixed UTC", "5/h fixed (utc)", "5/h GMT fixed"},
	}
}

// refusedRates gives bad text with a part of its error.
func refusedRates() map[string]string {
	return map[string]string{
		"":                                      "expected a positive number",
		"fast":                                  "expected a positive number",
		"-1/s":                                  "expected a positive number",
		"0/s":                                   "leave the rate out",
		"10":                                    `expected a period, as in "10/s"`,
		"10 s":                                  "expected a period",
		"10-20/s":                               "expected a period",
		"10 requests max a day":                 `at "max a day"`,
		"10/":                                   "expected a unit of time",
		"10/60":                                 "expected a unit of time",
		"10/-1s":                                "expected a unit of time",
		"10/fortnight":                          "expected a unit of time",
		"10/month":                              "give the period in days",
		"10 per 2 years":                        "give the period in days",
		"10/month sliding":                      "only a fixed window can count them",
		"10/1.5 months fixed":                   "a whole number of them",
		"10/1 month 2 days fixed":               "a whole number of them",
		"10/11 years fixed":                     "up to 120",
		"10/day fixed PST":                      "full name such as America/Los_Angeles",
		"10/day fixed EST":                      "full name",
		"10/day pst":                            "full name",
		"10/day fixed Pacific Time":             "full name",
		"10/day fixed UTC+2":                    "full name",
		"10/day fixed -08:00":                   "full name",
		"10/day fixed Local":                    "full name",
		"10/day fixed America/Seattle":          "unknown time zone America/Seattle",
		"10/day fixed America/Argentina":        "America/Argentina",
		"10/day fixed Europe/../UTC":            "full name",
		"10/day Europe/Berlin":                  "only a fixed window has a time zone",
		"10/day sliding Europe/Berlin":          "only a fixed window has a time zone",
		"10/h fixed Europe/Berlin":              "whole days or months",
		"10/day fixed Europe/Berlin Asia/Tokyo": `at "Asia/Tokyo"`,
		"10/day resets at midnight":             `at "resets at midnight"`,
		"10/0s":                                 "above zero",
		"10/0.5ns":                              "whole number of nanoseconds",
		"1,5/s":                                 "write decimals with a point",
		"0,500/s":                               "ambiguous",
		"1234,567/s":                            "ambiguous",
		"10 20/s":                               "ambiguous",
		"1.000,5/s":                             "ambiguous",
		"1.000.000/day":                         "ambiguous",
		"1.000/s":                               "write 1000 for thousands, or 1.0000 for decimals",
		"1/1.500s":                              "ambiguous",
		"1e3/s":                                 "write its digits out",
		"0x10/s":                                "write its digits out",
		"1B/day":                                "billion or bytes",
		"10 TPS":                                "transactions or tokens",
		"9223372036854775808/s":                 "too large",
		"0.00000000001/s":                       "too many decimals",
		"1/200000d":                             "too long",
		"2.5/s sliding":                         "a window holds a whole number",
		"10/s burst":                            "expected a positive number",
		"10/s burst 1.5":                        "whole number",
		"10/s burst 2 burst 3":                  `at "burst 3"`,
		"10/s sliding fixed":                    `at "fixed"`,
		"10/s burst 2 sliding":                  "drop one of the two",
		"10/s, 100/min":                         "second rate",
		"10/s/user":                             `at "/user"`,
		`10 "a b"/s`:                            "field Unit",
		"10/s\xff":                              "expected the end",
		strings.Repeat("1", 1<<10):              "1024 bytes long",
	}
}

func TestParseRate(t *testing.T) {
	for want, texts := range typedRates() {
		assert.Equal(t, texts[0], want.String())
		for _, text := range texts {
			got, err := ParseRate(text)
			if assert.NoError(t, err) {
				assert.Equal(t, want, got, "%q", text)
			}
		}
	}
}

func TestParseRateNamesTheCause(t *testing.T) {
	for text, want := range refusedRates() {
		got, err := ParseRate(text)
		assert.ErrorContains(t, err, want, "%q", text)
		assert.Zero(t, got)
	}
}

func requireRateRoundTrip(t *testing.T, r Rate) {
	t.Helper()
	text, err := r.MarshalText()
	require.NoError(t, err)
	var back Rate
	require.NoError(t, back.UnmarshalText(text))
	require.Equal(t, r, back, "%s", text)
}

func TestRateRoundTrip(t *testing.T) {
	// Most of these units mean something else to the parser.
	units := append(strings.Fields("tokens token Tokens requests per a k m b x api input rpm tps ktpm burst sliding 000 5 e3 k9 - _ Größe 点"),
		"", strings.Repeat("U", maxUnitLen))
	rnd := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		r := Rate{
			N:      max(1, math.MaxInt>>rnd.IntN(64)),
			Per:    max(1, time.Duration(math.MaxInt64)>>rnd.IntN(64)),
			Unit:   units[rnd.IntN(len(units))],
			Window: Window(rnd.IntN(3)),
		}
		if step := []time.Duration{1, time.Millisecond, time.Second, time.Hour}[rnd.IntN(4)]; r.Per > step {
			r.Per = r.Per.Truncate(step)
		}
		if r.Window == 0 {
			r.Burst = math.MaxInt >> rnd.IntN(64)
		}
		requireRateRoundTrip(t, r)
	}
}

func TestRateAsFlag(t *testing.T) {
	var r, unset Rate
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.TextVar(&r, "rate", PerSecond(1), "")
	flags.TextVar(&unset, "other", Rate{}, "")
	assert.Equal(t, "1/s", flags.Lookup("rate").DefValue)
	assert.Empty(t, flags.Lookup("other").DefValue)

	require.NoError(t, flags.Parse([]string{"-rate", "100/min"}))
	assert.ErrorContains(t, flags.Parse([]string{"-rate", "100"}), "expected a period")
	assert.Equal(t, PerMinute(100), r, "bad text leaves the rate alone")
}

func TestRateAsJSON(t *testing.T) {
	rates := []Rate{PerHour(5), {}}
	text, err := json.Marshal(rates)
	require.NoError(t, err)
	assert.JSONEq(t, `["5/h", ""]`, string(text))

	back := []Rate{PerSecond(1), PerSecond(1)}
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, rates, back)

	_, err = json.Marshal(Rate{N: 5})
	assert.ErrorContains(t, err, "field Per")
	assert.Equal(t, "5/0s", Rate{N: 5}.String())
}

func FuzzParseRate(f *testing.F) {
	for _, texts := range typedRates() {
		f.Add(texts[len(texts)-1])
	}
	for text := range refusedRates() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRate(text); err == nil {
			require.NoError(t, r.validate())
			requireRateRoundTrip(t, r)
		}
		if r := (Rate{N: 123, Per: time.Hour, Unit: text}); r.validate() == nil {
			requireRateRoundTrip(t, r)
		}
	})
}

func TestRateConstructors(t *testing.T) {
	assert.Equal(t, Rate{N: 3, Per: time.Second}, PerSecond(3))
	assert.Equal(t, Rate{N: 3, Per: time.Minute}, PerMinute(3))
	assert.Equal(t, Rate{N: 3, Per: time.Hour}, PerHour(3))
}

func TestRateValidateNamesTheField(t *testing.T) {
	for want, r := range map[string]Rate{
		"N is 0":                 {Per: 1},
		"N is -1":                {N: -1, Per: 1},
		"Per is 0s":              {N: 1},
		"Per is -1s":             {N: 1, Per: -time.Second},
		"Burst is -1":            {N: 1, Per: 1, Burst: -1},
		"Burst is 2, but":        {N: 1, Per: 1, Burst: 2, Window: FixedWindow},
		"Window is 3":            {N: 1, Per: 1, Window: 3},
		"Window is -1":           {N: 1, Per: 1, Window: -1},
		`Unit is "a b"`:          {N: 1, Per: 1, Unit: "a b"},
		`Unit is "a/"`:           {N: 1, Per: 1, Unit: "a/"},
		"Months takes its place": {N: 1, Per: 1, Months: 1, Window: FixedWindow},
		"120 months, not -1":     {N: 1, Months: -1, Window: FixedWindow},
		"only a fixed window":    {N: 1, Months: 1},
		"unknown time zone":      {N: 1, Months: 1, Window: FixedWindow, Zone: "Mars/Olympus"},
		"Unit is 65 bytes":       {N: 1, Per: 1, Unit: strings.Repeat("a", 65)},
	} {
		assert.ErrorContains(t, r.validate(), want)
	}
	assert.NoError(t, Rate{N: 1, Per: 1, Unit: "Input_tokens-2", Window: SlidingWindow}.validate())
}
