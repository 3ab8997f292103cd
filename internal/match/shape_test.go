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
	assert.NotEqual(t, Shape("GET", "/a/1"), Shape("GET", "/a/"))
}
