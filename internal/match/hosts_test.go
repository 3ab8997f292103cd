package match

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func hostOf(t *testing.T, rawURL string) string {
	t.Helper()
	u, err := url.Parse(rawURL)
	require.NoError(t, err)
	return Host(u)
}

func TestHost(t *testing.T) {
	for rawURL, want := range map[string]string{
		"https://api.example.com/x":       "api.example.com",
		"https://u:p@API.Example.COM.":    "api.example.com",
		"https://example.com.:443":        "example.com",
		"https://example.com:0443":        "example.com",
		"https://example.com:":            "example.com",
		"http://example.com:80":           "example.com",
		"http://example.com:443":          "example.com:443",
		"https://Example.com.:80":         "example.com:80",
		"https://BÜCHER.example":          "bücher.example",
		"http://127.0.0.1:08080":          "127.0.0.1:8080",
		"https://[2001:DB8:0:0::1]:443":   "[2001:db8::1]",
		"http://[::1]:8080":               "[::1]:8080",
		"http://[FE80::1%25Ethernet]:80/": "[fe80::1%Ethernet]",
		"/no/host":                        "",
	} {
		assert.Equal(t, want, hostOf(t, rawURL), rawURL)
	}
}

func TestCanonicalHostsAllocateNothing(t *testing.T) {
	var hosts Hosts[int]
	require.NoError(t, hosts.Add("*.com", 1))
	for _, host := range []string{"api.example.com", "a_b.example.com:443", "127.0.0.1:8080", "[::1]", "[::1]:8080"} {
		u := &url.URL{Scheme: "https", Host: host}
		assert.Zero(t, testing.AllocsPerRun(10, func() { hosts.Find(Host(u)) }), host)
	}
}

func TestHostsPicksTheMostSpecific(t *testing.T) {
	patterns := map[string][]string{
		"api.example.com":            {"https://api.example.com", "http://API.example.com:81"},
		"api.example.com:8443":       {"https://api.example.com:8443"},
		"*.example.com":              {"https://a.example.com", "https://a.b.c.example.com:1", "https://eu.example.com", "https://" + strings.Repeat("a.", 500) + "example.com"},
		"*.example.com:9000":         {"https://a.example.com:9000"},
		"*.eu.example.com":           {"https://a.eu.example.com:9000"},
		"\ufeff Tls.Test.:443\u00a0": {"https://tls.test", "https://tls.test:443", "http://tls.test:443"},
		"tls.test":                   {"https://tls.test:444"},
		"plain.test:80":              {"http://plain.test"},
		"HTTPS://pasted.test/":       {"https://pasted.test"},
		"http://localhost:08080":     {"http://localhost:8080"},
		"127.0.0.1":                  {"http://127.0.0.1:1234"},
		"0:0::1":                     {"http://[::1]", "http://[::1]:1"},
		"[2001:DB8::1]:8443":         {"https://[2001:db8::1]:8443"},
		"":                           {"https://example.com", "https://badexample.com", "https://api.example.com.test", "http://plain.test:81", "https://[2001:db8::1]", "/"},
	}
	var hosts Hosts[string]
	_, ok := hosts.Find("example.com")
	assert.False(t, ok)
	for pattern := range patterns {
		if pattern != "" {
			require.NoError(t, hosts.Add(pattern, pattern))
		}
	}
	for want, urls := range patterns {
		for _, u := range urls {
			got, ok := hosts.Find(hostOf(t, u))
			assert.Equal(t, want, got, u)
			assert.Equal(t, want != "", ok, u)
		}
	}
}

func badHostPatterns() map[string]string {
	return map[string]string{
		" ":                              "is empty",
		":443":                           "is empty",
		"*":                              "default policy",
		"*example.com":                   "misplaced *",
		"api.*.com":                      "misplaced *",
		"*.*.com":                        "misplaced *",
		"*.0.0.1":                        "part of an IP address",
		".example.com":                   "empty label",
		"a.test, b.test":                 "each host on its own",
		"10.0.0.256":                     "not an IP address",
		"[::1":                           "IPv6",
		"a.test:":                        "bad port",
		"a.test:0":                       "bad port",
		"a.test:65536":                   "bad port",
		"a.test:secret":                  `"a.test" has a bad port`,
		"a.test/secret":                  `"a.test" has a path`,
		"https://a.test?key=secret":      "path or query",
		"ftp://a.test":                   `scheme "ftp"`,
		"https://user:secret@a.test/":    `"a.test" has a user name or password`,
		"https://secret:a/secret@a.test": "password",
		"ftp://user:secret@a.test":       "password",
		strings.Repeat("a", 254):         "longer than 253",
		"TAKEN.test.":                    `"taken.test" and "TAKEN.test." are the same`,
		"https://taken.test/":            "are the same",
		"taken.test:80":                  "both mean the default port",
	}
}

func TestHostsNamesTheCauseAndNoSecret(t *testing.T) {
	var hosts Hosts[int]
	require.NoError(t, hosts.Add("taken.test", 1))
	require.NoError(t, hosts.Add("taken.test:443", 1))
	for pattern, want := range badHostPatterns() {
		if err := hosts.Add(pattern, 2); assert.ErrorContains(t, err, want, pattern) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

// An accepted pattern matches the host that it spells, and only once.
func FuzzHostPattern(f *testing.F) {
	for pattern := range badHostPatterns() {
		f.Add(pattern)
	}
	for _, pattern := range []string{"*.Example.com:443", "::1", "http://[::1]:80/"} {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		var hosts Hosts[bool]
		err := hosts.Add(pattern, true)
		hosts.Find(Host(&url.URL{Host: pattern}))
		if err != nil {
			return
		}
		require.Error(t, hosts.Add(pattern, true))
		host := strings.TrimFunc(pattern, isBlank)
		if _, rest, ok := strings.Cut(host, "://"); ok {
			host = rest
		}
		host = Host(&url.URL{Scheme: "https", Host: strings.Replace(strings.TrimSuffix(host, "/"), "*", "a.b", 1)})
		found, _ := hosts.Find(host)
		require.True(t, found, host)
		require.Equal(t, host, Host(&url.URL{Scheme: "https", Host: host}))
	})
}

func BenchmarkHost(b *testing.B) {
	u := &url.URL{Scheme: "https", Host: "api.example.com"}
	for b.Loop() {
		Host(u)
	}
}
