package recipes

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/slack-go/slack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func newSlack(token string, opts ...slack.Option) *slack.Client {
	return slack.New(token, append(opts, slack.OptionHTTPClient(&http.Client{Transport: new(polite.Transport)}))...)
}

func slackAt(url string) *slack.Client { return newSlack("test", slack.OptionAPIURL(url+"/api/")) }

func postMessage(ctx context.Context, client *slack.Client) error {
	_, _, err := client.PostMessageContext(ctx, "C1", slack.MsgOptionText("hello", false))
	return err
}

const slackOK, slackLimited = `{"ok":true}`, `{"ok":false,"error":"ratelimited"}`

func TestSlackMessageOutlastsALimit(t *testing.T) {
	t.Parallel()
	for name, refusal := range map[string]http.HandlerFunc{
		"429": reply(http.StatusTooManyRequests, slackLimited, "Retry-After", "1"),
		"200": reply(http.StatusOK, slackLimited, "Retry-After", "1"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := serve(t, refusal, reply(http.StatusOK, slackOK))
			require.NoError(t, postMessage(t.Context(), slackAt(server.url)))
			server.assertRepeated(t, 2, "text=hello")
			attempts := server.attempts()
			assert.GreaterOrEqual(t, attempts[1].at.Sub(attempts[0].at), time.Second)
		})
	}
}

func TestSlackLimitHoldsOnlyItsMethod(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusTooManyRequests, slackLimited, "Retry-After", "120"), reply(http.StatusOK, slackOK))
	client := slackAt(server.url)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	require.ErrorAs(t, postMessage(ctx, client), new(*slack.RateLimitedError), "a call that was sent ends with its response")
	_, err := client.GetUserInfoContext(ctx, "U1")
	require.NoError(t, err)
	assert.ErrorAs(t, postMessage(ctx, client), new(*polite.WaitError))
}

func TestSlackMessageIsNotPostedTwice(t *testing.T) {
	t.Parallel()
	for _, failure := range []http.HandlerFunc{hangUp, reply(http.StatusOK, `{"ok":false,"error":"internal_error"}`)} {
		server := serve(t, failure)
		assert.Error(t, postMessage(t.Context(), slackAt(server.url)))
		assert.Equal(t, 1, server.count())
	}
}
