//go:build slow

package e2e

import "testing"

func TestManyHistoriesOfTroubleAreOver(t *testing.T) { recovers(t, 300) }
