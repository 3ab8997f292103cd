package match

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRoutesFind(t *testing.T) {
	routes, err := NewRoutes([]string{
		"/search/", "GET /search/code", " post\u00a0 /users/{id} ", "/search/deep/", "/dir/{$}",
		"/files/{rest...}", "GET /files/a/b/", "/v1/jobs:run", "PUT /{$}",
	})
	require.NoError(t, err)
	for request, want := range map[string]string{
		"GET /search/issues?q=1": "/search/",
		"GET /search/code":       "GET /search/code",
		"HEAD /search/code":      "GET /search/code",
		" /search/code":          "GET /search/code",
		"get /search/code":       "GET /search/code",
		"POST /search/code":      "/search/",
		"POST /users/a%2Fb":      " post\u00a0 /users/{id} ",
		"POST //users/a%2Fb":     " post\u00a0 /users/{id} ",
		"POST /v1/jobs:run":      "/v1/jobs:run",
		"GET /dir/":              "/dir/{$}",
		"PUT ":                   "PUT /{$}",
		"GET /users/1":           "",
		"GET /other":             "",
		"CONNECT ":               "",

		// The mux would redirect these.
		"GET /search":          "",
		"GET /dir":             "",
		"GET /search/../other": "",
		"GET //search/./code":  "GET /search/code",
		"GET /search/deep":     "/search/",
		"GET /files/a/b":       "/files/{rest...}",
	} {
		method, target, _ := strings.Cut(request, " ")
		u, err := url.Parse("https://example.com" + target)
		require.NoError(t, err)
		req := &http.Request{Method: method, URL: u}
		before := req.Clone(t.Context())
		req = req.WithContext(t.Context())
		assert.Equal(t, want, routes.Find(req), request)
		assert.Equal(t, before, req)
	}
}

func TestRoutesWithNoneOrAll(t *testing.T) {
	req := &http.Request{URL: &url.URL{Path: "/a"}}
	for want, patterns := range map[string][]string{"": nil, "/": {"/", "/a/"}, "/{all...}": {"/{all...}"}} {
		routes, err := NewRoutes(patterns)
		require.NoError(t, err)
		assert.Equal(t, want, routes.Find(req))
	}
}

func badRoutePatterns() map[string]string {
	return map[string]string{
		"":                             `must start with "/"`,
		"GET":                          `must start with "/"`,
		"GET example.com/a":            "no host",
		"https://a.test/a?key=secret":  "no host",
		"https://user:secret@a.test/a": "has a host",
		"/a?key=secret":                "query",
		"/a GET":                       "method first",
		"/a//b":                        `write "/a/b"`,
		"/users/:id":                   `"{id}"`,
		"/users/*":                     "subtree",
		"/users/{id":                   "bad wildcard",
		"GET,POST /a":                  "invalid method",
		"get /taken/{other}":           "conflicts with",
		"GET /{kind}/1":                "neither is more specific",
	}
}

func TestNewRoutesNamesTheCause(t *testing.T) {
	for pattern, want := range badRoutePatterns() {
		if _, err := NewRoutes([]string{"GET /taken/{id}", pattern}); assert.ErrorContains(t, err, want, pattern) {
			assert.NotRegexp(t, `secret|\.go|registered|\n`, err.Error())
		}
	}
}

// A request's route is one that also matches it alone, and a request that some
// pattern matches alone has a route.
func FuzzRoutePatterns(f *testing.F) {
	for pattern := range badRoutePatterns() {
		f.Add(pattern, "/", "GET", "/a")
	}
	f.Add("/a/", "/a/b/", "GET", "/a/b")
	f.Add("get /{x}/{$}", "/{all...}", "", "//a/../b")
	f.Fuzz(func(t *testing.T, a, b, method, path string) {
		both, err := NewRoutes([]string{a, b})
		if err != nil {
			require.NotContains(t, err.Error(), "routes.go:")
			return
		}
		req := &http.Request{Method: method, URL: &url.URL{Path: path}}
		var matching []string
		for _, pattern := range []string{a, b} {
			alone, err := NewRoutes([]string{pattern})
			require.NoError(t, err)
			if alone.Find(req) != "" {
				matching = append(matching, pattern)
			}
		}
		if got := both.Find(req); got != "" || matching != nil {
			require.Contains(t, matching, got)
		}
	})
}

func BenchmarkRoutesFind(b *testing.B) {
	routes, err := NewRoutes([]string{"/search/", "POST /users/{id}"})
	require.NoError(b, err)
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/repos/golang/go"}}
	for b.Loop() {
		routes.Find(req)
	}
}
