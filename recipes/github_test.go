package recipes

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

func newGitHub(base http.RoundTripper, opts ...github.ClientOptionsFunc) (*github.Client, error) {
	transport, err := polite.New(polite.Config{
		Base: base,
		// The main quota is hourly. By default, calls would fail rather than
		// wait that long.
		Default: polite.Policy{MaxPause: 65 * time.Minute},
	})
	if err != nil {
		return nil, err
	}
	return github.NewClient(append(opts,
		github.WithTransport(transport),
		// Or go-github fails calls on a spent quota before they reach the queue.
		github.WithDisableRateLimitCheck(),
	)...)
}

func gitHubAt(t *testing.T, url string, base http.RoundTripper) *github.Client {
	client, err := newGitHub(base, github.WithURLs(&url, &url), github.WithAuthToken("test"))
	require.NoError(t, err)
	return client
}

const repository = `{"name":"polite"}`

func getRepository(ctx context.Context, client *github.Client) error {
	_, _, err := client.Repositories.Get(ctx, "owner", "polite")
	return err
}

// quota answers as GitHub does with so many calls left for most of an hour.
func quota(status int, body, resource string, remaining int) http.HandlerFunc {
	return reply(status, body,
		"X-RateLimit-Resource", resource,
		"X-RateLimit-Limit", "5000",
		"X-RateLimit-Remaining", strconv.Itoa(remaining),
		"X-RateLimit-Used", strconv.Itoa(5000-remaining),
		"X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(50*time.Minute).Unix(), 10))
}

func TestGitHubWaitsForTheReset(t *testing.T) {
	t.Parallel()
	limited := politetest.New(politetest.Config{Limit: 3, Dialect: politetest.GitHub, Handler: reply(http.StatusOK, repository)})
	client := gitHubAt(t, serve(t, limited.ServeHTTP).url, nil)
	for range 5 {
		require.NoError(t, getRepository(t.Context(), client))
	}
	assert.Equal(t, 5, limited.Counts().Executed)
	assert.LessOrEqual(t, limited.Counts().Refused, 1)
}

func TestGitHubOwnCheckMustBeOff(t *testing.T) {
	t.Parallel()
	last := quota(http.StatusOK, repository, "core", 0)
	server := serve(t, last, quota(http.StatusForbidden, `{"message":"API rate limit exceeded"}`, "core", 0), last)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	client := gitHubAt(t, server.url, nil)
	require.NoError(t, getRepository(ctx, client))
	require.ErrorAs(t, getRepository(ctx, client), new(*github.RateLimitError), "one call tests whether the quota is enforced")
	var wait *polite.WaitError
	require.ErrorAs(t, getRepository(ctx, client), &wait)
	assert.True(t, wait.Timeout(), "only the deadline keeps it from waiting")
	assert.WithinDuration(t, time.Now().Add(50*time.Minute), wait.RetryAt, time.Minute)

	checking, err := github.NewClient(github.WithTransport(new(polite.Transport)), github.WithURLs(&server.url, &server.url))
	require.NoError(t, err)
	require.NoError(t, getRepository(ctx, checking))
	assert.ErrorAs(t, getRepository(ctx, checking), new(*github.RateLimitError), "the queue never sees it")
	assert.Equal(t, 3, server.count())
}

func TestGitHubSpentSearchHoldsOnlySearch(t *testing.T) {
	t.Parallel()
	server := serve(t,
		quota(http.StatusForbidden, `{"message":"API rate limit exceeded"}`, "search", 0),
		quota(http.StatusOK, repository, "core", 4000))
	client := gitHubAt(t, server.url, nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	_, _, err := client.Search.Repositories(ctx, "first", nil)
	assert.ErrorAs(t, err, new(*github.RateLimitError), "a call that was sent ends with its response")
	assert.NoError(t, getRepository(ctx, client))
	_, _, err = client.Search.Repositories(ctx, "second", nil)
	assert.ErrorAs(t, err, new(*polite.WaitError))
	assert.Equal(t, 2, server.count())
}

func TestGitHubWriteOutlastsASecondaryLimit(t *testing.T) {
	t.Parallel()
	server := serve(t,
		reply(http.StatusForbidden, `{"message":"You have exceeded a secondary rate limit."}`, "Retry-After", "1"),
		reply(http.StatusOK, `[{"name":"bug"}]`))

	_, resp, err := gitHubAt(t, server.url, nil).Issues.AddLabelsToIssue(t.Context(), "owner", "polite", 1, []string{"bug"})
	require.NoError(t, err)
	server.assertRepeated(t, 2, "bug")
	assert.Equal(t, 2, polite.StatsOf(resp.Response).Attempts)
}

func TestGitHubUploadIsReplayedWhole(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("asset ", 200_000) // more than polite would copy
	name := filepath.Join(t.TempDir(), "asset.txt")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	file, err := os.Open(name)
	require.NoError(t, err)
	defer func() { assert.NoError(t, file.Close()) }()
	server := serve(t, refuse(), reply(http.StatusCreated, `{"id":1}`))

	_, _, err = gitHubAt(t, server.url, nil).Repositories.UploadReleaseAsset(t.Context(), "owner", "polite", 1, &github.UploadOptions{Name: "asset.txt"}, file)
	require.NoError(t, err)
	server.assertRepeated(t, 2, content)
}

func TestGitHubLoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusBadGateway, `{"message":"Server Error"}`))
	var failure *github.ErrorResponse
	require.ErrorAs(t, getRepository(t.Context(), gitHubAt(t, server.url, nil)), &failure)
	assert.Equal(t, "Server Error", failure.Message)
	assert.Equal(t, maxFaults, server.count())
}

// go-github's only retry is one that a context has to ask for.
func TestGitHubSleepUntilResetAddsARound(t *testing.T) {
	t.Parallel()
	justPast := strconv.FormatInt(time.Now().Unix()-2, 10)
	server := serve(t, reply(http.StatusForbidden, "{}", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", justPast))
	client := gitHubAt(t, server.url, nil)
	once := polite.WithoutRetry(t.Context())

	require.ErrorAs(t, getRepository(once, client), new(*github.RateLimitError))
	assert.Equal(t, 1, server.count())
	require.Error(t, getRepository(context.WithValue(once, github.SleepUntilPrimaryRateLimitResetWhenRateLimited, true), client))
	assert.Equal(t, 1+2, server.count())
}

func TestGitHubFreshToken(t *testing.T) {
	t.Parallel()
	assertFreshToken(t, reply(http.StatusOK, repository), func(url string, auth http.RoundTripper) error {
		return getRepository(t.Context(), gitHubAt(t, url, auth))
	})
}
