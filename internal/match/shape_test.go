package match

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestShape(t *testing.T) {
	user := Shape("GET", "/v1/users/17/repos")
	assert.Equal(t, user, Shape("GET", "/v1/users/a9f3/repos"))
	assert.NotEqual(t, user, Shape("PUT", "/v1/users/17/repos"))
	assert.NotEqual(t, user, Shape("GET", "/v1/users/17/keys"))
	assert.NotEqual(t, user, Shape("GET", "/v1/users/17"))
	const deep = "/a/b/c/d/e/f/g/h/i/j1/"
	assert.NotEqual(t, Shape("GET", deep+"backup"), Shape("GET", deep+"config"))
	assert.Equal(t, Shape("GET", "/keys/user42:a"), Shape("GET", "/keys/user42:b"))
	assert.NotEqual(t, Shape("GET", "/a/1"), Shape("GET", "/a/"))
}
