package e2e

// This file is what the model test draws at random. Everything is drawn before
// anything runs, so that a failure can be shrunk and printed.

import (
	"net/http"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/polite/polite"
)

type modelScenario struct {
	Config modelConfig
	Steps  []modelStep
}

// A modelStep is a sleep, and then the one action that is not zero.
type modelStep struct {
	Sleep  time.Duration
	Start  []modelCallSpec
	Cancel *int // picks among the calls in progress
	Settle *modelSettle
	Update *modelConfig
	Poke   bool // an Update that changes nothing
}

type modelSettle struct{ Call, Tokens int }

// A modelConfig is one policy for all hosts, of which two may form a group.
type modelConfig struct {
	Rates, TotalRates []polite.Rate
	Routes            map[string][]polite.Rate

	Grouped, Partitioned  bool
	Classifier, RetryAll  bool
	Observed              bool // by a logger and an event hook
	MaxInFlight, MaxQueue int
	MaxAttempts           int
	MaxPause              time.Duration
	AttemptTimeout        time.Duration
	Learning              polite.LearnMode
	Scope                 polite.ScopeMode
	Spread                float64
	Keys                  polite.KeyMode
}

type modelCallSpec struct {
	Host, Tenant, Method, Path string

	Body             modelBodyKind
	OwnKey           bool
	Priority         int
	Requests, Tokens int
	Timeout          time.Duration
	NoWait, NoRetry  bool
	Linger           time.Duration // before the caller finishes with the response
	ReadOnly         bool          // the caller reads it to the end, and closes it much later
	Replies          []modelReply  // by attempt; after the last comes a plain 200
	PanicIn          modelHook
	PanicOn          int // which use of that hook
}

type modelBodyKind string

const (
	modelNoBody     modelBodyKind = "none"
	modelRewindable modelBodyKind = "rewindable"
	modelOnce       modelBodyKind = "GetBody fails"
	modelStream     modelBodyKind = "stream"
)

// A modelHook is a place where the user's code runs.
type modelHook string

const (
	modelInBase       modelHook = "Base"
	modelInPartition  modelHook = "Partition"
	modelInRefused    modelHook = "Refused"
	modelInCheckRetry modelHook = "CheckRetry"
	modelInOnEvent    modelHook = "OnEvent"
	modelInLogger     modelHook = "Logger"
	modelInGetBody    modelHook = "GetBody"
)

type modelReply struct {
	Kind    modelReplyKind
	Latency time.Duration
	Wait    time.Duration // Retry-After, or the time to the quota's reset
	Left    int           // of the quota, where the kind reports one
	Global  bool
	Stalls  bool // the response's body never ends
	Unread  bool // a refusal comes before the request's body has been read
}

type modelReplyKind string

const (
	modelOK          modelReplyKind = "200"
	modelServerError modelReplyKind = "500"
	modelDialError   modelReplyKind = "dial error"
	modelDropBefore  modelReplyKind = "dropped before execution"
	modelDropAfter   modelReplyKind = "dropped after execution"
	modelUntraced    modelReplyKind = "dropped after execution, by a base that reports nothing"

	modelQuota       modelReplyKind = "200 with a quota"
	modelBucket      modelReplyKind = "200 with a named bucket"
	modelRefusal     modelReplyKind = "429"
	modelBucketSpent modelReplyKind = "429 from a named bucket"
	modelDeclared    modelReplyKind = "refusal in the body"
	modelUnavailable modelReplyKind = "503 after execution"
)

func modelOneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// modelRarely is true about one time in n, and shrinks to false.
func modelRarely(t *rapid.T, label string, n int) bool {
	return rapid.IntRange(0, n-1).Draw(t, label) == n-1
}

// modelDraw draws a scenario. In a calm one the server never speaks of limits
// and the settings never change, so the model knows exactly who may go.
func modelDraw(t *rapid.T, calm bool) modelScenario {
	// Few hosts and paths make long lines; many make deep trees.
	hosts := modelOneOf(t, "hosts", []string{"a.test"}, []string{"a.test", "b.test", "c.test"})
	paths := modelOneOf(t, "paths", []string{"/x/1"}, []string{"/x/1", "/y/1", "/z"}, []string{"/x/1", "/x/2", "/x/3", "/x/4", "/y/1", "/z"})
	// Plain reads under plain settings take a short cut, which chance would miss.
	plain := modelRarely(t, "plain", 3)
	call := rapid.Custom(func(t *rapid.T) modelCallSpec {
		c := modelDrawCall(t, hosts, paths, calm)
		if plain && !modelRarely(t, "fancy", 4) {
			c.Method, c.Body, c.OwnKey, c.NoWait, c.NoRetry = http.MethodGet, modelNoBody, false, false, false
			c.Priority, c.Requests, c.Tokens = 0, 1, 0
		}
		return c
	})
	config := modelDrawConfig(t)
	if plain {
		config = config.plain()
	}

	step := rapid.Custom(func(t *rapid.T) modelStep {
		s := modelStep{Sleep: modelOneOf(t, "sleep", 0, 10*msec, 50*msec, 100*msec, 333*msec, time.Second, 4*time.Second)}
		if modelRarely(t, "idle", 40) {
			s.Sleep = 3 * time.Minute
		}
		switch action := modelOneOf(t, "action", "start", "start", "poke", "cancel", "start", "settle", "update", "poke"); {
		case action == "start":
			s.Start = rapid.SliceOfN(call, 1, 8).Draw(t, "calls")
		case action == "cancel":
			s.Cancel = new(rapid.IntRange(0, 20).Draw(t, "call"))
		case action == "settle":
			s.Settle = &modelSettle{rapid.IntRange(0, 20).Draw(t, "call"), modelOneOf(t, "tokens", 0, 3, 15)}
		case action == "update" && !calm:
			s.Update = new(modelDrawUpdate(t, config))
			if plain && !modelRarely(t, "fancy", 3) {
				*s.Update = s.Update.plain()
			}
		default:
			s.Poke = true
		}
		return s
	})
	return modelScenario{config, rapid.SliceOfN(step, rapid.IntRange(1, 25).Draw(t, "least"), 40).Draw(t, "steps")}
}

func modelDrawRates(t *rapid.T, label string) []polite.Rate {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) polite.Rate {
		r := polite.Rate{N: modelOneOf(t, "n", 1, 2, 3, 10), Per: modelOneOf(t, "per", time.Second, 300*msec, 5*time.Second)}
		if modelRarely(t, "weighted", 3) {
			r.N, r.Unit = r.N*10, "tokens"
		}
		switch modelOneOf(t, "kind", "leaky", "token", "sliding", "fixed") {
		case "token":
			r.Burst = modelOneOf(t, "burst", 2, 5, 20)
		case "sliding":
			r.Window = polite.SlidingWindow
		case "fixed":
			r.Window = polite.FixedWindow
		}
		return r
	}), 0, 2).Draw(t, label)
}

func modelDrawConfig(t *rapid.T) modelConfig {
	c := modelConfig{
		Rates:       modelDrawRates(t, "rates"),
		Grouped:     rapid.Bool().Draw(t, "grouped"),
		Partitioned: rapid.Bool().Draw(t, "partitioned"),
		Classifier:  rapid.Bool().Draw(t, "classifier"),
		Observed:    rapid.Bool().Draw(t, "observed"),
		RetryAll:    modelRarely(t, "retry all", 3),
		MaxInFlight: modelOneOf(t, "in flight", 0, 0, 1, 3),
		MaxQueue:    modelOneOf(t, "queue", 0, 0, 0, 4),
		MaxAttempts: modelOneOf(t, "attempts", 0, 0, 2),
		MaxPause:    modelOneOf(t, "pause", 0, 0, 2*time.Second, -1),
		Learning:    modelOneOf(t, "learning", polite.LearnAll, polite.LearnOff, polite.LearnHeaders),
		Scope:       modelOneOf(t, "scope", polite.ScopeInferred, polite.ScopeInferred, polite.ScopeHost),
		Spread:      modelOneOf(t, "spread", 0.0, 1, -1),
		Keys:        modelOneOf(t, "keys", polite.KeysSent, polite.KeysTrusted, polite.KeysOff),
		// Equal to no latency, so that it is never in doubt whether a reply was seen.
		AttemptTimeout: modelOneOf(t, "attempt timeout", 0, 0, 450*msec),
	}
	if rapid.Bool().Draw(t, "routed") {
		c.Routes = map[string][]polite.Rate{"/x/": modelDrawRates(t, "x"), "/y/": modelDrawRates(t, "y")}
	}
	if modelRarely(t, "total", 3) {
		c.TotalRates = modelDrawRates(t, "total rates")
	}
	return c
}

func (c modelConfig) plain() modelConfig {
	rates := slices.DeleteFunc(slices.Clone(c.Rates), func(r polite.Rate) bool { return r.Unit != "" })
	return modelConfig{Rates: rates, MaxQueue: c.MaxQueue, MaxPause: c.MaxPause, Learning: c.Learning, Scope: c.Scope, Spread: c.Spread, Keys: c.Keys}
}

// modelDrawUpdate often keeps the rates, which must then hold across the change.
func modelDrawUpdate(t *rapid.T, first modelConfig) modelConfig {
	c := modelDrawConfig(t)
	if rapid.Bool().Draw(t, "same rates") {
		c.Rates, c.TotalRates = first.Rates, first.TotalRates
	}
	c.Scope = first.Scope
	if rapid.Bool().Draw(t, "same quotas") {
		c.Grouped, c.Partitioned, c.Routes = first.Grouped, first.Partitioned, first.Routes
	}
	return c
}

func modelDrawCall(t *rapid.T, hosts, paths []string, calm bool) modelCallSpec {
	c := modelCallSpec{
		Host:     modelOneOf(t, "host", hosts...),
		Tenant:   modelOneOf(t, "tenant", "", "ann", "bob"),
		Method:   modelOneOf(t, "method", http.MethodGet, http.MethodPost, http.MethodPost, http.MethodPut),
		Path:     modelOneOf(t, "path", paths...),
		Body:     modelNoBody,
		Priority: modelOneOf(t, "priority", 0, 0, 0, 1, -1),
		Requests: modelOneOf(t, "requests", 1, 1, 1, 1, 1, 2, 0),
		Tokens:   modelOneOf(t, "tokens", 0, 0, 4, 9, 25),
		Timeout:  modelOneOf(t, "timeout", 0, 0, 0, 0, 100*msec, time.Second, 7*time.Second),
		NoWait:   modelRarely(t, "no wait", 12),
		NoRetry:  modelRarely(t, "no retry", 12),
		Linger:   modelOneOf(t, "linger", 0, 0, 100*msec, 2*time.Second),
		ReadOnly: modelRarely(t, "read only", 4),
		Replies:  rapid.SliceOfN(rapid.Custom(func(t *rapid.T) modelReply { return modelDrawReply(t, calm) }), 0, 4).Draw(t, "replies"),
	}
	if c.Method != http.MethodGet {
		c.Body = modelOneOf(t, "body", modelNoBody, modelRewindable, modelStream)
		c.OwnKey = modelRarely(t, "own key", 5)
	}
	// Both can spend a turn that the server never sees, unknown to the model.
	if !calm && c.Body == modelRewindable && modelRarely(t, "once", 5) {
		c.Body = modelOnce
	}
	if !calm && modelRarely(t, "panics", 5) {
		c.PanicIn = modelOneOf(t, "hook", modelInBase, modelInPartition, modelInRefused, modelInCheckRetry, modelInOnEvent, modelInLogger, modelInGetBody)
		c.PanicOn = rapid.IntRange(1, 4).Draw(t, "use")
	}
	return c
}

func modelDrawReply(t *rapid.T, calm bool) modelReply {
	r := modelReply{
		Kind:    modelOneOf(t, "kind", modelOK, modelServerError, modelDropAfter, modelDialError, modelDropBefore, modelUntraced),
		Latency: modelOneOf(t, "latency", 0, 10*msec, 100*msec, 700*msec, 3*time.Second),
		Stalls:  modelRarely(t, "stalls", 8),
	}
	if calm || modelRarely(t, "plain", 3) {
		return r
	}
	r.Kind = modelOneOf(t, "limit", modelRefusal, modelBucket, modelQuota, modelRefusal, modelBucketSpent, modelDeclared, modelUnavailable)
	r.Wait = modelOneOf(t, "wait", time.Second, 0, 3*time.Second, 20*time.Second)
	if modelRarely(t, "long", 30) {
		r.Wait = 10 * time.Minute
	}
	r.Left = modelOneOf(t, "left", 50, 2, 0)
	r.Global = modelRarely(t, "global", 4)
	r.Unread = rapid.Bool().Draw(t, "unread")
	return r
}
