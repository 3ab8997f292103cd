package recipes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func newOpenAI(base http.RoundTripper, opts ...option.RequestOption) (openai.Client, error) {
	transport, err := polite.New(polite.Config{
		Base: base,
		Default: polite.Policy{
			// Optional ceilings of your own; OpenAI's are learned from its headers.
			Rates: []polite.Rate{
				{N: 500, Per: time.Minute, Window: polite.SlidingWindow},
				{N: 30_000, Per: time.Minute, Window: polite.SlidingWindow, Unit: "tokens"},
			},
			// openai-go's own client has the same limit on response headers.
			AttemptTimeout: 10 * time.Minute,
			CheckRetry:     retryUnlessFinal,
		},
	})
	if err != nil {
		return openai.Client{}, err
	}
	return openai.NewClient(append(opts,
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
	)...), nil
}

// retryUnlessFinal gives up when told to, and on the 429 that no wait will cure:
// an account out of credit.
func retryUnlessFinal(ctx context.Context, resp *http.Response, err error) (bool, error) {
	if resp != nil && resp.Header.Get("X-Should-Retry") == "false" {
		return false, nil
	}
	if resp != nil && resp.StatusCode == http.StatusTooManyRequests {
		var body struct{ Error struct{ Code string } }
		if json.NewDecoder(resp.Body).Decode(&body) == nil && body.Error.Code == "insufficient_quota" {
			return false, nil
		}
	}
	return retryablehttp.DefaultRetryPolicy(ctx, resp, err)
}

func complete(ctx context.Context, client *openai.Client, params openai.ChatCompletionNewParams, estimate int) (*openai.ChatCompletion, error) {
	var resp *http.Response
	ctx = polite.WithCost(ctx, "tokens", estimate)
	completion, err := client.Chat.Completions.New(ctx, params, option.WithResponseInto(&resp))
	if err != nil {
		return nil, err
	}
	polite.SettleCost(resp, "tokens", int(completion.Usage.TotalTokens))
	return completion, nil
}

func completeStreaming(ctx context.Context, client *openai.Client, params openai.ChatCompletionNewParams, estimate int, use func(openai.ChatCompletionChunk)) error {
	var resp *http.Response
	ctx = polite.WithCost(ctx, "tokens", estimate)
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := client.Chat.Completions.NewStreaming(ctx, params, option.WithResponseInto(&resp))
	for stream.Next() {
		chunk := stream.Current()
		if chunk.JSON.Usage.Valid() {
			polite.SettleCost(resp, "tokens", int(chunk.Usage.TotalTokens))
		}
		use(chunk)
	}
	return errors.Join(stream.Err(), stream.Close())
}

func openAIAt(t *testing.T, url string, base http.RoundTripper) *openai.Client {
	client, err := newOpenAI(base, option.WithBaseURL(url), option.WithAPIKey("test"))
	require.NoError(t, err)
	return &client
}

func chat() openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "test", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hello")}}
}

func usage(tokens int) string { return fmt.Sprintf(`{"usage":{"total_tokens":%d}}`, tokens) }

func ask(ctx context.Context, client *openai.Client, estimate int) error {
	_, err := complete(ctx, client, chat(), estimate)
	return err
}

// assertTokensLeft checks that a call of n tokens may go at once, and no larger.
func assertTokensLeft(t *testing.T, client *openai.Client, n int) {
	t.Helper()
	now := polite.WithoutWait(t.Context())
	assert.ErrorAs(t, ask(now, client, n+1), new(*polite.WaitError))
	assert.NoError(t, ask(now, client, n))
}

func TestOpenAISettlesTheEstimate(t *testing.T) {
	t.Parallel()
	for _, used := range []int{1_000, 25_000} {
		client := openAIAt(t, serve(t, reply(http.StatusOK, usage(used))).url, nil)
		require.NoError(t, ask(t.Context(), client, 20_000))
		assertTokensLeft(t, client, 30_000-used)
	}
}

func TestOpenAISettlesAStream(t *testing.T) {
	t.Parallel()
	events := `data: {"choices":[{"delta":{"content":"hi"}}],"usage":null}` + "\n\ndata: " + usage(700) + "\n\ndata: [DONE]\n\n"
	server := serve(t, reply(http.StatusOK, events, "Content-Type", "text/event-stream"), reply(http.StatusOK, usage(1)))
	client := openAIAt(t, server.url, nil)

	chunks := 0
	require.NoError(t, completeStreaming(t.Context(), client, chat(), 12_000, func(openai.ChatCompletionChunk) { chunks++ }))
	assert.Equal(t, 2, chunks)
	server.assertRepeated(t, 1, `"include_usage":true`)
	assertTokensLeft(t, client, 30_000-700)
}

func TestOpenAILearnsTokensFromHeaders(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, usage(9_000),
		"X-RateLimit-Limit-Requests", "500", "X-RateLimit-Remaining-Requests", "499", "X-RateLimit-Reset-Requests", "120ms",
		"X-RateLimit-Limit-Tokens", "10000", "X-RateLimit-Remaining-Tokens", "1000", "X-RateLimit-Reset-Tokens", "54s"))
	client := openAIAt(t, server.url, nil)
	require.NoError(t, ask(t.Context(), client, 9_000))

	ctx := polite.WithoutWait(t.Context())
	assert.ErrorAs(t, ask(ctx, client, 9_000), new(*polite.WaitError), "it fits the configured rate, but not the server's")
	assert.ErrorIs(t, ask(ctx, client, 10_001), polite.ErrCostTooHigh)
	assert.NoError(t, ask(ctx, client, 10))
	assert.Equal(t, 2, server.count())
}

func TestOpenAIOutOfCreditIsFinal(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusTooManyRequests, `{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}`))
	var failure *openai.Error
	require.ErrorAs(t, ask(t.Context(), openAIAt(t, server.url, nil), 10), &failure)
	assert.Equal(t, "insufficient_quota", failure.Code)
	assert.Equal(t, 1, server.count())
}

func TestOpenAIShouldRetryIsObeyed(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusBadGateway, `{"error":{}}`, "X-Should-Retry", "false"))
	_, err := openAIAt(t, server.url, nil).Models.Get(t.Context(), "test")
	assert.ErrorAs(t, err, new(*openai.Error))
	assert.Equal(t, 1, server.count())
}

func TestOpenAICompletionIsNotPaidForTwice(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusInternalServerError, `{"error":{}}`, "X-Should-Retry", "true"))
	assert.ErrorAs(t, ask(t.Context(), openAIAt(t, server.url, nil), 10), new(*openai.Error))
	assert.Equal(t, 1, server.count())
}

func TestOpenAIUploadIsReplayedWhole(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("line\n", 20_000)
	server := serve(t, refuse(), reply(http.StatusOK, `{"id":"file-1"}`))
	_, err := openAIAt(t, server.url, nil).Files.New(t.Context(), openai.FileNewParams{File: strings.NewReader(content), Purpose: "batch"})
	require.NoError(t, err)
	server.assertRepeated(t, 2, content)
}

func TestOpenAILoops(t *testing.T) {
	t.Parallel()
	for want, opts := range map[int][]option.RequestOption{maxFaults: nil, multiplied: {option.WithMaxRetries(1)}} {
		t.Run(fmt.Sprint(want, " attempts"), func(t *testing.T) {
			t.Parallel()
			server := serve(t, reply(http.StatusBadGateway, `{"error":{}}`))
			_, err := openAIAt(t, server.url, nil).Models.Get(t.Context(), "test", opts...)
			assert.ErrorAs(t, err, new(*openai.Error))
			assert.Equal(t, want, server.count())
		})
	}
}

func TestOpenAIFreshToken(t *testing.T) {
	t.Parallel()
	assertFreshToken(t, reply(http.StatusOK, usage(1)), func(url string, auth http.RoundTripper) error {
		return ask(t.Context(), openAIAt(t, url, auth), 10)
	})
}
