package dialect

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestResetWithoutRemainder(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"x-ratelimit-reset-tokens: 45":                                      45 * time.Second,
		"x-ratelimit-reset-tokens: 45\nx-ratelimit-reset-requests: 1m":      time.Minute,
		"x-ratelimit-reset-tokens: 45\nx-ratelimit-remaining-requests: 9":   45 * time.Second,
		"x-ratelimit-reset-tokens: 45\nx-ratelimit-remaining-tokens: -1":    45 * time.Second,
		"X-RateLimit-Reset: 30\nX-RateLimit-Limit: 10":                      30 * time.Second,
		"X-RateLimit-Reset: 1773489630\n" + dated:                           30 * time.Second,
		"X-RateLimit-Reset: 1773489500\n" + dated:                           0,
		"X-RateLimit-Reset: 30\nX-RateLimit-Remaining: 0":                   0,
		"X-RateLimit-Reset: 30\nX-RateLimit-Limit: 10\nX-RateLimit-Used: 3": 0,
		"X-RateLimit-Reset: 30\nAge: 5":                                     0,
		"X-Password-Reset: 30":                                              0,
	} {
		assert.Equal(t, want, read(headers(text)).Reset, text)
	}
}

func TestLimitOfZeroIsNoQuota(t *testing.T) {
	assert.Empty(t, read(headers("X-RateLimit-Limit: 0\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 0")).Readings)
	assert.Equal(t, Signals{Reset: 30 * sec}, read(headers("X-RateLimit-Limit: 0\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 30")))
	assert.Zero(t, read(headers("X-RateLimit-Limit: 5, 0\nX-RateLimit-Remaining: 3, 0\nX-RateLimit-Reset: 1, 30")).Reset)
	assert.Len(t, read(headers("X-RateLimit-Limit: 0\nX-RateLimit-Remaining: 5")).Readings, 1)
	assert.Len(t, read(headers("X-RateLimit-Remaining: 0")).Readings, 1)
}
