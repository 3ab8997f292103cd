package e2e

import (
	"context"
	"io"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func TestAttemptTimeoutExcludesTheQueue(t *testing.T) {
	underPolicy(t, polite.Policy{Rates: []polite.Rate{polite.PerMinute(1)}, AttemptTimeout: 2 * sec}, func(r *rig) {
		r.on("a", says(200).after(time.Hour), says(201).after(sec))
		assert.Equal(r, 201, r.do(r.ctx, "a").code)

		r.always("stuck", says(200).after(time.Hour))
		e := r.do(r.ctx, "POST stuck")
		assert.ErrorIs(r, e.err, context.DeadlineExceeded)
		assert.True(r, os.IsTimeout(e.err))
		assert.NotErrorAs(r, e.err, new(*polite.WaitError), "that would promise it was not sent")
		assert.Equal(r, 2*time.Minute+2*sec, e.at)
		r.expect("a@0s a@1m0s stuck@2m0s")
	})
}

func TestAttemptTimeoutDoesNotCutOffTheBody(t *testing.T) {
	var attempt context.Context
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		attempt = req.Context()
		return &http.Response{StatusCode: http.StatusOK, Body: streamOf("a long download")}, nil
	})
	underConfig(t, polite.Config{Base: base, Default: polite.Policy{AttemptTimeout: sec}}, func(r *rig) {
		resp, err := r.RoundTrip(r.request(r.ctx, "a", nil))
		require.NoError(r, err)
		r.advanceTo(time.Hour)
		assert.NoError(r, attempt.Err(), "net/http fails a read once this has ended")
		resp.Body.Close()
		assert.Error(r, attempt.Err(), "the context is leaked")
	})
}

func TestDeadlineDuringAnAttemptIsNotAWaitError(t *testing.T) {
	underPolicy(t, polite.Policy{}, func(r *rig) {
		r.on("a", says(429), says(200).after(time.Hour))
		assert.Equal(r, ended{err: context.DeadlineExceeded, at: 5 * sec}, r.do(r.deadlineIn(5*sec), "a"))
		r.expectOrder("a a")
	})
}

func TestFailedGetBodyLeavesTheLastResponse(t *testing.T) {
	underPolicy(t, polite.Policy{MaxInFlight: 1}, func(r *rig) {
		r.on("a", says(429).with("slow down"))
		req := r.request(r.ctx, "POST a", streamOf("order"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, os.ErrNotExist }
		e := r.launch(req)()
		assert.Equal(r, ended{resp: e.resp, code: 429, body: "slow down", at: e.at}, e)
		assert.Equal(r, 200, r.do(r.deadlineIn(time.Minute), "b").code)
	})
}

func TestBrokenBaseLeavesTheQuotaUsable(t *testing.T) {
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodPost {
			panic("broken")
		}
		return nil, nil
	})
	underConfig(t, polite.Config{Base: base, Default: polite.Policy{MaxInFlight: 1, AttemptTimeout: sec}}, func(r *rig) {
		body := streamOf("order")
		assert.PanicsWithValue(r, "broken", func() { _, _ = r.RoundTrip(r.request(r.ctx, "POST a", body)) })
		assert.Equal(r, 1, body.closed())
		assert.ErrorContains(r, r.do(polite.WithoutWait(r.ctx), "b").err, "neither a response nor an error")
	})
}
