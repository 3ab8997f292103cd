package dialect

import (
	"cmp"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzRead(f *testing.F) {
	for _, tt := range quotaTests {
		f.Add(tt.headers)
	}
	for _, tt := range waitTests {
		f.Add(tt.headers)
	}
	f.Fuzz(func(t *testing.T, text string) {
		h := headers(text)
		before := h.Clone()
		s := read(h)
		require.Equal(t, before, h, "the headers were changed")
		require.Equal(t, s, read(before), "map order shows")

		require.GreaterOrEqual(t, s.Wait, time.Duration(0))
		require.Equal(t, s.Asked, s.WaitGrain > 0)
		require.True(t, s.Asked || s.Wait == 0)
		require.LessOrEqual(t, len(s.Bucket), maxLabel)
		require.LessOrEqual(t, len(s.Readings), MaxReadings)
		require.True(t, slices.IsSortedFunc(s.Readings, func(a, b Reading) int { return cmp.Compare(a.Remaining, b.Remaining) }))
		seen := map[string]bool{"": true}
		for _, r := range s.Readings {
			require.False(t, seen[r.Name], "%q is empty or repeated", r.Name)
			seen[r.Name] = true
			require.LessOrEqual(t, len(r.Name), maxName+maxLabel)
			require.LessOrEqual(t, len(r.Unit), maxLabel)
			require.Equal(t, strings.ToLower(r.Unit), r.Unit)
			require.GreaterOrEqual(t, min(r.Limit, r.Remaining, int64(r.Window), int64(r.Grain)), int64(0))
			require.True(t, r.Grain > 0 || r.Reset.IsZero())
		}

		// Whatever else is there, a plain Retry-After is heard, to its rounding.
		h["Retry-After"] = []string{"7"}
		require.GreaterOrEqual(t, read(h).Wait, 6*sec)
	})
}

// One header's value, however bad, must not spoil the rest.
func FuzzNeighbor(f *testing.F) {
	for _, value := range []string{"", "-1", `"a;r=0`, "remaining=0", "1/0", "5:0", "0001-01-01T00:00:00Z", "9;w=1"} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, key := range []string{"Date", "Retry-After", "Ratelimit-Policy", "X-Ratelimit-Reset-Tokens", "X-Ratelimit-Bucket"} {
			h := headers(delay)
			h[key] = []string{value}
			require.Equal(t, []string{"X-Ratelimit-Remaining 4999/5000 in 30s±1s"}, describe(read(h).Readings), key)
		}
	})
}

func FuzzDecimal(f *testing.F) {
	for _, s := range []string{"0", "596.0", "1.9999999999", "9223372036854775807", "9223372036854775808", "1e3", "7."} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		whole, nanos, ok := parseDecimal(s)
		before, after, _ := strings.Cut(s, ".")
		if before == "" || strings.Trim(before+after, "0123456789") != "" {
			require.False(t, ok)
			return
		}
		wantWhole, _ := new(big.Int).SetString(before, 10)
		wantNanos, _ := new(big.Int).SetString((after + "000000000")[:9], 10)
		require.Equal(t, wantWhole.IsInt64(), ok)
		if ok {
			require.Equal(t, []int64{wantWhole.Int64(), wantNanos.Int64()}, []int64{whole, nanos})
		}
	})
}

func FuzzResource(f *testing.F) {
	f.Add("/api/v10/webhooks/43/tok/messages/7")
	f.Add("//channels//guilds/1")
	f.Fuzz(func(t *testing.T, path string) {
		if r := Resource(path); r != "" {
			require.Contains(t, "/"+path+"/", "/"+r+"/")
			require.Equal(t, r, Resource("/api/v10/"+r))
		}
	})
}
