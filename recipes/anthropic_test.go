package recipes

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// newAnthropic's client retries a 529, for messages and uploads alike, and holds no stream back.
func newAnthropic(cfg polite.Config, opts ...option.RequestOption) (anthropic.Client, error) {
	// This stands in for the header timeout of the SDK's own client.
	cfg.Default.AttemptTimeout = cmp.Or(cfg.Default.AttemptTimeout, 10*time.Minute)
	transport, err := polite.New(cfg)
	if err != nil {
		return anthropic.Client{}, err
	}
	return anthropic.NewClient(append(opts,
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
	)...), nil
}

func anthropicWith(t *testing.T, url string, cfg polite.Config) *anthropic.Client {
	client, err := newAnthropic(cfg, option.WithoutEnvironmentDefaults(), option.WithBaseURL(url), option.WithAPIKey("test"))
	require.NoError(t, err)
	return &client
}

func anthropicAt(t *testing.T, url string) *anthropic.Client {
	return anthropicWith(t, url, polite.Config{})
}

func prompt() anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model:     "test",
		MaxTokens: 16,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hello"))},
	}
}

func sendPrompt(ctx context.Context, client *anthropic.Client) error {
	_, err := client.Messages.New(ctx, prompt())
	return err
}

const message = `{"type":"message","role":"assistant","content":[{"type":"text","text":"hi"}]}`

func overloaded() http.HandlerFunc {
	return reply(529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`, "X-Should-Retry", "true")
}

// The SDK alone would give up after the third.
func TestAnthropicOutlastsAnOverload(t *testing.T) {
	t.Parallel()
	server := serve(t, overloaded(), overloaded(), overloaded(), reply(http.StatusOK, message))
	require.NoError(t, sendPrompt(t.Context(), anthropicAt(t, server.url)))
	server.assertRepeated(t, 4, "hello")
}

func TestAnthropicJobLosesNothingToShedding(t *testing.T) {
	t.Parallel()
	const workers, each = 4, 10
	replies := make([]http.HandlerFunc, workers*each+5)
	for i := range replies {
		replies[i] = reply(http.StatusOK, message)
		if i%8 == 5 {
			replies[i] = overloaded()
		}
	}
	server := serve(t, replies...)
	client := anthropicAt(t, server.url)
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for range each {
				assert.NoError(t, sendPrompt(t.Context(), client))
			}
		})
	}
	wg.Wait()
	assert.Equal(t, len(replies), server.count())
}

func TestAnthropicStreamIsNotHeldBack(t *testing.T) {
	t.Parallel()
	event := func(kind string) string { return "event: " + kind + "\ndata: {\"type\":\"" + kind + "\"}\n\n" }
	begun := make(chan struct{})
	server := serve(t, overloaded(), func(w http.ResponseWriter, req *http.Request) {
		reply(http.StatusOK, event("message_start"), "Content-Type", "text/event-stream")(w, req)
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-begun
		_, _ = io.WriteString(w, event("message_stop"))
	})

	stream := anthropicAt(t, server.url).Messages.NewStreaming(t.Context(), prompt())
	require.True(t, stream.Next(), "%v", stream.Err())
	close(begun)
	require.True(t, stream.Next(), "%v", stream.Err())
	assert.Equal(t, "message_stop", stream.Current().Type)
	assert.NoError(t, stream.Close())
}

func TestAnthropicMessageIsPaidForTwiceOnlyOnRequest(t *testing.T) {
	t.Parallel()
	failure := reply(http.StatusInternalServerError, `{"type":"error","error":{"type":"api_error"}}`, "X-Should-Retry", "true")
	server := serve(t, failure, failure, reply(http.StatusOK, message))
	client := anthropicAt(t, server.url)

	require.ErrorAs(t, sendPrompt(t.Context(), client), new(*anthropic.Error))
	assert.Equal(t, 1, server.count())
	require.NoError(t, sendPrompt(polite.WithSafeRetry(t.Context()), client))
	assert.Equal(t, 3, server.count())
}

func TestAnthropicUploadIsReplayedWhole(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("line\n", 300_000)
	server := serve(t, overloaded(), reply(http.StatusOK, `{"id":"file_1"}`))
	_, err := anthropicAt(t, server.url).Files.Upload(t.Context(), anthropic.FileUploadParams{File: strings.NewReader(content)})
	require.NoError(t, err)
	server.assertRepeated(t, 2, content)
}

// A stream has no other timeout.
func TestAnthropicKeepsItsHeaderTimeout(t *testing.T) {
	assertHeaderTimeout(t, func(t *testing.T, url string, cfg polite.Config) error {
		return anthropicWith(t, url, cfg).Messages.NewStreaming(t.Context(), prompt()).Err()
	})
}
