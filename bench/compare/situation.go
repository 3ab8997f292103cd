package compare

import (
	"net/http"
	"time"

	api "github.com/polite/polite/politetest"
)

// deadline is what each call of a service has.
const deadline = 3 * second

// A situation is one API, and the streams of calls that one client makes to it.
// No client is told a rate.
type situation struct {
	name    string
	server  server
	streams []stream
}

// A stream is a job if it has workers, and otherwise a service.
type stream struct {
	name    string // empty if it is the only one
	request string // "METHOD /path" and perhaps a body; each {id} is a new number
	token   string
	tenants int // how many tokens take turns, if more than one

	calls, workers int

	perSecond float64
	lasts     time.Duration
}

// A family is situations that are shown in one table.
type family struct {
	section, title string
	situations     []situation
}

func families() []family {
	return []family{
		{"services", "Services", services()},
		{"limits", "Several limits on one host", severalLimits()},
		{"bodies", "Refusals in bodies", refusalsInBodies()},
	}
}

func silentBucket(perSecond, burst int) server {
	c := limit(api.TokenBucket, perSecond, second, api.Silent)
	c.Burst = burst
	return simple(c)
}

const getItem = "GET /items/{id}"

func services() []situation {
	healthy := unlimited(100 * ms)
	small := api.Config{Algorithm: api.TokenBucket, Limit: 10, Burst: 2, Dialect: api.RetryAfter}
	at := func(perSecond float64) []stream {
		return []stream{{request: getItem, perSecond: perSecond, lasts: 2 * minute}}
	}
	return []situation{
		{"no limit", healthy, at(30)},
		{"80% of a silent limit", silentBucket(25, 5), at(20)},
		{"150% of a silent limit", silentBucket(20, 20), at(30)},
		{"150% of a sliding window with Retry-After", simple(limit(api.SlidingLog, 100, 10*second, api.RetryAfter)), at(15)},
		{"200% of a small bucket with Retry-After", simple(small), at(20)},
		{"90% of a reported limit", simple(limit(api.FixedWindow, 100, 5*second, api.IETFDraft8)), at(18)},
		{"150% of a reported limit", simple(limit(api.FixedWindow, 200, 10*second, api.XRateLimit)), at(30)},
		{"75% of 8 slots", slots(8, 400*ms), at(15)},
		{"2% shed with 503", split(atRandom(0.02), failing(http.StatusServiceUnavailable, "1"), healthy), at(30)},
		{"30% shed with 503 that asks for 2 s", split(atRandom(0.3), failing(http.StatusServiceUnavailable, "2"), healthy), at(20)},
		{"70% refused with 429 at random", split(atRandom(0.7), failing(http.StatusTooManyRequests, ""), healthy), at(20)},
		{"70% fail with 500", split(atRandom(0.7), failing(http.StatusInternalServerError, ""), healthy), at(20)},
		{"2 s of 502", split(during(30*second, 2*second), failing(http.StatusBadGateway, ""), healthy), at(30)},
		{"20 s of 502", split(during(30*second, 20*second), failing(http.StatusBadGateway, ""), healthy), at(30)},
		{"3 s of 503 that asks for 20 s", split(during(30*second, 3*second), failing(http.StatusServiceUnavailable, "20"), healthy), at(30)},
	}
}

func severalLimits() []situation {
	const chat = `POST /v1/chat/completions {"messages":[{"role":"user","content":"{id}"}],"model":`
	model := func(perMinute int) server {
		return simple(serving(limit(api.TokenBucket, perMinute, minute, api.OpenAI), second))
	}
	window := func(n int, length time.Duration, dialect api.Dialect) server {
		return simple(limit(api.FixedWindow, n, length, dialect))
	}
	return []situation{
		{"search is limited", split(mentions("/search"), window(30, 20*second, api.RetryAfter), unlimited(0)), []stream{
			{name: "a job of searches", request: "GET /search?q={id}", calls: 615, workers: 8},
			{name: "a service of reads", request: getItem, perSecond: 5, lasts: 6 * minute},
		}},
		{"writes are limited", split(mentions("POST"), silentBucket(3, 10), unlimited(0)), []stream{
			{name: "a job of writes", request: `POST /items {"n":{id}}`, calls: 1000, workers: 8},
			{name: "a service of reads", request: getItem, perSecond: 5, lasts: 5 * minute},
		}},
		{"each route reports its own", split(mentions("/reports"), window(20, 30*second, api.XRateLimit), window(300, 30*second, api.XRateLimit)), []stream{
			{name: "a job on the slow one", request: "GET /reports/{id}", calls: 210, workers: 4},
			{name: "a job on the fast one", request: getItem, calls: 2850, workers: 8},
		}},
		{"each token has its own", forEachToken(window(60, 10*second, api.RetryAfter)), []stream{
			{name: "one tenant's job", request: getItem, token: "busy", calls: 1830, workers: 16},
			{name: "a service for 12 others", request: getItem, token: "quiet", tenants: 12, perSecond: 10, lasts: 4 * minute},
		}},
		{"each model reports its own", split(mentions("large"), model(50), model(500)), []stream{
			{name: "a job on the large one", request: chat + `"large"}`, calls: 300, workers: 8},
			{name: "a job on the small one", request: chat + `"small"}`, calls: 2500, workers: 24},
		}},
	}
}

func refusalsInBodies() []situation {
	const (
		google   = `{"error":{"code":403,"errors":[{"domain":"usageLimits","reason":"rateLimitExceeded"}]}}`
		aws      = `{"__type":"ThrottlingException","message":"Rate exceeded"}`
		graphQL  = `{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]}`
		telegram = `{"ok":false,"error_code":429,"parameters":{"retry_after":WAIT}}`
	)
	jobOf := func(calls int, request string) []stream {
		return []stream{{request: request, calls: calls, workers: 8}}
	}
	return []situation{
		{"403 rateLimitExceeded, a job", worded(silentBucket(12, 12), http.StatusForbidden, google), jobOf(2500, getItem)},
		{"403 rateLimitExceeded, a service at 80%", worded(silentBucket(12, 4), http.StatusForbidden, google),
			[]stream{{request: getItem, perSecond: 9.6, lasts: 4 * minute}}},
		{"400 ThrottlingException, a job", worded(silentBucket(8, 16), http.StatusBadRequest, aws), jobOf(2000, `POST / {"Name":"{id}"}`)},
		{"200 with a GraphQL error, a job", worded(silentBucket(4, 20), http.StatusOK, graphQL),
			jobOf(1500, `POST /graphql {"query":"{order(id:{id}){total}}"}`)},
		{"429 with the wait in its body, a job", worded(simple(limit(api.FixedWindow, 20, minute, api.RetryAfter)), http.StatusTooManyRequests, telegram),
			jobOf(810, `POST /sendMessage {"text":"{id}"}`)},
	}
}
