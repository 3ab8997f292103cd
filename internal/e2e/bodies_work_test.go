package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// The bodies here are in the manner of real APIs. What is right is model-labelled.

// A drawnAnswer is a refusal that can be spoiled.
type drawnAnswer struct {
	path string
	scripted
	end func() io.Reader // what follows the body, if not its end
}

// pureRefusals each let a write be repeated.
func pureRefusals() []drawnAnswer {
	var all []drawnAnswer
	for _, reply := range []scripted{
		says(429).with(`{"message":"Slow down"}`),
		says(429, "Retry-After: 1").with(`{"error":{"code":"rate_limited"},"request_id":"7f3c"}`),
		says(429).with(`<Error><Code>Busy</Code></Error>`),
		says(529).with(`{"type":"error","error":{"type":"overloaded_error"}}`),
		says(425).with(`{"error":"Too early"}`),
		says(413, "Retry-After: 1").with(`{"error":"Too large for now"}`),
		says(420, "Retry-After: 1").with(`{"error":"Calm down"}`),
		says(403, "Retry-After: 1").with(`{"message":"Rate limit exceeded"}`),
		says(403).with(googleRateBody),
		says(400).with(`{"error":{"code":"rate_limited"}}`),
		says(400).with(awsThrottleBody),
		says(400, "X-Amzn-ErrorType: ThrottlingException").with(`{"message":"Rate exceeded"}`),
		says(502, "X-Amzn-ErrorType: EC2ThrottledException").with(`{"Type":"Service"}`),
		says(503).with(`<Error><Code>SlowDown</Code></Error>`),
	} {
		all = append(all, drawnAnswer{path: "orders", scripted: reply})
	}
	return append(all,
		drawnAnswer{path: "graphql", scripted: says(200).with(graphQLLimitBody)},
		drawnAnswer{path: "graphql", scripted: says(429).with(graphQLLimitBody)},
		drawnAnswer{path: "api/chat.postMessage", scripted: says(200, typeJSON).with(`{"ok":false,"error":"ratelimited"}`)},
	)
}

func oneOf[T any](dice *rand.Rand, choices ...T) T { return choices[dice.IntN(len(choices))] }

func (a drawnAnswer) isXML() bool { return a.body[0] == '<' }

// withMember adds a member, given in both notations, at the top level.
func (a drawnAnswer) withMember(dice *rand.Rand, inJSON, inXML string) drawnAnswer {
	switch last := strings.LastIndex(a.body, "</"); {
	case a.isXML():
		a.body = a.body[:last] + inXML + a.body[last:]
	case dice.IntN(2) == 0:
		a.body = "{" + inJSON + "," + a.body[1:]
	default:
		a.body = a.body[:len(a.body)-1] + "," + inJSON + "}"
	}
	return a
}

// withWork adds a sign of work.
func (a drawnAnswer) withWork(dice *rand.Rand) drawnAnswer {
	n := 1 + dice.IntN(5000)
	count := oneOf(dice, "updated", "inserted", "rows_written", "numProcessed", "Accepted", "successCount")
	id := oneOf(dice, "order_id", "jobId", "uuid")
	switch kind := dice.IntN(6); {
	case kind == 0:
		return a.withMember(dice, fmt.Sprintf(`%q:%d`, count, n), fmt.Sprintf("<%s>%d</%[1]s>", count, n))
	case kind == 1:
		return a.withMember(dice, fmt.Sprintf(`%q:"x%d"`, id, n), fmt.Sprintf("<%s>x%d</%[1]s>", id, n))
	case kind == 2:
		return a.withMember(dice, fmt.Sprintf(`"meta":{"details":[{%q:%d}]}`, count, n), "<Details><Deleted>a</Deleted></Details>")
	case kind == 3 || a.isXML():
		member := oneOf(dice, `"data":{"pay":{"id":1}}`, `"data":[{"a":"b"}]`, `"id":7`, `"widgets":12`, `"invoice":{"state":"open"}`, `"path":["pay"]`)
		return a.withMember(dice, member, "<Results><Key>a</Key></Results>")
	case kind == 4:
		refused := strings.Repeat(a.body+",", dice.IntN(100))
		a.body = "[" + refused + oneOf(dice, `{"data":{"a":1}}`, `{"status":201}`, `{}`) + "," + a.body + "]"
	default:
		a.body += "\n" + `{"id":1}`
	}
	return a
}

// obscured keeps the body from being read whole.
func (a drawnAnswer) obscured(dice *rand.Rand) drawnAnswer {
	switch dice.IntN(5) {
	case 0:
		a.body = a.body[:1+dice.IntN(len(a.body)-1)]
	case 1:
		a.body = a.body[:dice.IntN(len(a.body)+1)]
		a.end = func() io.Reader { return iotest.ErrReader(io.ErrUnexpectedEOF) }
	case 2:
		a.body = a.body[:dice.IntN(len(a.body)+1)]
		a.end = func() io.Reader {
			rest, w := io.Pipe()
			time.AfterFunc(time.Minute, func() { _ = w.Close() })
			return rest
		}
	case 3:
		padding := strings.Repeat("a", 64<<10)
		return a.withMember(dice, `"detail":"`+padding+`"`, "<Detail>"+padding+"</Detail>")
	default:
		a.headers = append([]string{"Content-Encoding: " + oneOf(dice, "br", "zstd", "gzip")}, a.headers...)
	}
	return a
}

// sends returns how often a write is sent to a server that answers a, and then 200.
// How the answer travels is left to chance.
func (a drawnAnswer) sends(t *testing.T, dice *rand.Rand) (sent int) {
	header, wire := headerOf(a.headers...), []byte(a.body)
	if a.end != nil && a.body == "" {
		header.Set("Content-Type", oneOf(dice, "application/json", "application/xml")) // all that shows it to be data
	}
	if header.Get("Content-Encoding") == "" && a.end == nil && dice.IntN(3) == 0 {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, err := packer.Write(wire)
		require.NoError(t, err)
		require.NoError(t, packer.Close())
		header.Set("Content-Encoding", "gzip")
		wire = packed.Bytes()
	}
	resp := &http.Response{StatusCode: a.code, Header: header, ContentLength: oneOf(dice, -1, int64(len(wire)))}
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		req.Body.Close()
		if sent++; sent > 1 {
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		}
		cut := dice.IntN(len(wire) + 1)
		parts := []io.Reader{bytes.NewReader(wire[:cut]), bytes.NewReader(wire[cut:])}
		if a.end != nil {
			parts, resp.ContentLength = append(parts, a.end()), -1
		}
		resp.Body = io.NopCloser(io.MultiReader(parts...))
		return resp, nil
	})
	underConfig(t, polite.Config{Base: base}, func(r *rig) {
		r.postMutation(a.path)
		time.Sleep(time.Minute) // for a stalled body to end
	})
	return sent
}

func TestOnlyAWholeAndPureRefusalRepeatsAWrite(t *testing.T) {
	dice := rand.New(rand.NewPCG(17, 1))
	for range 40 {
		for _, pure := range pureRefusals() {
			require.Equal(t, 2, pure.sends(t, dice), "%+v", pure.scripted)
			for _, spoiled := range []drawnAnswer{pure.withWork(dice), pure.obscured(dice)} {
				require.Equal(t, 1, spoiled.sends(t, dice), "%d %q %.300s", spoiled.code, spoiled.headers, spoiled.body)
			}
		}
	}
}

func TestOrdinary429RepeatsAWrite(t *testing.T) {
	for name, reply := range map[string]scripted{
		"no body":            says(429),
		"no body, as gzip":   says(429, typeJSON, "Content-Encoding: gzip"),
		"text":               says(429).with("Too Many Requests\n"),
		"text, as JSON":      says(429, typeJSON).with("Too Many Requests"),
		"a page":             says(429).with("<html><body><h1>429<hr></body></html>"),
		"a long page":        says(429).with("<!DOCTYPE html>" + strings.Repeat("<p>Slow down", 10_000)),
		"a page, in Brotli":  says(429, "Content-Type: text/html", "Content-Encoding: br").with("\x1b\x03"),
		"an error with more": says(429).with(`{"status":429,"error":"Slow down","path":"/orders","limit":60,"request_id":"7f"}`),
	} {
		for _, path := range []string{"orders", "graphql"} {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on(path, reply)
				assert.Equal(r, 200, r.postMutation(path).code, name)
			})
		}
	}
}

func TestRefusalThatProvesNothingRepeatsOnlyReads(t *testing.T) {
	const spent = "RateLimit: limit=5, remaining=0, reset=30"
	for name, reply := range map[string]scripted{
		"a relayed code":        says(503).with(`{"code":"too_many_requests","message":"order saved, mail not sent"}`),
		"a relayed header":      says(503, "X-Amzn-ErrorType: ThrottlingException"),
		"a common code":         says(200).with(`{"errors":[{"extensions":{"code":"RATE_LIMITED"}}]}`),
		"status 294":            says(294).with(`{"data":null,"errors":[{"path":["a"],"extensions":{"code":"RATE_LIMITED"}}]}`),
		"an update by query":    says(429).with(`{"total":5000,"updated":3000,"failures":[{"status":429}]}`),
		"a quota's last call":   says(403, spent).with(`{"error":"wrong code"}`),
		"the same, with advice": says(403, spent).with(`{"error":"Wrong code, try again later"}`),
		"the same, in silence":  says(403, spent),
	} {
		for document, want := range map[string]int{`mutation {a}`: 1, `\"Gets a.\" query A {a}`: 2} {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on("graphql", reply)
				r.launch(r.request(r.ctx, "POST graphql", strings.NewReader(`{"query":"`+document+`"}`), typeJSON))
				assert.Len(r, r.times("graphql"), want, "%s: %s", name, document)
			})
		}
	}
}
