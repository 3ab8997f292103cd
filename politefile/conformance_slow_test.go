//go:build slow

package politefile

import (
	"testing"

	"github.com/polite/polite/internal/storetest"
)

func TestSlowConformance(t *testing.T) {
	storetest.RunSlow(t, func(t *testing.T) storetest.Subject { return subject(t, tempPath(t)) })
}
