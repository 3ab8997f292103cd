package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// keeping is the usual idempotency middleware before the rig's server. It replays
// the first answer to each key, with the given headers added.
func (r *rig) keeping(mark ...string) baseFunc {
	kept := map[string]scripted{}
	return func(req *http.Request) (*http.Response, error) {
		key := req.Header.Get("Idempotency-Key")
		if reply, ok := kept[key]; ok && key != "" {
			r.mu.Lock()
			name := strings.TrimPrefix(req.URL.Path, "/")
			r.next[name] = append([]scripted{reply}, r.next[name]...)
			r.mu.Unlock()
			return r.serve(req)
		}
		resp, err := r.serve(req)
		if err == nil {
			reply := says(resp.StatusCode, mark...)
			for name := range resp.Header {
				reply.headers = append(reply.headers, name+": "+resp.Header.Get(name))
			}
			kept[key] = reply
		}
		return resp, err
	}
}

func (r *rig) post(client *http.Client, name string, headers ...string) int {
	status, err := statusOf(client.Do(r.request(r.ctx, "POST "+name, strings.NewReader("order"), headers...)))
	require.NoError(r, err)
	return status
}

func TestReplayedRefusalGetsANewKey(t *testing.T) {
	for mark, waits := range map[string]time.Duration{
		"Idempotent-Replayed: true": 1, "Idempotency-Replayed: true": 1, "X-Idempotent-Replay: 1": 1,
		"Idempotent-Replayed: false": 2, "Via: nothing": 2,
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(429, "Retry-After: 10"))
			assert.Equal(r, 200, r.post(politeOver(r.T, r.keeping(mark), polite.Policy{}), "a"), mark)
			keys := r.keysSent("Idempotency-Key")
			assert.Equal(r, []string{keys[0], keys[0], keys[2]}, keys)
			assert.NotContains(r, []string{"", keys[0]}, keys[2])
			assert.Equal(r, waits, r.now()/(10*sec), mark)
		})
	}
}

func TestMarkedReplayCostsNoAttempt(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(429), says(429))
		assert.Equal(r, 200, r.post(politeOver(r.T, r.keeping("Idempotent-Replayed: true"), polite.Policy{MaxAttempts: 3}), "a"))
		assert.Len(r, r.attempts("a"), 4)
	})
}

func TestFreshRefusalsKeepTheKey(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(429, "Retry-After: 2"), says(429, "Retry-After: 1"), says(429, "Retry-After: 1").with("id 3"), says(529), says(529))
		r.send(r.ctx, "POST a", "order")
		assert.Len(r, r.attempts("a"), 6)
		assert.Len(r, slices.Compact(r.keysSent("Idempotency-Key")), 1)
	})
}

func TestReplayedRedirectGetsANewKey(t *testing.T) {
	for _, location := range []string{"/orders/", "orders/"} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("orders", says(307, "Location: "+location))
			assert.Equal(r, 200, r.post(politeOver(r.T, r.keeping(), polite.Policy{}), "orders"))
			r.expectOrder("orders orders/ orders/")
		})
	}
}

func TestKeyOfAnotherPathIsReplaced(t *testing.T) {
	for _, reply := range []scripted{
		says(422).with(`{"title":"Idempotency-Key is already used"}`), says(409).with("Idempotency key was used with a different request"),
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.on("a", says(308, "Location: /b"))
			r.on("b", reply)
			assert.Equal(r, 200, r.post(&http.Client{Transport: r.Transport}, "a"))
			assert.Len(r, slices.Compact(r.keysSent("Idempotency-Key")), 2)
		})
	}
}

func TestOverloadThatIsKeptUnderOurKeyGetsANewOne(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(529))
		assert.Equal(r, 200, r.post(politeOver(r.T, r.keeping(), polite.Policy{}), "a"))
	})
}

func TestRequestWithANonceGetsNoKeyOfOurs(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.post(&http.Client{Transport: r.Transport}, "a", "DPoP: proof")
		assert.Equal(r, []string{""}, r.keysSent("Idempotency-Key"))
	})
}

func TestHarmlessCallOutlivesWhatIsKeptUnderOurKey(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		client := politeOver(r.T, r.keeping(), polite.Policy{SafeRetry: []string{"/"}})
		r.on("a", says(500))
		assert.Equal(r, 200, r.post(client, "a"))
		r.on("b", fails(io.EOF), says(409).with("a request with this idempotency key is in progress"))
		assert.Equal(r, 200, r.post(client, "b"))
	})
}

const keyRejection = `{"code":400,"message":"cannot use the idempotency key with workflow handlers.","source":"ingress"}`

func TestRejectedKeyIsDroppedForItsRoute(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, keyRejection)
	require.NoError(t, w.Close())
	for _, rejection := range []scripted{
		says(400).with(keyRejection), says(400, "Content-Encoding: gzip").with(zipped.String()),
		says(400).with("Unexpected header: Idempotency-Key"),
		says(400).with(`{"error":"Idempotency-Key is too long (max 32 characters)"}`),
		says(400).with(`{"code":20001,"message":"Error processing request: Idempotency-Key is not supported","more_info":"https://example.com"}`),
		says(422).with(`{"detail":[{"type":"uuid_version","loc":["header","idempotency-key"],"msg":"UUID version 7 expected"}]}`),
		says(400).with(`{"error":{"message":"Idempotency-Key must be a UUIDv7","type":"BadRequestException","code":400}}`),
		says(422).with(`{"success":false,"data":null,"errors":[{"field":"idempotency_key","code":"invalid"}]}`),
	} {
		underPolicy(t, polite.Policy{MaxAttempts: 1}, func(r *rig) {
			client := &http.Client{Transport: r.Transport}
			r.on("flows/1", rejection)
			assert.Equal(r, 200, r.post(client, "flows/1"), rejection.body)
			assert.Zero(r, r.now())
			r.post(client, "flows/2")
			r.post(client, "orders")
			r.post(client, "https://other.test/flows/2")
			r.advanceTo(2 * time.Hour)
			r.post(client, "flows/3")

			var keyed []bool
			for _, s := range r.attempts("*") {
				keyed = append(keyed, len(s.header) > 0)
			}
			assert.Equal(r, []bool{true, false, false, true, true, true}, keyed)
			assert.Equal(r, "key", r.reasons(polite.EventRetry))
		})
	}
}

func TestKeyIsKeptIfDroppingItDidNotHelp(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		client := &http.Client{Transport: r.Transport}
		invalid := says(400).with(`{"error":"idempotency_key is invalid"}`)
		r.on("a", invalid, invalid)
		assert.Equal(r, 400, r.post(client, "a"))
		assert.Equal(r, 200, r.post(client, "a"))
		assert.NotEmpty(r, r.keysSent("Idempotency-Key")[2])
	})
}

func TestAnswerThatMayFollowWorkIsNotBlamedOnTheKey(t *testing.T) {
	for _, reply := range []scripted{
		says(400).with(`{"error":"name is invalid"}`),
		says(400).with(`{"data":[{"id":1}],"error":"idempotency key is invalid"}`),
		says(400).with(`{"created":3,"error":"idempotency key is invalid"}`),
		says(400).with(`{"errors":[{"row":4,"message":"idempotency key is invalid"}]}`),
		says(422).with(`{"error":{"message":"idempotency_key is invalid","created":3,"ids":[1,2,3]}}`),
		says(400).with(`{"status":"partial_success","message":"2 have an invalid idempotency_token"}`),
		says(400).with(`<Result><Created id="1"/><Error>invalid IdempotencyToken</Error></Result>`),
		says(400).with("3 of 5 rows were saved; one is invalid. Idempotency-Key: abc"), says(400).with("Row 4: idempotency_key is invalid"),
		says(400).with(`[{"id":1},{"error":"idempotency key is invalid"}]`),
		says(400).with(`{"error":"idempotency key is invalid","data":[`),
		says(400).with("idempotency key is invalid" + strings.Repeat(" ", 1<<16)),
		says(400).with(`{"error":"cannot repeat: duplicate idempotency key"}`),
		says(422).with(`{"error":"Idempotency-Key is already used"}`), // by a gateway's resend
		says(409).with(`{"error":"idempotency key is not free"}`),
		says(500).with(keyRejection), says(200).with(keyRejection), says(500, "Idempotent-Replayed: true"),
	} {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.always("a", reply)
			e := r.launch(r.request(r.ctx, "POST a", strings.NewReader("order")))()
			assert.True(r, reply.body == e.body)
			assert.Len(r, r.attempts("a"), 1, "%.80s", reply.body)
		})
	}
	t.Run("echo", func(t *testing.T) {
		underPolicy(t, polite.Policy{}, func(r *rig) {
			r.post(politeOver(r.T, baseFunc(func(req *http.Request) (*http.Response, error) {
				r.always("a", says(400).with(fmt.Sprintf(`{"error":{"message":"invalid card","idempotency_key":%q}}`, req.Header.Get("Idempotency-Key"))))
				return r.serve(req)
			}), polite.Policy{}), "a")
			assert.Len(r, r.attempts("a"), 1)
		})
	})
}

func TestKeyThatIsReliedOnNeverChanges(t *testing.T) {
	for _, reply := range []scripted{says(429), says(429, "Idempotent-Replayed: true"), says(400).with(keyRejection)} {
		for keys, headers := range map[polite.KeyMode][]string{polite.KeysTrusted: nil, polite.KeysSent: {"Idempotency-Key: own"}} {
			underPolicy(t, polite.Policy{Keys: keys}, func(r *rig) {
				r.always("a", reply)
				assert.Equal(r, reply.code, r.post(&http.Client{Transport: r.Transport}, "a", headers...))
				assert.Len(r, slices.Compact(r.keysSent("Idempotency-Key")), 1)
			})
		}
	}
}

func TestWrapRetryableMendsItsKeyToo(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		old := r.retryable()
		old.HTTPClient.Transport, old.RetryMax = r.keeping(), 2
		client, err := polite.WrapRetryable(old, polite.Config{})
		require.NoError(r, err)
		r.on("a", says(429))
		assert.Equal(r, 200, r.post(client.StandardClient(), "a"))
		r.on("b", says(400).with(keyRejection))
		assert.Equal(r, 200, r.post(client.StandardClient(), "b"))
	})
}
