//go:build slow

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite/internal/fleettest"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, fleettest.StartRedis(t).Addr))
	t.Log("\n" + out.String())
	assert.Regexp(t, `^each on its own: \d+ calls in .* s, [1-9]\d* refused\nsharing Redis: 100 calls in .* s, 0 refused\n$`, out.String())
}
