package e2e

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// TestModelCases keeps scenarios that a quick random run is unlikely to draw.
func TestModelCases(t *testing.T) {
	type calls = []modelCallSpec
	get := func(tenant, path string, tokens int, replies ...modelReply) modelCallSpec {
		return modelCallSpec{
			Host: "a.test", Tenant: tenant, Method: http.MethodGet, Path: path, Body: modelNoBody,
			Requests: 1, Tokens: tokens, Replies: replies,
		}
	}
	refusal := func(wait time.Duration) modelReply { return modelReply{Kind: modelRefusal, Wait: wait} }
	named := modelReply{Kind: modelBucket, Left: 50, Wait: time.Second}
	window := modelConfig{Rates: []polite.Rate{{N: 10, Per: time.Minute, Unit: "tokens", Window: polite.FixedWindow}}}

	panicking := get("", "/z", 0)
	panicking.PanicIn, panicking.PanicOn = modelInBase, 1
	free := get("", "/x/1", 0, modelReply{Kind: modelBucketSpent})
	free.Requests, free.NoRetry = 0, true

	for name, s := range map[string]modelScenario{
		"the base panics under an AttemptTimeout": {
			modelConfig{AttemptTimeout: time.Second}, []modelStep{{Start: calls{panicking}}},
		},
		"a call is settled whose retry was turned away": {modelConfig{}, []modelStep{
			{Start: calls{get("", "/z", 4, modelReply{Kind: modelServerError}), get("", "/z", 0, refusal(time.Hour))}},
			{Sleep: time.Second, Settle: &modelSettle{Tokens: 3}},
		}},
		"a call is settled under a rate that came later": {modelConfig{}, []modelStep{
			{Start: calls{get("", "/z", 9)}},
			{Update: &window},
			{Start: calls{get("", "/z", 9), get("", "/z", 9)}},
			{Settle: &modelSettle{}},
		}},
		"a call is settled whose retry waited through an Update": {modelConfig{}, []modelStep{
			{Start: calls{get("", "/z", 9, refusal(time.Second))}},
			{Update: &window},
			{Cancel: new(0)},
			{Sleep: 2 * time.Second, Start: calls{get("", "/z", 9), get("", "/z", 9)}},
			{Settle: &modelSettle{}},
		}},
		"a bucket is refused and admitted on routes not yet known to be its": {modelConfig{}, []modelStep{
			{Start: calls{free}},
			{Sleep: time.Second, Start: calls{get("", "/x/2", 0, named)}},
			{Sleep: time.Second, Start: calls{get("", "/x/1", 0)}},
		}},
		"a bucket refills past its last share while a call waits": {modelConfig{}, []modelStep{
			{Start: calls{get("", "/z", 0, modelReply{Kind: modelQuota, Left: 6, Wait: 3 * time.Second})}},
			{Start: calls{get("", "/z", 0, modelReply{Kind: modelQuota, Left: 5, Wait: 20 * time.Second}), get("", "/z", 0)}},
			{Sleep: 200 * msec, Poke: true},
		}},
		"the settings change while a call is on the short cut": {modelConfig{}, []modelStep{
			{Start: calls{get("", "/x/1", 0), get("", "/x/1", 0, modelReply{Kind: modelBucketSpent, Latency: 100 * msec, Wait: time.Second})}},
			{Update: &modelConfig{Routes: map[string][]polite.Rate{"/x/": nil}}},
			{Sleep: 200 * msec, Update: &modelConfig{}},
		}},
		"another partition's scout finds the bucket": {modelConfig{Partitioned: true}, []modelStep{
			{Start: calls{get("ann", "/y/1", 0, named)}},
			{Start: calls{get("ann", "/z", 0, modelReply{Kind: modelOK, Latency: time.Second}), get("ann", "/z", 0), get("bob", "/z", 0)}},
			{Poke: true},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			modelRun(t, s, false, func(play func()) { synctest.Test(t, func(*testing.T) { play() }) })
		})
	}
}

// The model updates only while all is at rest, so it cannot draw this.
func TestModelUpdateDuringPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		updated := make(chan struct{})
		transport, err := polite.New(polite.Config{
			Base: baseFunc(func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
			}),
			Default: polite.Policy{
				Rates:     []polite.Rate{polite.PerHour(1)},
				Partition: func(*http.Request) string { <-updated; return "" },
			},
		})
		require.NoError(t, err)
		start := time.Now()
		var calls sync.WaitGroup
		for range 2 {
			calls.Go(func() {
				_, err := (&http.Client{Transport: transport}).Get("https://a.test")
				assert.NoError(t, err)
			})
		}
		synctest.Wait()
		require.NoError(t, transport.Update(polite.Config{}))
		close(updated)
		calls.Wait()
		assert.Zero(t, time.Since(start), "a call waited under the old rate")
	})
}
