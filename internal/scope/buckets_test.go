package scope

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
)

const get = http.MethodGet

func learn(b *Buckets, bucket string, paths ...string) {
	for _, path := range paths {
		b.Learn(get, path, bucket)
	}
}

func TestBucketsStartEmptyAndStaySo(t *testing.T) {
	var b Buckets
	assert.LessOrEqual(t, unsafe.Sizeof(b), uintptr(32))
	assert.False(t, b.Learn(get, "/a", ""))
	assert.False(t, b.Learn(get, "/a", strings.Repeat("x", maxBucketName+1)))
	assert.Empty(t, b.Find(get, "/a"))
	assert.Zero(t, b)
}

func TestBucketsRememberARoute(t *testing.T) {
	var b Buckets
	assert.True(t, b.Learn(get, "/a/b", "one"))
	assert.False(t, b.Learn("", "/a/b/", "one"))
	assert.Equal(t, "one", b.Find(get, "/a/b"))
	assert.Empty(t, b.Find(http.MethodPost, "/a/b"))
	assert.Empty(t, b.Find(get, "/a"))

	assert.True(t, b.Learn(get, "/a/b", "two"))
	assert.Equal(t, "two", b.Find(get, "/a/b"))
	assert.True(t, b.Learn(get, "/a/b", ""))
	assert.Empty(t, b.Find(get, "/a/b"))
}

func TestBucketsInferFromThreeChildren(t *testing.T) {
	var b Buckets
	learn(&b, "core", "/repos/a/1", "/repos/a/2", "/repos/b/1", "/repos/b/2")
	assert.Empty(t, b.Find(get, "/repos/x/y"))
	learn(&b, "core", "/repos/c/1")
	assert.Equal(t, "core", b.Find(get, "/repos/x/y"))
	assert.Equal(t, "core", b.Find(get, "/repos/a/3"), "an undecided prefix leaves it to a shorter one")
	assert.False(t, b.Learn(get, "/repos/x/y", "core"), "as inferred")

	assert.True(t, b.Learn(get, "/repos/d/1/scan", "scanning"))
	assert.Empty(t, b.Find(get, "/repos/z/y"), "the prefix is mixed now")
	learn(&b, "core", "/repos/e/1", "/repos/f/1", "/repos/g/1")
	assert.Empty(t, b.Find(get, "/repos/z/y"))
	assert.Equal(t, "core", b.Find(get, "/repos/x/y"))
}

func TestSearchNeverCapturesOtherRoutes(t *testing.T) {
	for _, root := range []string{"", "/", "/api/v3"} {
		var b Buckets
		learn(&b, "search", root+"/search/code", root+"/search/issues", root+"/search/users")
		assert.Equal(t, "search", b.Find(get, root+"/search/topics"))
		assert.Empty(t, b.Find(get, root+"/repos"))
		assert.Empty(t, b.Find(get, root+"/repos/a/b"))
	}
	var b Buckets
	learn(&b, "one", "/a", "/b", "/c", "/")
	assert.Empty(t, b.Find(get, "/d"), "the root never decides")
}

func TestBucketsAreBoundedAndKeepWhatIsInUse(t *testing.T) {
	var b Buckets
	learn(&b, "old", "/once")
	deep, surprises := strings.Repeat("/x", 100), 0
	for i := range 5000 {
		if i%50 == 0 {
			assert.Equal(t, i == 0, b.Learn(get, "/search/code", "search"))
		}
		if b.Learn(get, fmt.Sprint("/repos/", i, deep), "core") {
			surprises++
		}
	}
	assert.Equal(t, quorum, surprises)
	assert.LessOrEqual(t, len(b.cur)+len(b.prev), 2*keptRoutes)
	assert.Empty(t, b.Find(get, "/once"))
}

func BenchmarkBucketsLearnKnown(b *testing.B) {
	var buckets Buckets
	for b.Loop() {
		buckets.Learn(get, "/repos/golang/go", "core")
	}
}
