package politeredis

// This file is a LeaseRequest as the script reads it. Times are microseconds, and
// no list is null, which Lua would not take for an empty one.

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/limit"
)

// calendarWindows is how many windows of a calendar the script is told of, and so
// how far ahead it books. The first may just have ended by Redis's clock.
const calendarWindows = 8

// A timing places one attempt at a request.
type timing struct {
	sent      time.Duration // since the Unix epoch, on Redis's clock as far as that is known
	tolerance time.Duration // by how much sent may be wrong
	delay     time.Duration // since the request was made
}

type request struct {
	Member  string         `json:"member"`
	Serial  int64          `json:"serial"` // the same when the client sends it again
	Quotas  []quota        `json:"quotas"`
	Calls   int            `json:"calls"`
	Cost    map[string]int `json:"cost"`
	MaxWait int64          `json:"maxWait"`
	Span    int64          `json:"span"`
	Reserve float64        `json:"reserve"`
	Settled []settlement   `json:"settled"`

	// The script does nothing unless its clock is within Tolerance of Sent.
	Sent      int64 `json:"sent"`
	Tolerance int64 `json:"tolerance"`
}

type quota struct {
	Rates     []rate     `json:"rates"`
	Pause     int64      `json:"pause"`
	Holds     []hold     `json:"holds"`
	Pace      float64    `json:"pace"`
	Search    search     `json:"search"`
	Reported  []reported `json:"reported"`
	Withdrawn []string   `json:"withdrawn"`
	Stamp     int64      `json:"stamp"`
	Members   int        `json:"members"`
}

type rate struct {
	ID         string `json:"id"`
	Kind       string `json:"kind"`
	Unit       string `json:"unit"`
	N          int    `json:"n"`
	Per        int64  `json:"per"`
	Cap        int    `json:"cap"`
	Spent      int    `json:"spent"`
	FleetSpent int    `json:"fleetSpent"`

	Edges []int64 `json:"edges,omitempty"` // of the windows of a calendar
}

// A search is a polite.SharedSearch, in a request or a reply.
type search struct {
	Version int64  `json:"version,string"`
	Text    string `json:"text"`
	Age     int64  `json:"age,string"`
	Sent    int    `json:"sent,string"`
	Refused int    `json:"refused,string"`
}

type hold struct {
	Scope string `json:"scope"`
	Left  int64  `json:"left"`
}

type reported struct {
	Name      string `json:"name"`
	Unit      string `json:"unit"`
	Limit     int    `json:"limit"`
	Remaining int    `json:"remaining"`
	Reset     int64  `json:"reset"`
}

type settlement struct {
	Unit    string `json:"unit"`
	N       int    `json:"n"`
	Age     int64  `json:"age"`
	Unsent  bool   `json:"unsent"`
	Booking int64  `json:"booking"`
}

func newRequest(req polite.LeaseRequest, serial int64, t timing) (request, error) {
	r := request{
		Member: req.Member, Serial: serial, Calls: max(0, req.Calls), MaxWait: t.left(req.MaxWait),
		Span: micros(max(0, req.Span)), Reserve: min(max(finite(req.Reserve), 0), 1),
		Cost: map[string]int{}, Settled: []settlement{},
		Sent: t.sent.Microseconds(), Tolerance: micros(t.tolerance),
	}
	maps.Copy(r.Cost, req.Cost)
	for _, s := range req.Settled {
		age := micros(s.Age)
		if s.N < 0 || age > 0 {
			age += micros(t.delay)
		}
		r.Settled = append(r.Settled, settlement{s.Unit, s.N, age, s.Unsent, s.Booking})
	}
	for _, shared := range req.Quotas {
		q, err := newQuota(shared, t)
		if err != nil {
			return r, err
		}
		r.Quotas = append(r.Quotas, q)
	}
	return r, nil
}

// left returns what the delay has left of d.
func (t timing) left(d time.Duration) int64 { return micros(max(d, t.delay) - t.delay) }

func newQuota(shared polite.SharedQuota, t timing) (quota, error) {
	q := quota{
		Pause: t.left(shared.Pause), Pace: finite(shared.Pace), Stamp: shared.Stamp, Members: shared.Members,
		Rates: []rate{}, Holds: []hold{}, Reported: []reported{}, Withdrawn: append([]string{}, shared.Withdrawn...),
	}
	q.Search = search{Version: shared.Search.Version, Text: shared.Search.Text, Sent: shared.Search.Sent, Refused: shared.Search.Refused}
	for i, configured := range shared.Rates {
		rate, err := newRate(configured, t)
		if err != nil {
			return q, err
		}
		if i < len(shared.Spent) {
			rate.Spent = shared.Spent[i]
		}
		if i < len(shared.FleetSpent) {
			rate.FleetSpent = shared.FleetSpent[i]
		}
		q.Rates = append(q.Rates, rate)
	}
	for scope, d := range shared.Holds {
		if scope != "" && d > t.delay {
			q.Holds = append(q.Holds, hold{scope, t.left(d)})
		}
	}
	for _, w := range shared.Reported {
		if w.Reset >= t.delay {
			q.Reported = append(q.Reported, reported{w.Name, w.Unit, w.Limit, w.Remaining, t.left(w.Reset)})
		}
	}
	return q, nil
}

// newRate names a rate by all of its fields, so that members whose settings
// differ never read each other's accounts in their own terms.
func newRate(r polite.Rate, t timing) (rate, error) {
	rule := limit.Rule{Per: r.Per, Months: r.Months, Zone: r.Zone}
	if r.Months > 0 {
		rule.Per = time.Duration(r.Months) * limit.LongestMonth
	}
	out := rate{Unit: r.Unit, N: r.N, Per: micros(rule.Per), Cap: r.N}
	switch r.Window {
	case 0:
		out.Kind, out.Cap = "bucket", max(1, r.Burst)
	case polite.SlidingWindow:
		out.Kind = "sliding"
	case polite.FixedWindow:
		out.Kind, rule.Kind = "fixed", limit.Fixed
	}
	// An account that divides by zero would spoil the record for every member.
	if out.Kind == "" || r.N <= 0 || rule.Per <= 0 || rule.CheckCalendar() != nil {
		return out, fmt.Errorf("%#v is not a valid rate", r)
	}
	out.ID = fmt.Sprintf("%s:%d:%d:%d:%s", out.Kind, out.N, out.Per, out.Cap, out.Unit)
	if rule.FollowsCalendar() {
		out.ID += fmt.Sprintf(":%d:%s", r.Months, cmp.Or(r.Zone, limit.UTC))
		for _, edge := range rule.Edges(t.sent-t.tolerance, calendarWindows) {
			out.Edges = append(out.Edges, edge.Microseconds())
		}
	}
	return out, nil
}

// micros rounds up, so that no period or pause comes out shorter.
func micros(d time.Duration) int64 {
	// Forever is as in the script, whose sums must stay exact.
	return int64((min(d, limit.Forever) + time.Microsecond - 1) / time.Microsecond)
}

// finite returns zero in place of what JSON cannot hold.
func finite(x float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}
