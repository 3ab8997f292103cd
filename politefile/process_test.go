package politefile

import (
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/storetest"
	"github.com/polite/polite/politetest"
)

func serve(t *testing.T, cfg politetest.Config) (*politetest.Server, string) {
	api := politetest.New(cfg)
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	return api, server.URL
}

func recordOf(t *testing.T, path string, id polite.QuotaID) *record {
	records := map[key]*record{keyOf(id): nil}
	_, err := loadRecords(path, records, 0)
	require.NoError(t, err)
	require.NotNil(t, records[keyOf(id)])
	return records[keyOf(id)]
}

func TestTwelveProcessesKeepToOneQuota(t *testing.T) {
	avoidMidnight()
	api, url := serve(t, politetest.Config{ServiceTime: 2 * ms})
	job := orders{Path: tempPath(t), Rates: []polite.Rate{storetest.Fixed(100, day)}, URL: url, Callers: 2, Calls: 10}
	for range 3 {
		atOnce(t, 4, func(t *testing.T, i int) {
			if i == 0 {
				job.run(t, killAfter(3, 0))
			} else {
				job.run(t, nil)
			}
		})
	}
	t.Logf("%d calls were sent", api.Counts().Admitted)
	assert.LessOrEqual(t, api.Counts().Admitted, 100)
	assert.GreaterOrEqual(t, api.Counts().Admitted, 80)
	assert.Equal(t, map[string]int{held: 2}, job.run(t, nil))
}

func TestSixtyShortRuns(t *testing.T) {
	avoidMidnight()
	api, url := serve(t, politetest.Config{})
	rate := storetest.Fixed(1000, day)
	job := orders{Path: tempPath(t), Rates: []polite.Rate{rate}, URL: url, Calls: 50}
	for range 60 {
		job.run(t, nil)
	}
	t.Logf("%d calls were sent", api.Counts().Admitted)
	assert.LessOrEqual(t, api.Counts().Admitted, 1000)
	assert.GreaterOrEqual(t, api.Counts().Admitted, 900, "little is stranded in leases")
}

func TestNextRunKeepsToWhatTheLastWasTold(t *testing.T) {
	for name, cfg := range map[string]politetest.Config{
		"a pause":          {Limit: 1, Window: 5 * time.Minute, Algorithm: politetest.SlidingLog, StartSpent: true, Dialect: politetest.RetryAfter},
		"a reported quota": {Limit: 1, Window: 5 * time.Minute, Algorithm: politetest.SlidingLog, Dialect: politetest.IETFDraft6},
	} {
		t.Run(name, func(t *testing.T) {
			api, url := serve(t, cfg)
			job := orders{Path: tempPath(t), URL: url, Calls: 1}
			job.run(t, nil)
			assert.Equal(t, map[string]int{held: 1}, job.run(t, nil))
			assert.Equal(t, 1, api.Counts().Admitted+api.Counts().Refused)
		})
	}
}

func TestKilledAtAnyMoment(t *testing.T) {
	const rounds, processes = 10, 3
	rate := storetest.Sliding(1_000_000, day)
	job := orders{Path: tempPath(t), Rates: []polite.Rate{rate}, Calls: rate.N}
	random := rand.New(rand.NewPCG(13, 13))
	granted := 0
	for range rounds {
		var kills [processes]func(int, *os.Process)
		for i := range kills {
			kills[i] = killAfter(1+random.IntN(5), time.Duration(random.Int64N(int64(3*ms))))
		}
		var outcomes [processes]map[string]int
		atOnce(t, processes, func(t *testing.T, i int) { outcomes[i] = job.run(t, kills[i]) })
		for _, o := range outcomes {
			require.Zero(t, o[failed]+o[held])
			granted += o[sent]
		}
	}
	spent := int(recordOf(t, job.Path, tenantRequest("", 0, rate).Quotas[0].Quota).Rates[0].Used(0))
	assert.GreaterOrEqual(t, spent, granted, "no count is lost")
	assert.LessOrEqual(t, spent, granted+rounds*processes, "and a kill costs at most its lease")
}

func TestFullDisk(t *testing.T) {
	if runtime.GOOS != "linux" && runtime.GOOS != "darwin" {
		t.Skip("needs a limit on the size of files")
	}
	for name, room := range map[string]uint64{"for the header": 20, "for the first write": 100, "for the third": 3 * minAppended / 4} {
		t.Run("no room "+name, func(t *testing.T) {
			job := orders{Path: tempPath(t), Rates: []polite.Rate{storetest.Sliding(10, day)}, Calls: 20, FileSizeLimit: room}
			first := job.run(t, nil)
			require.Equal(t, 1, first[failed])

			job.FileSizeLimit = 0
			assert.Equal(t, map[string]int{sent: 10 - first[sent], held: 1}, job.run(t, nil))
		})
	}
}
