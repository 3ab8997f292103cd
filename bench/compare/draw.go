package compare

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	api "github.com/polite/polite/politetest"
)

// A group is a kind of traffic, from which situations are drawn at random. They are
// judged by their first stream.
type group struct {
	id, about string
	isJob     bool
	draw      func(dice) situation
}

func groups() []group {
	return []group{
		{"reported", "Job, limit in headers", true, drawReported},
		{"blind", "Job, limit shown only by 429s", true, drawBlind},
		{"bodies", "Job, refusals in bodies", true, drawWorded},
		{"crowd", "Job, 2 to 8 unconnected clients", true, drawCrowd},
		{"timeouts", "Job, with a timeout on each call", true, drawTimeouts},
		{"trouble", "Job, a passing ban or outage", true, drawTrouble},
		{"room", "Service, under its limit", false, drawService(.3, .85, 1)},
		{"overload", "Service, over its limit", false, drawService(1.3, 5, 1)},
		{"replicas", "Service, 4 unconnected replicas", false, drawService(.8, 3, 4)},
		{"strain", "Service, server fails under load", false, drawStrain},
		{"chance", "Service, refused at random", false, drawChance},
		{"bystanders", "Service, beside a limited job", false, drawBystanders},
	}
}

func (g group) situation(seed uint64) situation {
	return g.draw(dice{rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(g.id)))))})
}

type dice struct{ *rand.Rand }

// between is uniform on a logarithmic scale.
func (d dice) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func pick[T any](d dice, among ...T) T { return among[d.IntN(len(among))] }

var (
	algorithms = map[api.Algorithm]string{
		api.FixedWindow: "fixed window", api.SlidingLog: "sliding log", api.SlidingCounter: "sliding counter", api.TokenBucket: "token bucket",
	}
	unreported = []api.Dialect{api.Silent, api.RetryAfter}
	reported   = []api.Dialect{api.IETFDraft6, api.IETFDraft7, api.IETFDraft8, api.XRateLimit, api.GitHub, api.OpenAI, api.Discord}
	anyDialect = []api.Dialect{api.Silent, api.Silent, api.RetryAfter, api.RetryAfter, api.XRateLimit, api.IETFDraft8}
)

// limit returns one of 2 to 25 calls a second, and its description.
func (d dice) limit(dialects []api.Dialect) (api.Config, string) {
	window := pick(d, second, second, 5*second, 10*second, minute)
	algorithm := pick(d, api.FixedWindow, api.SlidingLog, api.SlidingCounter, api.TokenBucket)
	c := limit(algorithm, int(d.between(2, 25)*window.Seconds())+1, window, pick(d, dialects...))
	c.ServiceTime = pick(d, 0, 100*ms, 400*ms)
	says := "headers"
	switch c.Dialect {
	case api.Silent:
		says = "silent"
	case api.RetryAfter:
		says = "Retry-After"
	default:
	}
	return c, fmt.Sprintf("%s, %d per %.0f s, %s", algorithms[algorithm], c.Limit, window.Seconds(), says)
}

func perSecond(c api.Config) float64 { return float64(c.Limit) / c.Window.Seconds() }

// job returns one that spans several windows of c, and ends in the middle of one.
func (d dice) job(c api.Config) stream {
	return stream{request: getItem, calls: max(2000, 8*c.Limit)/c.Limit*c.Limit + c.Limit/2, workers: pick(d, 4, 16, 32, 64)}
}

func (d dice) service(rate float64, atLeast time.Duration) stream {
	lasts := max(2*minute, atLeast, time.Duration(1000/rate)*second)
	return stream{request: getItem, perSecond: rate, lasts: lasts, deadline: pick(d, 2*second, 5*second, 15*second)}
}

func drawJob(d dice, dialects []api.Dialect) situation {
	c, name := d.limit(dialects)
	return situation{name: name, server: simple(c), streams: []stream{d.job(c)}}
}

func drawReported(d dice) situation { return drawJob(d, reported) }

func drawBlind(d dice) situation { return drawJob(d, unreported) }

func drawCrowd(d dice) situation {
	s := drawJob(d, anyDialect)
	s.clients = pick(d, 2, 4, 8)
	s.streams[0].calls *= 2
	s.streams[0].workers = max(s.streams[0].workers, 2*s.clients)
	s.name += fmt.Sprintf(", %d clients", s.clients)
	return s
}

// drawWorded returns a job against a server that refuses as Google, AWS, Shopify or
// Telegram do.
func drawWorded(d dice) situation {
	type wording struct {
		status        int
		request, body string
	}
	w := pick(d,
		wording{http.StatusForbidden, getItem, `{"error":{"code":403,"errors":[{"domain":"usageLimits","reason":"rateLimitExceeded"}]}}`},
		wording{http.StatusBadRequest, `POST / {"Name":"{id}"}`, `{"__type":"ThrottlingException","message":"Rate exceeded"}`},
		wording{http.StatusOK, `POST /graphql {"query":"{order(id:{id}){total}}"}`, `{"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]}`},
		wording{http.StatusTooManyRequests, `POST /sendMessage {"text":"{id}"}`, `{"ok":false,"error_code":429,"parameters":{"retry_after":WAIT}}`},
	)
	s := drawJob(d, []api.Dialect{api.RetryAfter})
	s.server, s.streams[0].request = worded(s.server, w.status, w.body), w.request
	s.name += fmt.Sprintf(", as a %d", w.status)
	return s
}

// drawTimeouts returns a job whose timeouts an even pace would meet.
func drawTimeouts(d dice) situation {
	c, name := d.limit(anyDialect)
	job := d.job(c)
	job.deadline = pick(d, 5*second, 10*second, 30*second)
	job.workers = max(1, min(job.workers, int(perSecond(c)*job.deadline.Seconds()/3)))
	return situation{name: fmt.Sprintf("%s, timeout %v", name, job.deadline), server: simple(c), streams: []stream{job}}
}

func drawTrouble(d dice) situation {
	status := pick(d, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable)
	lasts, wait := pick(d, 3*second, 15*second, minute, 3*minute), pick(d, "", "", "10")
	job := stream{request: getItem, workers: pick(d, 1, 8, 32)}
	job.calls = job.workers * int(max(2*lasts, 2*minute)/second)
	return situation{
		name:    fmt.Sprintf("%d for %v, %d workers", status, lasts, job.workers),
		server:  split(during(pick(d, 12*second, 30*second), lasts), failing(status, wait), unlimited(second)),
		streams: []stream{job},
	}
}

// drawService returns a generator of services that offer between two multiples of their limit.
func drawService(leastLoad, mostLoad float64, clients int) func(dice) situation {
	return func(d dice) situation {
		c, name := d.limit(anyDialect)
		load := d.between(leastLoad, mostLoad)
		calls := d.service(load*perSecond(c), 5*c.Window)
		name += fmt.Sprintf(", %.0f%% load, deadline %v", 100*load, calls.deadline)
		return situation{name, simple(c), []stream{calls}, clients}
	}
}

func drawStrain(d dice) situation {
	slots, work, load := int(d.between(5, 30)), pick(d, 200*ms, 500*ms), d.between(1.2, 4)
	n := node{best: work, slowsAt: slots, failsAbove: slots, status: pick(d, http.StatusBadGateway, http.StatusServiceUnavailable)}
	calls := d.service(load*float64(slots)/(2*work.Seconds()), 0)
	calls.deadline = max(calls.deadline, 5*second)
	return situation{
		name:    fmt.Sprintf("%d above %d at once, %.0f%% load", n.status, slots, 100*load),
		server:  func(seed uint64) http.RoundTripper { return simple(api.Config{Handler: n.start()})(seed) },
		streams: []stream{calls},
	}
}

func drawChance(d dice) situation {
	share, wait := d.between(.02, .7), pick(d, "", "1")
	status := pick(d, http.StatusTooManyRequests, http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusBadGateway)
	calls := d.service(d.between(3, 25), 0)
	return situation{
		name:    fmt.Sprintf("%.0f%% get %d, deadline %v", 100*share, status, calls.deadline),
		server:  split(atRandom(share), failing(status, wait), unlimited(100*ms)),
		streams: []stream{calls},
	}
}

// drawBystanders returns a quiet service beside a job that has a limit of its own.
func drawBystanders(d dice) situation {
	c, name := d.limit(anyDialect)
	job, quiet := d.job(c), d.service(d.between(2, 10), 0)
	job.calls = int(perSecond(c) * quiet.lasts.Seconds())
	s := situation{name: name + ", for each token", server: forEachToken(simple(c))}
	if d.IntN(2) == 0 {
		job.token, quiet.token, quiet.tenants = "busy", "quiet", 50
	} else {
		job.request = pick(d, "GET /search?q={id}", `POST /search {"n":{id}}`)
		s.name, s.server = name+", on one route", split(mentions("/search"), simple(c), unlimited(100*ms))
	}
	s.streams = []stream{quiet, job}
	return s
}
