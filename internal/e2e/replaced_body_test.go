package e2e

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite"
)

// A middleware above the Transport replaces the body, and leaves GetBody as it was.
func TestRetryNeverSendsTheBodyThatAMiddlewareReplaced(t *testing.T) {
	const original, redacted = "card=4242", "card=****"
	for name, tc := range map[string]struct {
		body io.ReadCloser
		sent []string
		code int
	}{
		"by one in memory":      {io.NopCloser(strings.NewReader(redacted)), []string{redacted, redacted}, 200},
		"by a stream":           {streamOf(redacted), []string{redacted}, 429},
		"by a stream, the same": {streamOf(original), []string{original, original}, 200},
	} {
		t.Run(name, func(t *testing.T) {
			underPolicy(t, polite.Policy{}, func(r *rig) {
				r.on("a", says(429))
				req := r.request(r.ctx, "POST a", strings.NewReader(original))
				req.Body = tc.body
				assert.Equal(r, tc.code, r.launch(req)().code)
				var sent []string
				for _, attempt := range r.attempts("a") {
					sent = append(sent, attempt.body)
				}
				assert.Equal(r, tc.sent, sent)
			})
		})
	}
}
