package scope

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// request reads "METHOD /path?query Header=value ... model=name".
func request(line string) (req *http.Request, modelName string) {
	words := strings.Fields(line)
	req, err := http.NewRequest(words[0], "https://api.test"+words[1], nil)
	if err != nil {
		panic(err)
	}
	for _, word := range words[2:] {
		name, value, _ := strings.Cut(word, "=")
		switch name {
		case "model":
			modelName = value
		case "as":
			req.Header.Set("Authorization", "Bearer "+value)
		default:
			req.Header[name] = []string{value}
		}
	}
	return req, modelName
}

func kind(line string) *Kind { return new(KindOf(request(line))) }

func TestWhatTellsKindsApart(t *testing.T) {
	const deep = "GET /a/b/c/d/e/f/g/h/i/j/"
	for _, c := range []struct {
		a, b string
		want featureSet
	}{
		{"GET /a", "PUT /a", 1 << method},
		{"GET /a/b", "GET /a/c", 1 << (firstSegment + 1)},
		{"GET /a", "GET /a/b", 1 << (firstSegment + 1)},
		{"GET /a/b", "GET //a//b/", 0},
		{deep + "k", deep + "l", 1 << lastSegment},
		{"POST /chat model=large", "POST /chat model=small", 1 << model},
		{"GET /a as=x", "GET /a as=y", 1 << credential},
		{"GET /a as=x", "GET /a", 1 << credential},
		{"GET /a X-Api-Key=x", "GET /a x-api-key=y", 1 << credential},
		{"GET /a X-Api-Key=x", "GET /a x-api-key=x", 0},
		{"GET /a Private-Token=x", "GET /a Private-Token=y", 1 << credential},
		{"GET /a X-Shopify-Access-Token=x", "GET /a X-Shopify-Access-Token=y", 1 << credential},
		{"GET /a as=app Xero-Tenant-Id=x", "GET /a as=app Xero-Tenant-Id=y", 1 << credential},
		{"GET /a?api_key=x&page=1", "GET /a?page=2&api_key=y", 1 << credential},
		{"GET /a?access_token=x&page=1", "GET /a?page=2&access_token=x", 0},
		{"GET /a?pageToken=x", "GET /a?pageToken=y", 0},
		{"GET /a?&=&d&id=1", "GET /a", 0},
		{"POST /a Idempotency-Key=x X-Request-Id=x X-Csrf-Token=x", "POST /a Idempotency-Key=y X-Request-Id=y X-Csrf-Token=y", 0},
		{"GET /a Authorization=AWS4-Credential=k,Signature=x", "GET /a Authorization=AWS4-Credential=k,Signature=y", 0},
		{"POST / X-Amz-Target=GetItem", "POST / X-Amz-Target=Scan", 1 << method},
		{"GET /?Action=Describe", "GET /?Action=Run", 1 << method},
	} {
		assert.Equal(t, c.want, kind(c.a).values.differences(&kind(c.b).values), "%s | %s", c.a, c.b)
	}
}

func TestLooksLikeID(t *testing.T) {
	for segment, want := range map[string]bool{
		"7": true, "cus_90210": true, "2013-04-01": true, "123e4567-e89b-12d3-a456-426614174000": true,
		"": false, "v2": false, "oauth2": false, "gemini-2.5-pro": false, "users": false,
	} {
		assert.Equal(t, want, looksLikeID(segment), segment)
	}
}

func TestRouteIgnoresIDsAndCallers(t *testing.T) {
	route := kind("GET /v1/items/7 as=ann").Route()
	assert.Equal(t, route, kind("GET /v1/items/cus_90210 as=bob").Route())
	for _, other := range []string{"PUT /v1/items/7", "GET /v2/items/7", "GET /v1/items", "GET /v1/items/new"} {
		assert.NotEqual(t, route, kind(other).Route(), other)
	}
}

// Processes of different versions find each other's holds by these names.
func TestNamesAreStable(t *testing.T) {
	name := kind("POST /v1/chat/completions as=secret model=large").anyID().name()
	assert.Equal(t, "fff-5544b7d2039d0b3f", name.String())

	parsed, ok := ParseName(name.String())
	assert.True(t, ok)
	assert.Equal(t, name, parsed)
	for _, text := range []string{"", "fff", "-", "1fff-0", "fff-xyz", "v2:fff-0"} {
		_, ok := ParseName(text)
		assert.False(t, ok, text)
	}
}

func TestModelIn(t *testing.T) {
	for _, c := range []struct {
		start, want string
		more        bool
	}{
		{`{"model":"large"}`, "large", false},
		{" {\n\t\"n\" : 1 , \"model\" : \"large\" , \"cut", "large", false},
		{`{"messages":[{"model":"inner","content":"\"model\":\"quoted\" } \\"}],"model":"large"}`, "large", false},
		{`{"kind":"model","name":"x"}`, "", false},
		{`{"model":{"name":"x"}}`, "", false},
		{`{"model":null,"name":"x"}`, "", false},
		{`[{"model":"large"}]`, "", false},
		{`model=large`, "", false},
		{`{"messages":[{"content":"a long`, "", true},
		{`{"model":"lar`, "", true},
	} {
		name, more := ModelIn([]byte(c.start))
		assert.Equal(t, c.want, name, c.start)
		assert.Equal(t, c.more, more, c.start)
	}
}

func FuzzModelIn(f *testing.F) {
	f.Add(`say "model": \`, "large")
	f.Add(`"}],"model":"`, `a"b`)
	f.Fuzz(func(t *testing.T, prompt, name string) {
		ModelIn([]byte(prompt))
		body, err := json.Marshal(map[string]any{"input": []any{prompt, map[string]string{"model": prompt}}, "model": name})
		require.NoError(t, err)
		want, err := json.Marshal(name)
		require.NoError(t, err)
		got, _ := ModelIn(body)
		assert.Equal(t, string(want), `"`+got+`"`)
	})
}
