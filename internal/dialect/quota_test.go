package dialect

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The responses are written to each convention, not recorded. All arrive at
// today(), and the readings are in the form that describe gives them.
var quotaTests = []struct {
	name, headers string
	want          []string
}{
	{"draft 3", `
		RateLimit-Limit: 900, 20;w=1, 900;w=3600;comment="a, b"
		RateLimit-Remaining: 4
		RateLimit-Reset: 70`,
		[]string{"Ratelimit-Remaining 4/900 in 1m10s±1s per 1h0m0s"}},
	{"draft 6", `
		RateLimit-Limit: 300
		RateLimit-Remaining: 280
		RateLimit-Reset: 44
		RateLimit-Policy: 9000;w=86400, 300;w=60`,
		[]string{"Ratelimit-Remaining 280/300 in 44s±1s per 1m0s"}},
	{"draft 7", `
		RateLimit: limit=80, remaining=0, reset=33
		RateLimit-Policy: 80;w=60`,
		[]string{"Ratelimit 0/80 in 33s±1s per 1m0s"}},
	{"draft 7 without remaining", `
		RateLimit: limit=25, reset=9`,
		nil},
	{"draft 7 twice", `
		RateLimit: limit=5, remaining=4, reset=1
		RateLimit: limit=90, remaining=2, reset=50`,
		[]string{
			"Ratelimit#2 2/90 in 50s±1s",
			"Ratelimit 4/5 in 1s±1s",
		}},
	{"draft 8", `
		RateLimit: "day";r=900;t=7200, "a,b;c"; r=3; t=9
		RateLimit: bare;r=50
		RateLimit-Policy: "a,b;c"; q=20; w=60; pk=:YQ==:
		RateLimit-Policy: "day";q=1000;w=86400;qu="requests", "unused";q=1;w=1`,
		[]string{
			"a,b;c 3/20 in 9s±1s per 1m0s",
			"bare 50/0",
			"day 900/1000 in 2h0m0s±1s per 24h0m0s",
		}},
	{"draft 8 units", `
		RateLimit: "up";r=0;t=14, "busy";r=0
		RateLimit-Policy: "up";q=5000;qu="content-bytes";w=30, "busy";q=5;qu="concurrent-requests"`,
		[]string{"up 0/5000 content-bytes in 14s±1s per 30s"}},
	{"draft 8 partitions", `
		RateLimit: "p";r=9;t=900;pk=:YQ==:, "p";r=1;t=5;pk=:Yg==:, "p";r=4;t=60;pk=:Yw==:`,
		[]string{"p 1/0 in 5s±1s"}},
	{"draft 8 equal by chance", `
		RateLimit: "a";r=4;t=1, "b";r=4;t=60`,
		[]string{
			"a 4/0 in 1s±1s",
			"b 4/0 in 1m0s±1s",
		}},
	{"proposed draft", `
		RateLimit: "burst";a=0;w=22;c=1
		RateLimit-Policy: "burst";q=90;w=60`,
		[]string{"burst 0/90 in 22s±1s per 1m0s"}},
	{"Hugging Face", `
		RateLimit: "api";r=489;t=189
		RateLimit-Policy: "fixed window";"api";q=500;w=300`,
		[]string{"api 489/500 in 3m9s±1s per 5m0s"}},
	{"GitHub", `
		X-RateLimit-Limit: 5000
		X-RateLimit-Remaining: 4700
		X-RateLimit-Reset: 1773492100
		X-RateLimit-Used: 300
		X-RateLimit-Resource: core`,
		[]string{"X-Ratelimit-Remaining 4700/5000 in 41m40s±1s"}},
	{"GitLab", `
		RateLimit-Limit: 120
		RateLimit-Remaining: 7000
		RateLimit-Reset: 1773489623
		RateLimit-Observed: 200
		RateLimit-Name: throttle_api
		RateLimit-ResetTime: Sat, 14 Mar 2026 12:00:23 GMT`,
		[]string{"Ratelimit-Remaining 7000/120 in 23s±1s"}},
	{"OpenAI", `
		x-ratelimit-limit-requests: 600
		x-ratelimit-remaining-requests: 599
		x-ratelimit-reset-requests: 100ms
		x-ratelimit-limit-tokens: 90000
		x-ratelimit-remaining-tokens: 60000
		x-ratelimit-reset-tokens: 1m0s
		x-ratelimit-limit-input-images: 50
		x-ratelimit-remaining-input-images: 49
		x-ratelimit-reset-input-images: 1.2s`,
		[]string{
			"X-Ratelimit-Remaining-Input-Images 49/50 input-images in 1.2s±1ms refills",
			"X-Ratelimit-Remaining-Requests 599/600 in 100ms±1ms refills",
			"X-Ratelimit-Remaining-Tokens 60000/90000 tokens in 1m0s±1s refills",
		}},
	{"Azure in seconds", `
		x-ratelimit-limit-requests: 5
		x-ratelimit-remaining-requests: 4
		x-ratelimit-reset-requests: 12
		x-ratelimit-renewalperiod-requests: 60`,
		[]string{"X-Ratelimit-Remaining-Requests 4/5 in 12s±1s per 1m0s refills"}},
	{"Azure in milliseconds", `
		x-ratelimit-limit-requests: 2500
		x-ratelimit-remaining-requests: 2499
		x-ratelimit-reset-requests: 24
		x-ratelimit-renewalperiod-requests: 60`,
		[]string{"X-Ratelimit-Remaining-Requests 2499/2500 in 24ms±1ms per 1m0s refills"}},
	{"Azure unknown", `
		x-ratelimit-limit-tokens: -1
		x-ratelimit-remaining-tokens: -1
		x-ratelimit-reset-tokens: 0
		x-ratelimit-remaining-requests: 119`,
		[]string{"X-Ratelimit-Remaining-Requests 119/0 refills"}},
	{"Azure Resource Manager", `
		x-ms-ratelimit-remaining-subscription-reads: 11999`,
		[]string{"X-Ms-Ratelimit-Remaining-Subscription-Reads 11999/0"}},
	{"Groq audio", `
		x-ratelimit-limit-audio-seconds: 7200
		x-ratelimit-remaining-audio-seconds: 7190
		x-ratelimit-reset-audio-seconds: 5s`,
		[]string{"X-Ratelimit-Remaining-Audio-Seconds 7190/7200 seconds in 5s±1s"}},
	{"Anthropic", `
		anthropic-ratelimit-requests-Limit: 30
		anthropic-ratelimit-requests-Remaining: 22
		anthropic-ratelimit-requests-Reset: 2026-03-14T12:00:16Z
		anthropic-ratelimit-output-tokens-Limit: 8000
		anthropic-ratelimit-output-tokens-Remaining: 8000
		anthropic-ratelimit-output-tokens-Reset: 2026-03-14T11:59:59Z
		anthropic-ratelimit-input-tokens-remaining: 0`,
		[]string{
			"Anthropic-Ratelimit-Input-Tokens-Remaining 0/0 input-tokens refills",
			"Anthropic-Ratelimit-Requests-Remaining 22/30 in 16s±1s refills",
			"Anthropic-Ratelimit-Output-Tokens-Remaining 8000/8000 output-tokens in -1s±1s refills",
		}},
	{"Mistral", `
		x-ratelimit-limit-req-10-second: 40
		x-ratelimit-remaining-req-10-second: 0
		x-ratelimit-limit-tokens-month: 20000000000
		x-ratelimit-remaining-tokens-month: 19999000000
		x-ratelimit-tokens-query-cost: 17`,
		[]string{
			"X-Ratelimit-Remaining-Req-10-Second 0/40 per 10s",
			"X-Ratelimit-Remaining-Tokens-Month 19999000000/20000000000 tokens per 720h0m0s",
		}},
	{"Discord", `
		X-RateLimit-Limit: 5
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 1773489692.500
		X-RateLimit-Reset-After: 2.5`,
		[]string{"X-Ratelimit-Remaining 0/5 in 2.5s±1ms"}},
	{"Shopify", `
		X-Shopify-Shop-Api-Call-Limit: 32/40`,
		[]string{"X-Shopify-Shop-Api-Call-Limit 8/40 refills"}},
	{"X", `
		x-rate-limit-Limit: 900
		x-rate-limit-Remaining: 880
		x-rate-limit-Reset: 1773490000
		x-user-limit-24hour-Limit: 20
		x-user-limit-24hour-Remaining: 0
		x-user-limit-24hour-Reset: 1773493200`,
		[]string{
			"X-User-Limit-24hour-Remaining 0/20 in 1h0m0s±1s per 24h0m0s",
			"X-Rate-Limit-Remaining 880/900 in 6m40s±1s",
		}},
	{"Reddit", `
		x-ratelimit-used: 4
		x-ratelimit-remaining: 596.0
		x-ratelimit-reset: 240`,
		[]string{"X-Ratelimit-Remaining 596/600 in 4m0s±1s"}},
	{"Docker Hub", `
		ratelimit-limit: 200;w=21600
		ratelimit-remaining: 76;w=21600`,
		[]string{"Ratelimit-Remaining 76/200 per 6h0m0s"}},
	{"Atlassian", `
		X-RateLimit-Limit: 100
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 2026-03-14T12:02Z
		RateLimit-Reason: jira-burst-based
		Beta-RateLimit: "app";r=0;t=800
		X-Beta-RateLimit-Remaining: 0`,
		[]string{"X-Ratelimit-Remaining 0/100 in 2m0s±1m0s"}},
	{"Okta concurrency", `
		X-Rate-Limit-Limit: 0
		X-Rate-Limit-Remaining: 0
		X-Rate-Limit-Reset: 1773489608`,
		nil},
	{"Brave Search, with no monthly limit", `
		X-RateLimit-Limit: 50, 0
		X-RateLimit-Policy: 50;w=1, 0;w=2678400
		X-RateLimit-Remaining: 49, 0
		X-RateLimit-Reset: 1, 1400000`,
		[]string{"X-Ratelimit-Remaining 49/50 in 1s±1s per 1s"}},
	{"Zendesk", `
		x-rate-limit: 700
		x-rate-limit-remaining: 699
		RateLimit-Limit: 700
		RateLimit-Remaining: 699
		RateLimit-Reset: 41
		zendesk-ratelimit-tickets-index: total=100; remaining=99; resets=41`,
		[]string{
			"Zendesk-Ratelimit-Tickets-Index 99/100 in 41s±1s",
			"Ratelimit-Remaining 699/700 in 41s±1s",
		}},
	{"HubSpot", `
		X-HubSpot-RateLimit-Max: 150
		X-HubSpot-RateLimit-Remaining: 0
		X-HubSpot-RateLimit-Interval-Milliseconds: 10000
		X-HubSpot-RateLimit-Daily: 500000
		X-HubSpot-RateLimit-Daily-Remaining: 420000`,
		[]string{
			"X-Hubspot-Ratelimit-Remaining 0/150 per 10s",
			"X-Hubspot-Ratelimit-Daily-Remaining 420000/500000 per 24h0m0s",
		}},
	{"Salesforce", `
		Sforce-Limit-Info: api-usage=310/20000, per-app-api-usage=260/250(appName=sample)`,
		[]string{
			"per-app-api-usage 0/250",
			"api-usage 19690/20000",
		}},
	{"Salesforce with a semicolon", `
		Sforce-Limit-Info: api-usage=19999/20000; per-app-api-usage=17/250(appName=sample)`,
		[]string{"api-usage 1/20000"}},
	{"express in two dialects", `
		X-RateLimit-Limit: 40
		X-RateLimit-Remaining: 19
		X-RateLimit-Reset: 1773489602
		RateLimit-Limit: 40
		RateLimit-Remaining: 19
		RateLimit-Reset: 1
		RateLimit-Policy: 40;w=2`,
		[]string{"Ratelimit-Remaining 19/40 in 1s±1s per 2s"}},
	{"express with draft 8", `
		X-RateLimit-Limit: 40
		X-RateLimit-Remaining: 19
		X-RateLimit-Reset: 1773489602
		RateLimit: "40-in-2sec"; r=19; t=1
		RateLimit-Policy: "40-in-2sec"; q=40; w=2`,
		[]string{"40-in-2sec 19/40 in 1s±1s per 2s"}},
	{"Kong", `
		X-RateLimit-Limit-Second: 5
		X-RateLimit-Remaining-Second: 4
		X-RateLimit-Limit-Minute: 60
		X-RateLimit-Remaining-Minute: 2
		RateLimit-Limit: 60
		RateLimit-Remaining: 2
		RateLimit-Reset: 31`,
		[]string{
			"X-Ratelimit-Remaining-Minute 2/60 in 31s±1s per 1m0s",
			"X-Ratelimit-Remaining-Second 4/5 per 1s",
		}},
	{"Kong with equal windows", `
		X-RateLimit-Limit-Second: 5
		X-RateLimit-Remaining-Second: 4
		X-RateLimit-Limit-Hour: 5
		X-RateLimit-Remaining-Hour: 4
		RateLimit-Limit: 5
		RateLimit-Remaining: 4
		RateLimit-Reset: 900`,
		[]string{
			"X-Ratelimit-Remaining-Hour 4/5 in 15m0s±1s per 1h0m0s",
			"X-Ratelimit-Remaining-Second 4/5 per 1s",
		}},
	{"Envoy", `
		X-RateLimit-Limit: 10, 10;window=60
		X-RateLimit-Remaining: 9
		X-RateLimit-Reset: 37`,
		[]string{"X-Ratelimit-Remaining 9/10 in 37s±1s per 1m0s"}},
	{"Mastodon", `
		X-RateLimit-Limit: 300
		X-RateLimit-Remaining: 299
		X-RateLimit-Reset: 2026-03-14T12:05:00.250000Z`,
		[]string{"X-Ratelimit-Remaining 299/300 in 5m0.25s±1ms"}},
	{"Linear", `
		X-RateLimit-Requests-Limit: 1500
		X-RateLimit-Requests-Remaining: 1499
		X-RateLimit-Requests-Reset: 1773489660500
		X-RateLimit-Complexity-Remaining: 249000`,
		[]string{
			"X-Ratelimit-Requests-Remaining 1499/1500 in 1m0.5s±1ms",
			"X-Ratelimit-Complexity-Remaining 249000/0 complexity",
		}},
	{"Sentry", `
		X-Sentry-Rate-Limit-Limit: 40
		X-Sentry-Rate-Limit-Remaining: 39
		X-Sentry-Rate-Limit-Reset: 1773489601
		X-Sentry-Rate-Limit-ConcurrentLimit: 25
		X-Sentry-Rate-Limit-ConcurrentRemaining: 0
		X-Concurrency-Limit-Remaining: 0`,
		[]string{"X-Sentry-Rate-Limit-Remaining 39/40 in 1s±1s"}},
	{"Datadog", `
		X-RateLimit-Limit: 300
		X-RateLimit-Remaining: 12
		X-RateLimit-Reset: 1800
		X-RateLimit-Period: 3600
		X-RateLimit-Name: logs`,
		[]string{"X-Ratelimit-Remaining 12/300 in 30m0s±1s per 1h0m0s"}},
	{"Riot", `
		X-App-Rate-Limit: 20:1,100:120
		X-App-Rate-Limit-Count: 97:120,1:1
		X-Method-Rate-Limit: 2000:60
		X-Method-Rate-Limit-Count: 1:60
		X-Rate-Limit-Type: application`,
		[]string{
			"X-App-Rate-Limit-Count:120 3/100 per 2m0s",
			"X-App-Rate-Limit-Count:1 19/20 per 1s",
			"X-Method-Rate-Limit-Count:60 1999/2000 per 1m0s",
		}},
	{"Strava", `
		X-RateLimit-Limit: 200,2000
		X-RateLimit-Usage: 3,2004
		X-ReadRateLimit-Limit: 100,1000
		X-ReadRateLimit-Usage: 3,40`,
		[]string{
			"X-Ratelimit-Usage#2 0/2000",
			"X-Readratelimit-Usage 97/100",
			"X-Ratelimit-Usage 197/200",
			"X-Readratelimit-Usage#2 960/1000",
		}},
	{"Xero", `
		X-MinLimit-Remaining: 0
		X-DayLimit-Remaining: 3100
		X-AppMinLimit-Remaining: 9800
		X-Rate-Limit-Problem: minute`,
		[]string{
			"X-Minlimit-Remaining 0/0 per 1m0s",
			"X-Daylimit-Remaining 3100/0 per 24h0m0s",
			"X-Appminlimit-Remaining 9800/0 per 1m0s",
		}},
	{"Heroku", `
		RateLimit-Remaining: 4499`,
		[]string{"Ratelimit-Remaining 4499/0"}},
	{"Akamai", `
		X-RateLimit-Limit: 20
		X-RateLimit-Remaining: 0
		X-RateLimit-Next: 2026-03-14T12:00:00.750Z`,
		[]string{"X-Ratelimit-Remaining 0/20 in 750ms±1ms"}},
	{"unknown prefix and order", `
		Acme-Quota-Hourly-Max: 50
		Acme-Used-Hourly-Quota: 8
		Acme-Hourly-Quota-Reset-In-Ms: 1500`,
		[]string{"Acme-Used-Hourly-Quota 42/50 in 1.5s±1ms per 1h0m0s"}},
	{"unit on some names only", `
		X-Rate-Limit-Requests-Left: 6
		X-Rate-Limit-Time-Reset-Ms: 3000
		X-Rate-Limit-Time-Window-Ms: 5000`,
		[]string{"X-Rate-Limit-Requests-Left 6/0 in 3s±1ms per 5s"}},
	{"two roles in a name", `
		X-RateLimit-Window-Limit: 9
		X-RateLimit-Remaining-Count: 2
		X-RateLimit-Time-Remaining: 7`,
		[]string{"X-Ratelimit-Remaining-Count 2/9 in 7s±1s"}},
	{"rate as a limit", `
		X-RateLimit-Limit: 100/min
		X-RateLimit-Remaining: 100
		X-RateLimit-Reset: 5`,
		[]string{"X-Ratelimit-Remaining 100/100 in 5s±1s per 1m0s"}},
	{"parallel lists", `
		X-RateLimit-Limit: 1, 15000
		X-RateLimit-Remaining: 0, 1000
		X-RateLimit-Reset: 1, 3600
		X-RateLimit-Policy: 1;w=1, 15000;w=86400`,
		[]string{
			"X-Ratelimit-Remaining 0/1 in 1s±1s per 1s",
			"X-Ratelimit-Remaining#2 1000/15000 in 1h0m0s±1s per 24h0m0s",
		}},
	{"gateway and origin", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 9
		X-RateLimit-Reset: 1
		RateLimit-Limit: 500
		RateLimit-Remaining: 3
		RateLimit-Reset: 600`,
		[]string{
			"Ratelimit-Remaining 3/500 in 10m0s±1s",
			"X-Ratelimit-Remaining 9/10 in 1s±1s",
		}},
	{"repeated lines", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 9
		X-RateLimit-Reset: 1
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 9
		X-RateLimit-Reset: 1`,
		[]string{"X-Ratelimit-Remaining 9/10 in 1s±1s"}},
	{"server ahead", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 1773490230
		Date: Sat, 14 Mar 2026 12:10:00 GMT`,
		[]string{"X-Ratelimit-Remaining 0/10 in 30s±1s"}},
	{"bad Date", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 1773489626
		Date: yesterday`,
		[]string{"X-Ratelimit-Remaining 0/10 in 26s±1s"}},
	{"cached", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 200
		Age: 90`,
		nil},
	{"fresh from a cache", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: 0
		X-RateLimit-Reset: 20
		Age: 0`,
		[]string{"X-Ratelimit-Remaining 0/10 in 20s±1s"}},
	{"bad limit and reset", `
		X-RateLimit-Limit: lots
		X-RateLimit-Remaining: 3
		X-RateLimit-Reset: 9999999999`,
		[]string{"X-Ratelimit-Remaining 3/0"}},
	{"bad remaining", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: NaN
		X-RateLimit-Reset: 5`,
		nil},
	{"bad remaining beside used", `
		X-RateLimit-Limit: 10
		X-RateLimit-Remaining: -
		X-RateLimit-Reset: 5
		X-RateLimit-Used: 4`,
		[]string{"X-Ratelimit-Used 6/10 in 5s±1s"}},
	{"used without a limit", `
		X-RateLimit-Used: 4
		X-RateLimit-Limit: 0`,
		nil},
	{"unterminated name", `
		RateLimit: "default;r=0;t=30
		RateLimit: "next";r=1;t=soon`,
		[]string{"next 1/0"}},
	{"pagination", `
		X-Limit: 20
		X-Count: 20
		X-Remaining: 0
		X-Total-Count: 20
		X-Api-Pagination-Limit: 5
		X-Api-Pagination-Remaining: 0
		X-Api-Limit: 20
		X-Api-Count: 20`,
		nil},
	{"other limits", `
		Access-Control-Expose-Headers: X-RateLimit-Remaining
		Content-Quota-Remaining: 0
		X-Storage-Quota-Remaining: 0
		X-Amz-Meta-Ratelimit-Remaining: 0
		X-Trial-Days-Remaining: 0
		X-Request-Timeout-Remaining: 0`,
		nil},
}

func TestReadings(t *testing.T) {
	for _, tt := range quotaTests {
		t.Run(tt.name, func(t *testing.T) {
			assert.Equal(t, tt.want, describe(read(headers(tt.headers)).Readings))
		})
	}
}
