package e2e

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
	"github.com/polite/polite/politetest"
)

// A calendarClient calls an API that has no limit. Its times are in UTC.
type calendarClient struct {
	*testing.T
	*polite.Transport
}

const calendarLayout = "2006-01-02 15:04"

func newCalendarClient(t *testing.T, start, rate string) calendarClient {
	at, err := time.Parse(calendarLayout, start)
	require.NoError(t, err)
	time.Sleep(time.Until(at))
	transport, err := polite.New(polite.Config{Base: politetest.New(politetest.Config{})})
	require.NoError(t, err)
	c := calendarClient{t, transport}
	c.setRate(rate)
	return c
}

func (c calendarClient) setRate(text string) {
	rate, err := polite.ParseRate(text)
	require.NoError(c, err)
	require.NoError(c, c.Update(polite.Config{Default: polite.Policy{Rates: []polite.Rate{rate}}}))
}

// sendsAt makes one call for each of the times, at which it must go.
func (c calendarClient) sendsAt(times ...string) {
	for _, want := range times {
		resp, err := (&http.Client{Transport: c}).Get("https://api.test/")
		require.NoError(c, err)
		resp.Body.Close()
		assert.Equal(c, want, time.Now().UTC().Format(calendarLayout))
	}
}

func TestCalendarWindows(t *testing.T) {
	for rate, times := range map[string][]string{
		"1/day fixed America/Los_Angeles": {"2024-03-09 20:00", "2024-03-10 08:00", "2024-03-11 07:00", "2024-03-12 07:00"},
		"1/day fixed Europe/Berlin":       {"2024-10-26 12:00", "2024-10-26 22:00", "2024-10-27 23:00"},
		"2/month fixed":                   {"2024-01-31 23:59", "2024-01-31 23:59", "2024-02-01 00:00", "2024-02-01 00:00", "2024-03-01 00:00"},
		"1/month fixed Asia/Tokyo":        {"2023-01-31 15:00", "2023-02-28 15:00", "2023-03-31 15:00"},
	} {
		t.Run(rate, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newCalendarClient(t, times[0], rate).sendsAt(times...) })
		})
	}
}

func TestCalendarWindowSaysWhenItResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCalendarClient(t, "2023-02-10 12:00", "1/month fixed America/New_York")
		c.sendsAt("2023-02-10 12:00")
		req, err := http.NewRequestWithContext(polite.WithoutWait(t.Context()), http.MethodGet, "https://api.test/", nil)
		require.NoError(t, err)
		_, err = c.RoundTrip(req)
		wait, ok := errors.AsType[*polite.WaitError](err)
		require.True(t, ok, err)
		assert.Equal(t, "2023-03-01 05:00", wait.RetryAt.UTC().Format(calendarLayout))
		assert.WithinDuration(t, wait.RetryAt, c.Snapshot()[0].Reset, 0)
	})
}

func TestCalendarWindowFollowsUpdate(t *testing.T) {
	for rate, times := range map[string][]string{
		"2/day fixed America/Los_Angeles": {"2024-06-11 07:00"},
		"3/day fixed America/Los_Angeles": {"2024-06-10 12:00", "2024-06-11 07:00"},
		"2/day fixed Asia/Tokyo":          {"2024-06-10 15:00"},
		"2/day fixed":                     {"2024-06-11 00:00"},
		"3/month fixed":                   {"2024-06-10 12:00", "2024-07-01 00:00"},
	} {
		t.Run(rate, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCalendarClient(t, "2024-06-10 12:00", "2/day fixed America/Los_Angeles")
				c.sendsAt("2024-06-10 12:00", "2024-06-10 12:00")
				c.setRate(rate)
				c.sendsAt(times...)
			})
		})
	}
}
