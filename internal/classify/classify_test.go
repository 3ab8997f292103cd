package classify

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/verdict"
)

const (
	sec   = time.Second
	spent = "RateLimit: limit=5, remaining=0, reset=20"
)

// An answer is a response, with the verdict on its body.
type answer struct {
	status  int
	headers string // lines of "Name: value"
	body    verdict.Verdict
}

func (a answer) under(c Circumstances) Meaning {
	resp := &http.Response{StatusCode: a.status, Header: http.Header{}}
	for line := range strings.Lines(a.headers) {
		name, value, _ := strings.Cut(line, ":")
		resp.Header.Add(name, strings.TrimSpace(value))
	}
	c.Now = mono.Now()
	if c.Habits == nil {
		c.Habits = new(Habits)
	}
	s := dialect.Read(resp.Header, c.Now, c.Now, new(dialect.Clock))
	m := Response(resp, &s, a.body, c)
	m.WaitGrain = 0
	return m
}

func TestResponse(t *testing.T) {
	var silent verdict.Verdict
	met := func(k verdict.Kind) verdict.Verdict { return verdict.Verdict{Kind: k} }
	about := func(t verdict.Topic) verdict.Verdict { return verdict.Verdict{Topic: t} }
	afterWork := verdict.Verdict{Kind: verdict.Throttled, Begun: true}
	dayUntil := func(wait time.Duration) verdict.Verdict { return verdict.Verdict{Kind: verdict.Spent, Wait: wait} }

	for name, tc := range map[string]struct {
		answer
		want Meaning
	}{
		"a success, whatever its headers": {answer{202, "Retry-After: 5\nX-Should-Retry: true", silent}, Meaning{}},
		"a plain error":                   {answer{404, spent, silent}, Meaning{}},
		"a fault":                         {answer{502, "", silent}, Meaning{Class: Fault}},
		"a lasting 5xx":                   {answer{501, "", silent}, Meaning{}},
		"advice to retry":                 {answer{409, "X-Should-Retry: true", silent}, Meaning{Class: Fault}},
		"a 429":                           {answer{429, "Retry-After: 5", silent}, Meaning{Class: Refused, Wait: 5 * sec}},
		"a 429 after work":                {answer{429, "", afterWork}, Meaning{Class: Refused, Begun: true}},
		"a 429 with results":              {answer{429, "", met(verdict.Served)}, Meaning{}},
		"a code":                          {answer{200, "", met(verdict.Throttled)}, Meaning{Class: Refused}},
		"a code after work":               {answer{200, "", afterWork}, Meaning{Class: Unavailable, Begun: true}},
		"a 503 with a wait":               {answer{503, "Retry-After: 5", silent}, Meaning{Class: Unavailable, Wait: 5 * sec}},
		"a 503 with a routine wait":       {answer{503, "Retry-After: 9\nRateLimit: limit=5, remaining=3, reset=9", silent}, Meaning{Class: Fault}},
		"overload":                        {answer{529, "", silent}, Meaning{Class: Refused, Shed: true}},
		"a lock":                          {answer{429, "", met(verdict.Locked)}, Meaning{Class: Early}},
		"no credit":                       {answer{429, "", met(verdict.Incurable)}, Meaning{Class: Incurable}},
		"a 413":                           {answer{413, "", silent}, Meaning{}},
		"a 413 with a wait":               {answer{413, "Retry-After: 5", silent}, Meaning{Class: Early, Wait: 5 * sec}},
		"a 425":                           {answer{425, "", silent}, Meaning{Class: Early}},

		"a day with no end":             {answer{429, "", dayUntil(0)}, Meaning{Class: Incurable}},
		"a day with a wait":             {answer{429, "Retry-After: 32400", dayUntil(0)}, Meaning{Class: Refused, Wait: 9 * time.Hour}},
		"a day with a reset":            {answer{429, "RateLimit: limit=5, remaining=0, reset=32400", dayUntil(0)}, Meaning{Class: Refused}},
		"a day with a wait in the body": {answer{429, "", dayUntil(time.Hour)}, Meaning{Class: Refused, Wait: time.Hour}},
		"a day and the next minute":     {answer{429, "", dayUntil(40 * sec)}, Meaning{Class: Doubtful, Begun: true, Wait: 40 * sec}},

		"a 403 with no hint":          {answer{403, "", about(verdict.Limits)}, Meaning{}},
		"a 403 about limits":          {answer{403, spent, about(verdict.Limits)}, Meaning{Class: Refused}},
		"a 403 about permission":      {answer{403, spent, about(verdict.Access)}, Meaning{Denied: true}},
		"a 403 about something":       {answer{403, spent, about(verdict.Other)}, Meaning{Class: Doubtful, Begun: true, Unexplained: true, Wait: 20 * sec}},
		"a bare 403 with a wait":      {answer{403, "Retry-After: 5", silent}, Meaning{Class: Refused, Tentative: true, Wait: 5 * sec}},
		"a bare 403 on the last call": {answer{403, spent, silent}, Meaning{Class: Refused, Tentative: true, Unexplained: true, Begun: true, Wait: 20 * sec}},
		"GitHub's bare 403":           {answer{403, spent + "\nX-GitHub-Request-Id: 1", silent}, Meaning{Class: Refused}},
	} {
		assert.Equal(t, tc.want, tc.under(Circumstances{}), name)
	}
}

func TestUsersWordOutranksTheResponse(t *testing.T) {
	a := answer{503, "", verdict.Verdict{Begun: true}}
	assert.Equal(t, Meaning{Class: Refused}, a.under(Circumstances{Declared: true}))
	a.status = 200
	assert.Equal(t, Meaning{Class: Refused}, a.under(Circumstances{Confirmed: true}))
}

func TestGitHubsWaitDoubles(t *testing.T) {
	a := answer{status: 429, headers: "X-GitHub-Request-Id: 1"}
	for refusals, want := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute, 4 * time.Minute} {
		assert.Equal(t, want, a.under(Circumstances{Refusals: refusals}).Wait)
	}
}

func TestCured403SparesLaterOnesOfASpentQuotaTheirLastTry(t *testing.T) {
	habits := new(Habits)
	habits.NoteCure(mono.Now())
	m := answer{403, "X-RateLimit-Remaining: 0", verdict.Verdict{}}.under(Circumstances{Habits: habits})
	assert.Equal(t, Meaning{Class: Refused, Begun: true, Unexplained: true}, m)
}

func TestCured403SpeaksForLaterOnesForAWhile(t *testing.T) {
	a := answer{403, "Retry-After: 5", verdict.Verdict{Topic: verdict.Other}}
	for ago, want := range map[time.Duration]Class{sec: Refused, habitSpan + sec: Doubtful} {
		habits := new(Habits)
		habits.NoteCure(mono.Now().Add(-ago))
		m := a.under(Circumstances{Habits: habits})
		assert.Equal(t, want, m.Class)
		assert.True(t, m.Begun, "neither repeats a write")
	}
}
