package limit

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func daily(zone string) Rule { return Rule{N: 2, Per: day, Kind: Fixed, Zone: zone} }

func monthly(months int, zone string) Rule {
	return Rule{N: 2, Per: time.Duration(months) * LongestMonth, Kind: Fixed, Months: months, Zone: zone}
}

func utc(t *testing.T, text string) time.Duration {
	parsed, err := time.Parse("2006-01-02 15:04", text)
	require.NoError(t, err)
	return time.Duration(parsed.UnixNano())
}

func TestEdges(t *testing.T) {
	for name, c := range map[string]struct {
		rule  Rule
		edges []string
	}{
		"a day of 23 hours":       {daily("America/Los_Angeles"), []string{"2024-03-10 08:00", "2024-03-11 07:00", "2024-03-12 07:00"}},
		"a day of 25 hours":       {daily("America/Los_Angeles"), []string{"2024-11-03 07:00", "2024-11-04 08:00", "2024-11-05 08:00"}},
		"no midnight":             {daily("America/Santiago"), []string{"2022-09-10 04:00", "2022-09-11 04:00", "2022-09-12 03:00"}},
		"two midnights":           {daily("America/Havana"), []string{"2023-11-04 04:00", "2023-11-05 04:00", "2023-11-06 05:00"}},
		"set back from midnight":  {daily("America/Sao_Paulo"), []string{"2018-02-17 02:00", "2018-02-18 03:00", "2018-02-19 03:00"}},
		"a day that was left out": {daily("Pacific/Apia"), []string{"2011-12-29 10:00", "2011-12-30 10:00", "2011-12-31 10:00"}},
		"an odd offset":           {daily("Asia/Kathmandu"), []string{"2024-01-01 18:15", "2024-01-02 18:15"}},
		"months":                  {monthly(1, ""), []string{"2023-12-01 00:00", "2024-01-01 00:00", "2024-02-01 00:00", "2024-03-01 00:00"}},
		"months in a zone":        {monthly(1, "Europe/Berlin"), []string{"2023-01-31 23:00", "2023-02-28 23:00", "2023-03-31 22:00"}},
		"quarters":                {monthly(3, UTC), []string{"2024-07-01 00:00", "2024-10-01 00:00", "2025-01-01 00:00"}},
		"years":                   {monthly(12, ""), []string{"2024-01-01 00:00", "2025-01-01 00:00"}},
		"hours":                   {Rule{N: 2, Per: time.Hour, Kind: Fixed}, []string{"2024-01-01 00:00", "2024-01-01 01:00"}},
	} {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, c.rule.CheckCalendar())
			var want []time.Duration
			for _, text := range c.edges {
				want = append(want, utc(t, text))
			}
			for i := range len(want) - 1 {
				for _, at := range []time.Duration{want[i], want[i] + 1, want[i+1] - 30*time.Minute, want[i+1] - 1} {
					assert.Equal(t, want[i:], c.rule.Edges(at, len(want)-1-i))
				}
			}
		})
	}
}

func TestDueBehindOthersCountsMonths(t *testing.T) {
	l := Ledger{Rule: monthly(1, "")}
	now := utc(t, "2023-01-15 12:00")
	for ahead, want := range map[int64]string{1: "2023-01-15 12:00", 2: "2023-02-01 00:00", 5: "2023-03-01 00:00", 26: "2024-02-01 00:00"} {
		assert.Equal(t, utc(t, want), l.Due(now, ahead, 1, 0), "behind %d", ahead)
	}
	assert.Equal(t, now+Forever, l.Due(now, 1<<40, 1, 0))
}

func TestShareOfACalendarWindow(t *testing.T) {
	rule := monthly(1, "Europe/Berlin")
	half := rule
	half.N = 1
	assert.Equal(t, []Rule{half}, Divide([]Rule{rule}, 2, false))
	assert.Equal(t, []Rule{{N: 2, Per: 3 * LongestMonth}}, Divide([]Rule{rule}, 3, false))
}
