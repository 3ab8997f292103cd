package polite

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A field that the short cut has not been told of would be silently ignored.
func TestEveryPolicyFieldIsKnownToExpress(t *testing.T) {
	inIsPlain := []string{"Routes", "Partition", "TotalRates", "Group", "MaxInFlight", "AttemptTimeout", "Refused", "CheckRetry"}
	appliedOrIrrelevant := []string{
		"Rates", "MaxQueue", "MaxPause", "Learning", "Spread", "MaxAttempts", "MaxFaults", "RefusalStatuses", "Keys", "KeyHeader",
	}
	var fields []string
	for field := range reflect.TypeFor[Policy]().Fields() {
		fields = append(fields, field.Name)
	}
	assert.ElementsMatch(t, slices.Concat(inIsPlain, appliedOrIrrelevant), fields)
}
