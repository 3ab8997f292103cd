package polite

import (
	"context"
	"net/http"

	"github.com/hashicorp/go-retryablehttp"
)

// WrapRetryable is [Wrap] for a go-retryablehttp client. It returns a copy that
// leaves retrying to a new [Transport], so that the two loops do not multiply.
//
// The copy keeps the client's HTTP settings, logger and log hooks. Its RetryMax,
// waits, Backoff, PrepareRetry and CheckRetry no longer apply; to keep the last,
// pass it as [Policy.CheckRetry]. When attempts run out, the last response is
// returned rather than an error.
func WrapRetryable(client *retryablehttp.Client, cfg Config) (*retryablehttp.Client, error) {
	if client == nil {
		client = retryablehttp.NewClient()
	}
	inner, err := Wrap(client.HTTPClient, cfg)
	if err != nil {
		return nil, err
	}
	wrapped := &retryablehttp.Client{
		HTTPClient:      inner,
		Logger:          client.Logger,
		RequestLogHook:  client.RequestLogHook,
		ResponseLogHook: client.ResponseLogHook,
		CheckRetry:      func(context.Context, *http.Response, error) (bool, error) { return false, nil },
		Backoff:         retryablehttp.DefaultBackoff,
		ErrorHandler:    client.ErrorHandler,
	}
	if wrapped.ErrorHandler == nil {
		// The default one closes every idle connection after any error.
		wrapped.ErrorHandler = retryablehttp.PassthroughErrorHandler
	}
	return wrapped, nil
}
