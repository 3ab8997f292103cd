package recipes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func newOpenAI(cfg polite.Config, opts ...option.RequestOption) (openai.Client, error) {
	// This stands in for the header timeout of the SDK's own client.
	cfg.Default.AttemptTimeout = cmp.Or(cfg.Default.AttemptTimeout, 10*time.Minute)
	transport, err := polite.New(cfg)
	if err != nil {
		return openai.Client{}, err
	}
	return openai.NewClient(append(opts,
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
	)...), nil
}

// tokenBudget is a ceiling of your own; OpenAI's are learned from its headers.
func tokenBudget() polite.Config {
	return polite.Config{Default: polite.Policy{
		Rates: []polite.Rate{{N: 30_000, Per: time.Minute, Window: polite.SlidingWindow, Unit: "tokens"}},
	}}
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

func openAIWith(t *testing.T, url string, cfg polite.Config) *openai.Client {
	client, err := newOpenAI(cfg, option.WithBaseURL(url), option.WithAPIKey("test"))
	require.NoError(t, err)
	return &client
}

func openAIAt(t *testing.T, url string) *openai.Client { return openAIWith(t, url, polite.Config{}) }

func budgetedOpenAIAt(t *testing.T, url string) *openai.Client {
	return openAIWith(t, url, tokenBudget())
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

func askModel(ctx context.Context, client *openai.Client, model string) error {
	params := chat()
	params.Model = model
	_, err := client.Chat.Completions.New(ctx, params)
	return err
}

// byModel gives each request to the handler of the model that it asks for.
func byModel(t *testing.T, models map[string]http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var body struct{ Model string }
		if assert.NoError(t, json.NewDecoder(req.Body).Decode(&body)) {
			models[body.Model](w, req)
		}
	}
}

const tokensSpent = `{"error":{"message":"Rate limit reached on tokens per min (TPM).","type":"tokens","code":"rate_limit_exceeded"}}`

// A tokenQuota is one model's bucket of tokens, which refills in a second.
type tokenQuota struct {
	limit, cost float64

	mu      sync.Mutex
	full    time.Time
	refused int
}

func (q *tokenQuota) serve(w http.ResponseWriter, req *http.Request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	refill := max(0, time.Until(q.full))
	status, body := http.StatusTooManyRequests, tokensSpent
	if after := refill + time.Duration(q.cost/q.limit*float64(time.Second)); after <= time.Second {
		status, body, refill = http.StatusOK, usage(int(q.cost)), after
		q.full = time.Now().Add(refill)
	} else {
		q.refused++
	}
	reply(status, body,
		"X-RateLimit-Limit-Tokens", strconv.Itoa(int(q.limit)),
		"X-RateLimit-Remaining-Tokens", strconv.Itoa(int(q.limit*(1-refill.Seconds()))),
		"X-RateLimit-Reset-Tokens", refill.Round(time.Millisecond).String())(w, req)
}

// It compares real times, so it does not share the processor with the other tests.
func TestOpenAIPacesTwoModelsWithoutCosts(t *testing.T) {
	const workers, each = 4, 10
	large, small := &tokenQuota{limit: 10_000, cost: 1_000}, &tokenQuota{limit: 1_000_000, cost: 1_000}
	client := openAIAt(t, serve(t, byModel(t, map[string]http.HandlerFunc{"large": large.serve, "small": small.serve})).url)
	job := func(model string) time.Duration {
		start := time.Now()
		var wg sync.WaitGroup
		for range workers {
			wg.Go(func() {
				for range each {
					assert.NoError(t, askModel(t.Context(), client, model))
				}
			})
		}
		wg.Wait()
		return time.Since(start)
	}

	slow := make(chan time.Duration)
	go func() { slow <- job("large") }()
	fast := job("small")
	assert.Less(t, fast, <-slow/2, "the small model kept the large one's pace")
	assert.LessOrEqual(t, large.refused, workers)
	assert.Zero(t, small.refused)
}

func TestOpenAIRefusalHoldsOnlyItsModel(t *testing.T) {
	t.Parallel()
	server := serve(t, byModel(t, map[string]http.HandlerFunc{
		"large": reply(http.StatusTooManyRequests, tokensSpent, "Retry-After", "120"),
		"small": reply(http.StatusOK, usage(1)),
	}))
	client := openAIAt(t, server.url)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	require.ErrorAs(t, askModel(ctx, client, "large"), new(*openai.Error))
	require.NoError(t, askModel(ctx, client, "small"))
	assert.ErrorAs(t, askModel(ctx, client, "large"), new(*polite.WaitError))
	assert.Equal(t, 2, server.count())
}

func TestOpenAISettlesTheEstimate(t *testing.T) {
	t.Parallel()
	for _, used := range []int{1_000, 25_000} {
		client := budgetedOpenAIAt(t, serve(t, reply(http.StatusOK, usage(used))).url)
		require.NoError(t, ask(t.Context(), client, 20_000))
		assertTokensLeft(t, client, 30_000-used)
	}
}

func TestOpenAISettlesAStream(t *testing.T) {
	t.Parallel()
	events := `data: {"choices":[{"delta":{"content":"hi"}}],"usage":null}` + "\n\ndata: " + usage(700) + "\n\ndata: [DONE]\n\n"
	server := serve(t, reply(http.StatusOK, events, "Content-Type", "text/event-stream"), reply(http.StatusOK, usage(1)))
	client := budgetedOpenAIAt(t, server.url)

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
	client := budgetedOpenAIAt(t, server.url)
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
	require.ErrorAs(t, ask(t.Context(), openAIAt(t, server.url), 10), &failure)
	assert.Equal(t, "insufficient_quota", failure.Code)
	assert.Equal(t, 1, server.count())
}

func TestOpenAIShouldRetryIsObeyed(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusBadGateway, `{"error":{}}`, "X-Should-Retry", "false"))
	_, err := openAIAt(t, server.url).Models.Get(t.Context(), "test")
	assert.ErrorAs(t, err, new(*openai.Error))
	assert.Equal(t, 1, server.count())
}

func TestOpenAICompletionIsNotPaidForTwice(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusInternalServerError, `{"error":{}}`, "X-Should-Retry", "true"))
	assert.ErrorAs(t, ask(t.Context(), openAIAt(t, server.url), 10), new(*openai.Error))
	assert.Equal(t, 1, server.count())
}

func TestOpenAIUploadIsReplayedWhole(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("line\n", 20_000)
	server := serve(t, refuse(), reply(http.StatusOK, `{"id":"file-1"}`))
	_, err := openAIAt(t, server.url).Files.New(t.Context(), openai.FileNewParams{File: strings.NewReader(content), Purpose: "batch"})
	require.NoError(t, err)
	server.assertRepeated(t, 2, content)
}

func TestOpenAILoops(t *testing.T) {
	t.Parallel()
	for want, opts := range map[int][]option.RequestOption{maxFaults: nil, multiplied: {option.WithMaxRetries(1)}} {
		t.Run(fmt.Sprint(want, " attempts"), func(t *testing.T) {
			t.Parallel()
			server := serve(t, reply(http.StatusBadGateway, `{"error":{}}`))
			_, err := openAIAt(t, server.url).Models.Get(t.Context(), "test", opts...)
			assert.ErrorAs(t, err, new(*openai.Error))
			assert.Equal(t, want, server.count())
		})
	}
}

func TestOpenAIFreshToken(t *testing.T) {
	t.Parallel()
	assertFreshToken(t, reply(http.StatusOK, usage(1)), func(url string, auth http.RoundTripper) error {
		return ask(t.Context(), openAIWith(t, url, polite.Config{Base: auth}), 10)
	})
}

func TestOpenAIKeepsItsHeaderTimeout(t *testing.T) {
	assertHeaderTimeout(t, func(t *testing.T, url string, cfg polite.Config) error {
		return ask(t.Context(), openAIWith(t, url, cfg), 10)
	})
}

// assertHeaderTimeout has call send a POST to a server that hangs, and checks
// that it ends after ten minutes. That takes virtual time, so the server is in memory.
func assertHeaderTimeout(t *testing.T, call func(t *testing.T, url string, cfg polite.Config) error) {
	synctest.Test(t, func(t *testing.T) {
		hung := politetest.New(politetest.Config{ServiceTime: time.Hour})
		start := time.Now()
		assert.ErrorIs(t, call(t, "http://127.0.0.1", polite.Config{Base: hung}), context.DeadlineExceeded)
		assert.Equal(t, 10*time.Minute, time.Since(start))
		assert.Equal(t, 1, hung.Counts().Admitted)
	})
}
