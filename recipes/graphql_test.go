package recipes

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/shurcooL/githubv4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// graphQLOf shares the REST client's token and transport.
func graphQLOf(rest *github.Client) *githubv4.Client {
	return githubv4.NewEnterpriseClient(rest.BaseURL()+"graphql", rest.Client())
}

func plainGitHubAt(t *testing.T, url string) *github.Client {
	client, err := github.NewClient(github.WithTransport(new(polite.Transport)), github.WithURLs(&url, &url), github.WithAuthToken("test"))
	require.NoError(t, err)
	return client
}

func queryViewer(ctx context.Context, client *githubv4.Client) error {
	var query struct{ Viewer struct{ Login string } }
	return client.Query(ctx, &query, nil)
}

func addStar(ctx context.Context, client *githubv4.Client) error {
	var mutation struct {
		AddStar struct{ ClientMutationID string } `graphql:"addStar(input: $input)"`
	}
	return client.Mutate(ctx, &mutation, githubv4.AddStarInput{StarrableID: "R_1"}, nil)
}

const (
	viewer         = `{"data":{"viewer":{"login":"ada"}}}`
	starred        = `{"data":{"addStar":{"clientMutationId":"1"}}}`
	graphQLLimited = `{"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded"}]}`
)

func TestGraphQLMutationOutlastsALimit(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, graphQLLimited, "Retry-After", "1"), reply(http.StatusOK, starred))
	require.NoError(t, addStar(t.Context(), graphQLOf(plainGitHubAt(t, server.url))))
	server.assertRepeated(t, 2, "addStar")
	assert.Equal(t, "Bearer test", server.sent("Authorization")[1])
}

func TestGraphQLRepeatsOnlyAQueryAfterAFault(t *testing.T) {
	t.Parallel()
	timedOut := reply(http.StatusBadGateway, `{"message":"We couldn't respond to your request in time."}`)
	server := serve(t, timedOut, timedOut, reply(http.StatusOK, viewer))
	client := graphQLOf(plainGitHubAt(t, server.url))

	require.ErrorContains(t, addStar(t.Context(), client), "502")
	assert.Equal(t, 1, server.count())
	require.NoError(t, queryViewer(t.Context(), client))
	assert.Equal(t, 3, server.count())
}

func TestGraphQLAnswerWithDataIsFinal(t *testing.T) {
	t.Parallel()
	server := serve(t, reply(http.StatusOK, `{"errors":[{"type":"RATE_LIMITED","message":"in part"}],`+starred[1:]))
	assert.ErrorContains(t, addStar(t.Context(), graphQLOf(plainGitHubAt(t, server.url))), "in part")
	assert.Equal(t, 1, server.count())
}

func TestSpentGraphQLDoesNotHoldREST(t *testing.T) {
	t.Parallel()
	server := serve(t, quota(http.StatusOK, graphQLLimited, "graphql", 0), quota(http.StatusOK, repository, "core", 4000))
	rest := plainGitHubAt(t, server.url)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	require.ErrorContains(t, queryViewer(ctx, graphQLOf(rest)), "API rate limit exceeded")
	require.NoError(t, getRepository(ctx, rest))
	assert.ErrorAs(t, queryViewer(ctx, graphQLOf(rest)), new(*polite.WaitError))
	assert.Equal(t, 2, server.count())
}
