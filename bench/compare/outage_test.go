package compare

import (
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/polite/polite/bench/internal/job"
)

// Only one run in five ends its outage in a way that could mislead the pace.
func TestOutageSetsNoPaceBelowAServicesLoad(t *testing.T) {
	service := job.Service{URL: "http://api.test/items", Deadline: 5 * second, Phases: []job.Phase{
		{PerSecond: 10, Lasts: 5 * second}, {PerSecond: 30, Lasts: 15 * second},
		{PerSecond: 10, Lasts: 8 * second}, {PerSecond: 10, Lasts: 3 * second}, {PerSecond: 10, Lasts: 12 * second},
	}}
	server := split(during(28*second, 3*second), failing(http.StatusBadGateway, ""), silentBucket(20, 11))
	for range 20 {
		synctest.Test(t, func(t *testing.T) {
			for _, call := range service.Run(t.Context(), ours().build(server(1))) {
				assert.True(t, call.Served || call.Phase < len(service.Phases)-1, "a call was lost after the outage")
			}
		})
	}
}
