//go:build slow

package e2e

import "testing"

func TestBoundsMillionQuotas(t *testing.T) {
	for _, flood := range boundsFloods() {
		t.Run(flood.name, func(t *testing.T) { flood.run(t, 1_000_000) })
	}
}

func TestBoundsMillionPaths(t *testing.T) { boundsPaths(t, 1_000_000) }
