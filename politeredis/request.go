package politeredis

// This file is a LeaseRequest as the script reads it. Times are microseconds, and
// no list is null, which Lua would not take for an empty one.

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/polite/polite"
)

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
}

type quota struct {
	Rates    []rate     `json:"rates"`
	Pause    int64      `json:"pause"`
	Holds    []hold     `json:"holds"`
	Pace     float64    `json:"pace"`
	Reported []reported `json:"reported"`
	Stamp    int64      `json:"stamp"`
	Members  int        `json:"members"`
}

type rate struct {
	ID    string `json:"id"`
	Kind  string `json:"kind"`
	Unit  string `json:"unit"`
	N     int    `json:"n"`
	Per   int64  `json:"per"`
	Cap   int    `json:"cap"`
	Spent int    `json:"spent"`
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

func newRequest(req polite.LeaseRequest, serial int64) (request, error) {
	r := request{
		Member: req.Member, Serial: serial, Calls: max(0, req.Calls), MaxWait: micros(max(0, req.MaxWait)),
		Span: micros(max(0, req.Span)), Reserve: min(max(finite(req.Reserve), 0), 1),
		Cost: map[string]int{}, Settled: []settlement{},
	}
	maps.Copy(r.Cost, req.Cost)
	for _, s := range req.Settled {
		r.Settled = append(r.Settled, settlement{s.Unit, s.N, micros(s.Age), s.Unsent, s.Booking})
	}
	for _, shared := range req.Quotas {
		q, err := newQuota(shared)
		if err != nil {
			return r, err
		}
		r.Quotas = append(r.Quotas, q)
	}
	return r, nil
}

func newQuota(shared polite.SharedQuota) (quota, error) {
	q := quota{
		Pause: micros(shared.Pause), Pace: finite(shared.Pace), Stamp: shared.Stamp, Members: shared.Members,
		Rates: []rate{}, Holds: []hold{}, Reported: []reported{},
	}
	for i, configured := range shared.Rates {
		rate, err := newRate(configured)
		if err != nil {
			return q, err
		}
		if i < len(shared.Spent) {
			rate.Spent = shared.Spent[i]
		}
		q.Rates = append(q.Rates, rate)
	}
	for scope, left := range shared.Holds {
		if scope != "" && left > 0 {
			q.Holds = append(q.Holds, hold{scope, micros(left)})
		}
	}
	for _, w := range shared.Reported {
		q.Reported = append(q.Reported, reported{w.Name, w.Unit, w.Limit, w.Remaining, micros(w.Reset)})
	}
	return q, nil
}

// newRate names a rate by all of its fields, so that members whose settings
// differ never read each other's accounts in their own terms.
func newRate(r polite.Rate) (rate, error) {
	out := rate{Unit: r.Unit, N: r.N, Per: micros(r.Per), Cap: r.N}
	switch r.Window {
	case 0:
		out.Kind, out.Cap = "bucket", max(1, r.Burst)
	case polite.SlidingWindow:
		out.Kind = "sliding"
	case polite.FixedWindow:
		out.Kind = "fixed"
	}
	// An account that divides by zero would spoil the record for every member.
	if out.Kind == "" || r.N <= 0 || r.Per <= 0 {
		return out, fmt.Errorf("%#v is not a valid rate", r)
	}
	out.ID = fmt.Sprintf("%s:%d:%d:%d:%s", out.Kind, out.N, out.Per, out.Cap, out.Unit)
	return out, nil
}

// micros rounds up, so that no period or pause comes out shorter.
func micros(d time.Duration) int64 {
	const forever = 50 * 365 * 24 * time.Hour // as in the script, whose sums must stay exact
	return int64((min(d, forever) + time.Microsecond - 1) / time.Microsecond)
}

// finite returns zero in place of what JSON cannot hold.
func finite(x float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return 0
	}
	return x
}
