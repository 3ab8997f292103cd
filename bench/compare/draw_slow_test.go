//go:build slow

package compare

import "testing"

func TestManyDraws(t *testing.T) { noBadSurprise(t, 40) }
