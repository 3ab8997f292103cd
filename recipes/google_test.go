package recipes

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/groupsmigration/v1"
	"google.golang.org/api/option"
	"google.golang.org/api/tasks/v1"

	"github.com/polite/polite"
)

// newGoogleClient's client retries a 403 for a rate limit, and obeys RetryInfo. A 403 for
// a daily limit or a permission comes back at once.
func newGoogleClient(ctx context.Context, tokens oauth2.TokenSource, cfg polite.Config) (*http.Client, error) {
	client, err := polite.Wrap(oauth2.NewClient(ctx, tokens), cfg)
	if err != nil {
		return nil, err
	}
	client.Transport = googleUploads{client.Transport}
	return client, nil
}

// googleUploads keeps the SDK from starting again on a 429 that polite has retried.
type googleUploads struct{ next http.RoundTripper }

func (u googleUploads) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := u.next.RoundTrip(req)
	sdkRetries := req.Header.Get("X-Goog-Gcs-Idempotency-Token") != "" // for every API, despite the name
	if err == nil && sdkRetries && resp.StatusCode == http.StatusTooManyRequests && polite.StatsOf(resp).Attempts > 1 {
		defer resp.Body.Close()
		return nil, googleapi.CheckResponse(resp)
	}
	return resp, err
}

func googleAt(t *testing.T, url string, cfg polite.Config) []option.ClientOption {
	client, err := newGoogleClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "test"}), cfg)
	require.NoError(t, err)
	return []option.ClientOption{option.WithHTTPClient(client), option.WithEndpoint(url)}
}

func tasksAt(t *testing.T, url string) *tasks.Service {
	service, err := tasks.NewService(t.Context(), googleAt(t, url, polite.Config{})...)
	require.NoError(t, err)
	return service
}

func forbidden(domain, reason string) http.HandlerFunc {
	return reply(http.StatusForbidden, `{"error":{"code":403,"message":"No.","errors":[{"domain":"`+domain+`","reason":"`+reason+`"}]}}`)
}

func addTask(ctx context.Context, service *tasks.Service) error {
	_, err := service.Tasks.Insert("list", &tasks.Task{Title: "water the plants"}).Context(ctx).Do()
	return err
}

func TestGoogleWriteOutlastsA403(t *testing.T) {
	t.Parallel()
	server := serve(t, forbidden("usageLimits", "userRateLimitExceeded"), forbidden("usageLimits", "rateLimitExceeded"), reply(http.StatusOK, `{"id":"1"}`))
	require.NoError(t, addTask(t.Context(), tasksAt(t, server.url)))
	server.assertRepeated(t, 3, "water the plants")
	assert.Equal(t, "Bearer test", server.sent("Authorization")[2])
}

func TestGoogleRetryInfoIsObeyed(t *testing.T) {
	t.Parallel()
	const exhausted = `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","details":[
		{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"1.5s"}]}}`
	server := serve(t, reply(http.StatusTooManyRequests, exhausted), reply(http.StatusOK, `{"id":"1"}`))
	require.NoError(t, addTask(t.Context(), tasksAt(t, server.url)))

	attempts := server.attempts()
	require.Len(t, attempts, 2)
	assert.GreaterOrEqual(t, attempts[1].at.Sub(attempts[0].at), 1500*time.Millisecond)
}

func TestGoogleOther403sAreFinalAndHoldNothing(t *testing.T) {
	t.Parallel()
	for reason, domain := range map[string]string{"dailyLimitExceeded": "usageLimits", "insufficientPermissions": "global"} {
		server := serve(t, forbidden(domain, reason), reply(http.StatusOK, `{"id":"1"}`))
		service := tasksAt(t, server.url)

		var failure *googleapi.Error
		require.ErrorAs(t, addTask(t.Context(), service), &failure)
		assert.Equal(t, reason, failure.Errors[0].Reason)
		assert.NoError(t, addTask(polite.WithoutWait(t.Context()), service))
	}
}

// uploadTwoChunks makes a resumable upload, whose chunks get the given replies.
// Every API shares the code for it, and this one is quick to compile.
func uploadTwoChunks(t *testing.T, cfg polite.Config, replies ...http.HandlerFunc) (*api, error) {
	chunks := serve(t, replies...)
	start := serve(t, reply(http.StatusOK, "", "Location", chunks.url))
	service, err := groupsmigration.NewService(t.Context(), googleAt(t, start.url, cfg)...)
	require.NoError(t, err)
	content := strings.NewReader(strings.Repeat("x", googleapi.MinUploadChunkSize+1))
	_, err = service.Archive.Insert("group").Media(content, googleapi.ChunkSize(googleapi.MinUploadChunkSize)).Context(t.Context()).Do()
	return chunks, err
}

func TestGoogleUploadOutlastsTrouble(t *testing.T) {
	t.Parallel()
	for name, trouble := range map[string]http.HandlerFunc{
		"429": refuse(),
		"403": forbidden("usageLimits", "userRateLimitExceeded"),
		"503": reply(http.StatusServiceUnavailable, "{}"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			incomplete := reply(http.StatusOK, "", "X-Http-Status-Code-Override", "308")
			chunks, err := uploadTwoChunks(t, polite.Config{}, trouble, incomplete, reply(http.StatusOK, "{}"))
			require.NoError(t, err)
			assert.Equal(t, []string{"bytes 0-262143/*", "bytes 0-262143/*", "bytes 262144-262144/262145"}, chunks.sent("Content-Range"))
			assert.Len(t, chunks.attempts()[1].body, googleapi.MinUploadChunkSize)
		})
	}
}

func TestGoogleUploadLeavesRefusalsToPolite(t *testing.T) {
	t.Parallel()
	chunks, err := uploadTwoChunks(t, twoAttempts(), refuse())
	var failure *googleapi.Error
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, http.StatusTooManyRequests, failure.Code)
	assert.Equal(t, "slow down", failure.Message)
	assert.Equal(t, 2, chunks.count())
}

func TestGoogleUploadLeavesToTheSDKARefusalThatPoliteDidNotRetry(t *testing.T) {
	t.Parallel()
	_, err := uploadTwoChunks(t, polite.Config{Default: polite.Policy{MaxAttempts: 1}}, refuse(), reply(http.StatusOK, "{}"))
	assert.NoError(t, err)
}

func TestGoogleUploadLeavesFaultsToTheSDK(t *testing.T) {
	t.Parallel()
	fault := reply(http.StatusInternalServerError, "{}")
	chunks, err := uploadTwoChunks(t, polite.Config{}, fault, fault, fault, reply(http.StatusOK, "{}"))
	require.NoError(t, err)
	require.Equal(t, 4, chunks.count())
	for i, client := range chunks.sent("X-Goog-Api-Client") {
		assert.Contains(t, client, fmt.Sprint("gccl-attempt-count/", i+1))
	}
}
