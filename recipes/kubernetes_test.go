package recipes

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/polite/polite"
)

// paceKubernetes returns the client to give, with cfg, to NewForConfigAndClient.
func paceKubernetes(cfg *rest.Config, settings polite.Config) (*http.Client, error) {
	cfg.QPS = -1 // or client-go keeps to 5 calls a second
	own, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	// client-go's retries cannot be switched off, so polite only paces.
	settings.Default.MaxAttempts = 1
	// The API server's limits name a wait. Any other 429 must hold no call, in JSON or protobuf.
	settings.Default.CheckRetry = func(_ context.Context, resp *http.Response, _ error) (bool, error) {
		return resp != nil && resp.Header.Get("Retry-After") != "", nil
	}
	return polite.Wrap(own, settings)
}

// Every typed client sends through a RESTClient. The tests use that alone,
// since importing one typed client compiles the types of every API group.

var coreV1 = schema.GroupVersion{Version: "v1"}

func statusCodecs() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, coreV1)
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}

func clusterAt(url string) *rest.Config {
	return &rest.Config{
		Host: url, APIPath: "/api", BearerToken: "test",
		ContentConfig: rest.ContentConfig{GroupVersion: &coreV1, NegotiatedSerializer: statusCodecs()},
	}
}

func kubernetesAt(t *testing.T, url string) *rest.RESTClient {
	cfg := clusterAt(url)
	paced, err := paceKubernetes(cfg, polite.Config{})
	require.NoError(t, err)
	client, err := rest.RESTClientForConfigAndClient(cfg, paced)
	require.NoError(t, err)
	return client
}

func listPods(client *rest.RESTClient) *rest.Request {
	return client.Get().Namespace("default").Resource("pods")
}

// evict sends what the typed clients' Evict does.
func evict(ctx context.Context, client *rest.RESTClient) error {
	const eviction = `{"kind":"Eviction","apiVersion":"policy/v1","metadata":{"name":"web","namespace":"default"}}`
	return client.Post().Namespace("default").Resource("pods").Name("web").SubResource("eviction").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(eviction)).Do(ctx).Error()
}

// blockedByBudget is the API server's answer when a pod must stay.
func blockedByBudget(t *testing.T, mediaType string) http.HandlerFunc {
	status := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0).Status()
	status.Kind, status.APIVersion = "Status", "v1"
	status.Details.Causes = []metav1.StatusCause{{Type: "DisruptionBudget", Message: "The disruption budget web needs 2 healthy pods and has 2 currently"}}
	info, ok := runtime.SerializerInfoForMediaType(statusCodecs().SupportedMediaTypes(), mediaType)
	require.True(t, ok)
	body, err := runtime.Encode(info.Serializer, &status)
	require.NoError(t, err)
	return reply(http.StatusTooManyRequests, string(body), "Content-Type", mediaType)
}

func tooManyRequests(retryAfter string) http.HandlerFunc {
	return reply(http.StatusTooManyRequests, "Too many requests, please try again later.\n", "Content-Type", "text/plain", "Retry-After", retryAfter)
}

// assertEvictionsAreAnswered checks that blocked evictions come back at once, and hold nothing.
func assertEvictionsAreAnswered(t *testing.T, server *api, client *rest.RESTClient) {
	for _, ctx := range []context.Context{t.Context(), polite.WithoutWait(t.Context()), polite.WithoutWait(t.Context())} {
		err := evict(ctx, client)
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
		assert.True(t, apierrors.HasStatusCause(err, "DisruptionBudget"))
	}
	assert.Equal(t, 3, server.count())
}

func TestKubernetesBlockedEvictionIsAnAnswer(t *testing.T) {
	t.Parallel()
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
		server := serve(t, blockedByBudget(t, mediaType))
		assertEvictionsAreAnswered(t, server, kubernetesAt(t, server.url))
	}
}

// polite knows the JSON form without the recipe.
func TestKubernetesBlockedEvictionNeedsNoSettings(t *testing.T) {
	t.Parallel()
	server := serve(t, blockedByBudget(t, runtime.ContentTypeJSON))
	client, err := rest.RESTClientForConfigAndClient(clusterAt(server.url), &http.Client{Transport: new(polite.Transport)})
	require.NoError(t, err)
	assertEvictionsAreAnswered(t, server, client)
}

func TestKubernetesWriteOutlastsALimit(t *testing.T) {
	t.Parallel()
	server := serve(t, tooManyRequests("1"), reply(http.StatusCreated, "{}"))
	require.NoError(t, evict(t.Context(), kubernetesAt(t, server.url)))
	assert.Equal(t, []string{"Bearer test", "Bearer test"}, server.sent("Authorization"))
}

func TestKubernetesLimitHoldsOtherCalls(t *testing.T) {
	t.Parallel()
	server := serve(t, tooManyRequests("120"))
	client := kubernetesAt(t, server.url)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	require.True(t, apierrors.IsTooManyRequests(listPods(client).MaxRetries(0).Do(ctx).Error()))
	assert.ErrorAs(t, listPods(client).Do(ctx).Error(), new(*polite.WaitError))
	assert.Equal(t, 1, server.count())
}

func TestKubernetesLoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	for _, trouble := range []http.HandlerFunc{tooManyRequests("1"), hangUp} {
		server := serve(t, trouble)
		assert.Error(t, listPods(kubernetesAt(t, server.url)).MaxRetries(1).Do(t.Context()).Error())
		assert.Equal(t, 2, server.count())
	}
}

func TestKubernetesOwnLimiterIsOff(t *testing.T) {
	t.Parallel()
	assert.Nil(t, kubernetesAt(t, serve(t, hangUp).url).GetRateLimiter())
}
