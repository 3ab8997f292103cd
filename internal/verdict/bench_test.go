package verdict

import (
	"strings"
	"testing"
)

func BenchmarkRead(b *testing.B) {
	for name, c := range map[string]struct {
		status int
		body   string
	}{
		"refusal":      {403, google("userRateLimitExceeded", "User Rate Limit Exceeded")},
		"answer":       {200, `{"data":{"a":[` + strings.Repeat(`{"id":"abcdef"},`, 1000) + `1]}}`},
		"empty errors": {400, `{"errors":[` + strings.Repeat(`{},`, MaxBody/3-10) + `{}]}`},
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				read(c.status, c.body)
			}
		})
	}
}
