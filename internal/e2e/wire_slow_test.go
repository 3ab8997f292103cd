//go:build slow

package e2e

import "testing"

// Half go over each protocol.
func TestWireHundredThousandWrites(t *testing.T) {
	wireBothProtocols(t, wireJob{writes: 100_000 / 2, oneIn: 20, fates: wireAllFates()})
}
