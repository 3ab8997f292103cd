package replay

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func eachProtocol(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *httptest.Server)) {
	for _, proto := range []string{"HTTP1", "HTTP2"} {
		t.Run(proto, func(t *testing.T) {
			srv := httptest.NewUnstartedServer(handler)
			srv.EnableHTTP2 = proto == "HTTP2"
			srv.StartTLS()
			defer srv.Close()
			test(t, srv)
		})
	}
}

func TestReplayAfterAnEarlyRefusal(t *testing.T) {
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refuse" {
			// An HTTP/1 server would read the upload first. Over HTTP/2 the
			// header is a GOAWAY, which the next request could run into.
			if r.ProtoMajor == 1 {
				w.Header().Set("Connection", "close")
			}
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		all, _ := io.ReadAll(r.Body)
		_, _ = w.Write(all)
	}, func(t *testing.T, srv *httptest.Server) {
		src, w := piped("abc")
		b := bodyOf(&http.Request{Body: src})
		resp, err := srv.Client().Post(srv.URL+"/refuse", "", next(t, &b))
		require.NoError(t, err)
		require.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
		Keep(resp, 10, time.Minute)

		go finish(w)
		require.True(t, b.Replayable(t.Context()))
		resp, err = srv.Client().Post(srv.URL, "", next(t, &b))
		require.NoError(t, err)
		defer resp.Body.Close()
		b.Close()
		assert.Equal(t, "abcdef", readAll(t, resp.Body))
	})
}

func TestKeepLetsTheConnectionBeReused(t *testing.T) {
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.RemoteAddr, http.StatusTooManyRequests)
	}, func(t *testing.T, srv *httptest.Server) {
		peers := map[string]bool{}
		for range 5 {
			resp, err := srv.Client().Get(srv.URL)
			require.NoError(t, err)
			Keep(resp, 100, time.Minute)
			peers[readAll(t, resp.Body)] = true
		}
		assert.Len(t, peers, 1)
	})
}

func TestKeepGivesUpOnAStalledServer(t *testing.T) {
	eachProtocol(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}, func(t *testing.T, srv *httptest.Server) {
		resp, err := srv.Client().Get(srv.URL)
		require.NoError(t, err)
		Peek(resp, 100, time.Millisecond, func(start io.Reader) { assert.Empty(t, readAll(t, start)) })
		Keep(resp, 100, time.Millisecond)
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}
