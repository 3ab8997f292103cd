package dialect

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestResource(t *testing.T) {
	for path, want := range map[string]string{
		"/api/v10/channels/41/messages/7":      "channels/41",
		"/api/guilds/42":                       "guilds/42",
		"/channels/41/":                        "channels/41",
		"/proxy/v10/guilds/42/channels":        "guilds/42",
		"/api/v10/webhooks/43":                 "webhooks/43",
		"/api/v10/webhooks/43/tok/messages/7":  "webhooks/43/tok",
		"/api/v10/applications/1/guilds/2":     "",
		"/repos/octo/cat/contents/channels/41": "",
		"/api/v10/channels/":                   "",
		"/":                                    "",
		"":                                     "",
	} {
		assert.Equal(t, want, Resource(path), path)
	}
}

func TestSecondaryLimit(t *testing.T) {
	for body, want := range map[string]bool{
		`{"message":"You have exceeded a Secondary Rate Limit."}`:      true,
		`{"documentation_url":"/rest#about-secondary-rate-limits"}`:    true,
		`{"message":"You have triggered an abuse detection mechanism"`: true,
		`{"documentation_url":"/v3/#abuse-rate-limits"}`:               true,
		`{"message":"API rate limit exceeded for user"}`:               false,
		`{"message":"Resource not accessible by integration"}`:         false,
		strings.Repeat(" ", maxBody) + "secondary rate limit":          false,
		"": false,
	} {
		assert.Equal(t, want, SecondaryLimit([]byte(body)), strings.TrimSpace(body))
	}
}
