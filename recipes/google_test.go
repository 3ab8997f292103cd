package recipes

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/tasks/v1"

	"github.com/polite/polite"
)

func newTasks(ctx context.Context, tokens oauth2.TokenSource, opts ...option.ClientOption) (*tasks.Service, error) {
	client, err := polite.Wrap(oauth2.NewClient(ctx, tokens), polite.Config{})
	if err != nil {
		return nil, err
	}
	return tasks.NewService(ctx, append(opts, option.WithHTTPClient(client))...)
}

func tasksAt(t *testing.T, url string) *tasks.Service {
	service, err := newTasks(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "test"}), option.WithEndpoint(url))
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
