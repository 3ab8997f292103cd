//go:build slow

package e2e

import "testing"

func TestBoundsMillionScopes(t *testing.T) { boundsScopes(t, 1_000_000) }
