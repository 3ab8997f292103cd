package main

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"time"

	"github.com/polite/polite"
)

// maxBody is the longest request body, since each is held in memory.
const maxBody = 32 << 20

func newProxy(upstream *url.URL, transport *polite.Transport, logger *slog.Logger) http.Handler {
	return withBodyInMemory(&httputil.ReverseProxy{
		Transport: transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			r.Out.URL.RawQuery = r.In.URL.RawQuery // as the caller may have signed it
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if retryAt, ok := unsent(err); ok {
				seconds := max(math.Ceil(time.Until(retryAt).Seconds()), 1)
				w.Header().Set("Retry-After", strconv.FormatFloat(seconds, 'f', 0, 64))
				http.Error(w, err.Error(), http.StatusTooManyRequests)
				return
			}
			if r.Context().Err() == nil {
				logger.Warn("no answer", "method", r.Method, "cause", causeOf(err))
			}
			http.Error(w, "proxy: no answer from the upstream: "+causeOf(err), http.StatusBadGateway)
		},
	})
}

// withBodyInMemory reads each body before its call is queued. Only then does the
// server notice a caller that leaves, whose write must not be sent behind its
// back. It also lets polite send the body again, and partition by a field of it.
func withBodyInMemory(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if _, tooLong := errors.AsType[*http.MaxBytesError](err); tooLong {
			http.Error(w, "proxy: the body is longer than 32 MiB", http.StatusRequestEntityTooLarge)
			return
		}
		if err != nil {
			http.Error(w, "proxy: the body is incomplete", http.StatusBadRequest)
			return
		}
		r = r.Clone(r.Context())
		r.ContentLength, r.TransferEncoding = int64(len(body)), nil
		if len(body) > 0 {
			r.Body = io.NopCloser(bytes.NewReader(body))
			r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		}
		next.ServeHTTP(w, r)
	})
}

// unsent reports whether err promises that the call was not sent, and when it
// could be.
func unsent(err error) (retryAt time.Time, ok bool) {
	if wait, ok := errors.AsType[*polite.WaitError](err); ok {
		return wait.RetryAt, true
	}
	return time.Now(), errors.Is(err, polite.ErrQueueFull) || errors.Is(err, polite.ErrCostTooHigh)
}

// causeOf describes err without its own text unless that is known to be free of
// secrets: the error for a malformed response quotes it, and it may echo the URL.
func causeOf(err error) string {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Error()
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate.Error()
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return "timed out"
	}
	return "the connection was closed, or the response was malformed"
}
