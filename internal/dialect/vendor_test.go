package dialect

import (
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
