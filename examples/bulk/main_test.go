package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/politetest"
)

func output(ctx context.Context, j job) (string, error) {
	var out strings.Builder
	err := run(ctx, j, log.New(&out, "", 0))
	return out.String(), err
}

func TestPoliteIsSparedTheRefusalsThatRetryDraws(t *testing.T) {
	out, err := output(t.Context(), job{calls: 30, workers: 8})
	require.NoError(t, err)
	assert.Regexp(t, `\nretry +30/30 +[1-9]\d* `, out)
	assert.Regexp(t, `\npolite +30/30 +0 `, out)
}

func TestUsersServerGetsOnlyThePoliteJob(t *testing.T) {
	api := politetest.New(politetest.Config{Limit: 1000, Window: 100 * time.Millisecond, StartSpent: true, Dialect: politetest.OpenAI})
	server := httptest.NewServer(api)
	defer server.Close()
	out, err := output(t.Context(), job{url: " " + server.URL + "\n", calls: 5, workers: 1})
	require.NoError(t, err)
	assert.Equal(t, 5, api.Counts().Executed)
	assert.Contains(t, out, fmt.Sprintf("5 of 5 completed, %d refusals", api.Counts().Refused))
	assert.NotContains(t, out, "retry")
}

func TestFailuresAreReportedWithoutTheURL(t *testing.T) {
	for cause, handler := range map[string]http.Handler{
		"404 Not Found":              http.NotFoundHandler(),
		"stopped after 10 redirects": http.RedirectHandler("/items?token=secret", http.StatusFound),
	} {
		server := httptest.NewServer(handler)
		_, err := output(t.Context(), job{url: server.URL + "/items?token=secret", calls: 3, workers: 2})
		server.Close()
		assert.EqualError(t, err, "3 of 3 calls were not completed; the first failure: "+cause)
	}
}

func TestInterrupt(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := output(ctx, job{calls: 30, workers: 8})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestBadFlags(t *testing.T) {
	for j, want := range map[job]string{
		{calls: 0, workers: 1}:                         "at least 1",
		{calls: 1, workers: -1}:                        "at least 1",
		{url: "localhost:8080", calls: 1, workers: 1}:  "starts with http://",
		{url: "ftp://localhost", calls: 1, workers: 1}: "starts with http://",
	} {
		_, err := output(t.Context(), j)
		assert.ErrorContains(t, err, want)
	}
}

func TestProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: politetest.New(politetest.Config{Latency: 700 * time.Millisecond})}
		var out strings.Builder
		job{url: "http://api.test", calls: 6, workers: 2}.run(t.Context(), "plain", client, func() int { return 0 }, log.New(&out, "", 0))
		assert.Equal(t, `
plain    1.0s  2 of 6 completed, 0 refusals
plain    2.0s  4 of 6 completed, 0 refusals
plain    2.1s  6 of 6 completed, 0 refusals
`, out.String())
	})
}
