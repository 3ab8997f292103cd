//go:build slow

package politeredis

import (
	"testing"

	"github.com/polite/polite/internal/storetest"
)

func TestSlowConformance(t *testing.T) {
	r := newRig(t)
	storetest.RunSlow(t, func(t *testing.T) storetest.Subject { return r.emptied(t).Subject })
}
