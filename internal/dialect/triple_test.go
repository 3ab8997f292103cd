package dialect

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/mono"
)

func FuzzTripleAgreesWithTheGeneralReader(f *testing.F) {
	values := []string{"0", "7", "5000", "1773489630", "1773489630123", "9223372036854775807", "9223372036854775808", "", "1.5", "3, 4"}
	for i, a := range values {
		for _, b := range values {
			f.Add(a, b, "30", uint8(0))
			f.Add("100", a, b, uint8(i))
			f.Add("100", a, b, uint8(15))
		}
	}
	f.Fuzz(func(t *testing.T, limit, remaining, reset string, bits uint8) {
		prefix := func(bit uint8) string { return [...]string{"X-", ""}[bits>>bit&1] }
		h := http.Header{
			prefix(0) + "Ratelimit-Limit":     {limit},
			prefix(1) + "Ratelimit-Remaining": {remaining},
			prefix(2) + "Ratelimit-Reset":     {reset},
		}
		line := timeline{clock: new(Clock), sent: mono.Of(today()), now: mono.Of(today())}
		var fields []field
		for key, lines := range h {
			fields = insert(fields, key, lines)
		}
		if bits>>3&1 == 1 {
			line.date = "Sat, 14 Mar 2026 12:00:09 GMT"
			h.Set("Date", line.date)
		}
		require.Equal(t, interpret(fields, &line, false, nil), read(h))
	})
}
