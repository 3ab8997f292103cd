package e2e

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestRequestThatCanSucceedOnlyOnce(t *testing.T) {
	const form, json = "Content-Type: application/x-www-form-urlencoded", "Content-Type: application/json"
	type request struct {
		target, body string
		headers      []string
	}
	with := func(target string, headers ...string) request { return request{target: target, headers: headers} }
	for kind, tc := range map[string]struct {
		afterFault, afterRefusal bool
		requests                 []request
	}{
		"precondition": {false, true, []request{
			with("PUT a", "If-None-Match: *"), with("DELETE a", `If-Match: "1"`), with("PUT a", "If-Unmodified-Since: Sat, 01 Jan 2000 00:00:00 GMT"),
			with("PUT a", "If: (<urn:lock>)"), with("PUT a", "x-goog-if-generation-match: 0"), with("PUT a", "x-oss-forbid-overwrite: true"),
			with("PUT a", "x-ms-blob-condition-appendpos: 512"), with("PUT a", "x-amz-write-offset-bytes: 512"),
			with("DELETE a?ifGenerationMatch=7"), with("PUT a?cas=0"), with("PUT a?if_seq_no=3"), with("PUT a?op_type=create"), with("PUT a/_create/1"),
			{"PUT a", `{"metadata":{"resourceVersion":"12"}}`, []string{json}}, {"PUT a", `{"_rev":"1-a"}`, []string{json}},
			{"PUT a", `{"metadata":{"resourceVersion":"12"},"data":"` + strings.Repeat("a", 300<<10) + `"}`, []string{json}},
		}},
		"nonce": {false, false, []request{
			{"POST a", `{"protected":"e30"}`, []string{"Content-Type: application/jose+json"}},
			with("GET a", `Authorization: OAuth oauth_consumer_key="k", oauth_nonce="n"`), with("GET a?oauth_nonce=n"),
			with("GET a", `Authorization: Digest username="u", nonce="n", nc=00000001`), with("PUT a", `Authorization: Hawk id="i", nonce="n"`),
			with("GET a", "DPoP: proof"), with("GET a", `Signature-Input: s=("@method");nonce="n"`), with("GET a", "bfx-nonce: 1"),
			with("GET a?SignatureNonce=n&Signature=s"), with("DELETE a", "X-GitHub-OTP: 123456"),
			with("POST a", "DPoP: proof", "Idempotency-Key: own"),
			{"POST a", "nonce=1&pair=XBTUSD", []string{form, "API-Sign: s"}}, {"POST a", `{"nonce":1}`, []string{json, "API-Sign: s"}},
			{"POST a", "client_assertion=jwt", []string{form}}, {"POST a", "<wsse:Nonce>n</wsse:Nonce>", []string{"Content-Type: text/xml"}},
		}},
		"neither": {true, true, []request{
			with("GET a", `If-None-Match: "1"`), with("GET a?rev=2"), with("PUT a", "If-Match: "), with("PUT a", "X-WP-Nonce: n"),
			with("GET a?nonce=5&design=b"), with("GET a", "Authorization: Bearer abcnonce=="), with("PUT a", `If-Match: "1"`, "Idempotency-Key: own"),
			{"PUT a", `{"nonce":1,"metadata":{"name":"n"}}`, []string{json}}, {"PUT a", "payment_method_nonce=n", []string{form, "Signature: s"}},
		}},
	} {
		for _, req := range tc.requests {
			for _, outcome := range []struct {
				reply scripted
				again bool
			}{{says(502), tc.afterFault}, {fails(io.ErrUnexpectedEOF), tc.afterFault}, {says(429), tc.afterRefusal}} {
				underPolicy(t, polite.Policy{}, func(r *rig) {
					r.always("*", outcome.reply)
					e := r.launch(r.request(r.ctx, req.target, strings.NewReader(req.body), req.headers...))()
					assert.Equal(r, outcome.reply.code, e.code)
					assert.Equal(r, outcome.again, len(r.attempts("*")) > 1, "%s: %v after %+v", kind, req, outcome.reply)
				})
			}
		}
	}
}

func TestSafeRetryOutranksAPrecondition(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(502))
		assert.Equal(r, 200, r.do(polite.WithSafeRetry(r.ctx), "PUT a", "If-Match: *").code)
	})
}

func TestNonceThatNeverLeftIsSentAgain(t *testing.T) {
	for _, target := range []string{"GET a", "PUT a", "POST a"} {
		dials := 0
		base := undialled(func() error { dials++; return &net.OpError{Op: "dial", Err: io.EOF} })
		underConfig(t, polite.Config{Base: base}, func(r *rig) {
			assert.Error(r, r.do(r.ctx, target, "DPoP: proof").err)
			assert.Equal(r, 3, dials, target)
		})
	}
}

func TestNonceIsNotResentWhenAUsedConnectionDies(t *testing.T) {
	for name, tc := range map[string]struct {
		body     string
		header   http.Header
		arrivals int32
	}{
		"in a header": {"a=1", http.Header{"Dpop": {"proof"}}, 1},
		"in the body": {"client_assertion=jwt", http.Header{}, 1},
		"no nonce":    {"a=1", http.Header{}, 2},
	} {
		var arrivals atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/a" && arrivals.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
		}))
		t.Cleanup(server.Close)
		client := politeOver(t, server.Client().Transport, polite.Policy{})
		_, err := statusOf(client.Get(server.URL))
		require.NoError(t, err)

		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/a", strings.NewReader(tc.body))
		require.NoError(t, err)
		req.Header = tc.header
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		req.Header.Set("Idempotency-Key", "own")
		_, err = statusOf(client.Do(req))
		server.Close() // which waits for any handler
		assert.Equal(t, tc.arrivals == 1, err != nil, "%s: %v", name, err)
		assert.Equal(t, tc.arrivals, arrivals.Load(), name)
	}
}

func TestWithdrawnLeaveToRepeatStopsAWaitingRetry(t *testing.T) {
	for _, p := range []polite.Policy{{SafeRetry: []string{"POST /a"}}, {Keys: polite.KeysTrusted}} {
		for _, replies := range [][]scripted{{says(500, "Retry-After: 9")}, {says(500), says(429, "Retry-After: 9")}} {
			underPolicy(t, p, func(r *rig) {
				r.on("a", replies...)
				wait := r.start(r.ctx, "POST a")
				r.advanceTo(5 * sec)
				r.update(polite.Policy{})
				assert.Equal(r, replies[len(replies)-1].code, wait().code)
				assert.Len(r, r.attempts("a"), len(replies))
			})
		}
	}
}
