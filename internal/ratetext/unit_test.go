package ratetext

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestUnit(t *testing.T) {
	for unit, want := range map[string]string{
		"": "", "request": "", "  Requests  ": "", "REQ": "", "calls": "",
		"tokens": "tokens", "Token": "tokens", "\u00a0Points": "points",
	} {
		assert.Equal(t, want, Unit(unit), "%q", unit)
	}
}
