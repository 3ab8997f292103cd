//go:build slow

package politeredis

import "testing"

func TestShorterDistancesCostNoThroughput(t *testing.T) { testThroughput(t, ms, 3*ms, 10*ms, 25*ms) }
