package fleet

// This file mirrors the types of the root's store.go, which documents them.

import (
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/limit"
)

// A QuotaID mirrors polite.QuotaID.
type QuotaID struct {
	Host, Group, Partition, Route, Bucket, Scope string
	Total                                        bool
}

// A Request mirrors polite.LeaseRequest.
type Request struct {
	Member  string
	Quotas  []Quota
	Calls   int
	Cost    limit.Cost
	MaxWait time.Duration
	Span    time.Duration
	Reserve float64
	Settled []Settlement
}

// A Quota mirrors polite.SharedQuota.
type Quota struct {
	ID         QuotaID
	Rules      []limit.Rule
	Pause      time.Duration
	Holds      []Pause
	Reported   []Window
	Withdrawn  []string
	Stamp      int64
	Members    int
	Spent      []int64
	FleetSpent []int
	Pace       float64
	Search     Search

	version int64 // of the search, as the member then knew it
}

// A Pause is one of polite.SharedQuota's Holds.
type Pause struct {
	Scope string
	For   time.Duration
}

// A Window mirrors polite.ReportedQuota.
type Window struct {
	Name, Unit       string
	Limit, Remaining int64
	Reset            time.Duration
}

// A Settlement mirrors polite.Settlement.
type Settlement struct {
	Unit    string
	N       int64
	Age     time.Duration
	Unsent  bool
	Booking int64
}

// A Reply mirrors polite.Lease.
type Reply struct {
	Calls            int
	Wait, Gap, Valid time.Duration
	Paused           bool
	Reason           gate.Reason
	Members          []int
	Spent            [][]int
	Holds            []Pause
	Searches         []Search
	Stamp            int64
	Booking          int64
}

// delay corrects r's times for its going out later than it was made.
func (r *Request) delay(by time.Duration) {
	shorten := func(d *time.Duration) { *d = max(0, *d-by) }
	shorten(&r.MaxWait)
	for i := range r.Quotas {
		q := &r.Quotas[i]
		shorten(&q.Pause)
		for j := range q.Holds {
			shorten(&q.Holds[j].For)
		}
		for j := range q.Reported {
			shorten(&q.Reported[j].Reset)
		}
	}
	for i := range r.Settled {
		if s := &r.Settled[i]; s.N < 0 || s.Age > 0 {
			s.Age += by
		}
	}
}
