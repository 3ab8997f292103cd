package idem

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRoutesAreBounded(t *testing.T) {
	var routes Routes
	for i := range uint64(3 * maxRoutes) {
		routes.Add(Route{"api.test", i})
		assert.True(t, routes.Has(Route{"api.test", i}))
	}
	assert.Len(t, routes.added, maxRoutes)
}
