//go:build slow

package polite_test

import "testing"

func TestWireHundredThousandWrites(t *testing.T) {
	wireBothProtocols(t, wireJob{writes: 100_000, oneIn: 20, fates: wireAllFates()})
}
