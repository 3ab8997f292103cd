package politefile

// This file is a pace that members have learned: its search, and the calls' turns at it.

import (
	"time"

	"github.com/polite/polite"
	"github.com/polite/polite/internal/limit"
)

const (
	// paceLife is how long a pace or a search outlives the last news of it.
	paceLife = 2 * time.Minute

	// longestTurn is how soon a member comes back, in case the pace has risen.
	longestTurn = time.Second

	maxSearchText = 4 << 10
)

// A search is a polite.SharedSearch in the file.
type search struct {
	Version int64   `cbor:"1,keyasint"`
	Text    string  `cbor:"2,keyasint"`
	Stored  instant `cbor:"3,keyasint"`
	Lapses  instant `cbor:"4,keyasint"`
	Sent    int     `cbor:"5,keyasint,omitempty"`
	Refused int     `cbor:"6,keyasint,omitempty"`
}

func (rec *record) hearSearch(news polite.SharedSearch, now instant) {
	switch s := &rec.Search; {
	case news.Version > s.Version && len(news.Text) <= maxSearchText:
		*s = search{Version: news.Version, Text: news.Text, Stored: now, Lapses: now + paceLife}
	case s.Version > 0 && news != polite.SharedSearch{}:
		s.Sent = min(s.Sent+clamp(news.Sent, 0, maxCalls), maxAmount-maxCalls)
		s.Refused = min(s.Refused+clamp(news.Refused, 0, maxCalls), maxAmount-maxCalls)
		s.Lapses = now + paceLife
	}
}

func (s *search) shared(now instant) polite.SharedSearch {
	if s.Version == 0 {
		return polite.SharedSearch{}
	}
	return polite.SharedSearch{Version: s.Version, Text: s.Text, Age: now - s.Stored, Sent: s.Sent, Refused: s.Refused}
}

// A pacing is the pace that a request states for a quota. Its record is nil if none does.
type pacing struct {
	*record
	gap time.Duration // after each call
}

func (d *decision) pacing() pacing {
	for i, q := range d.quotas {
		if q.pace > 0 {
			return pacing{d.records[i], ticks(limit.Seconds(float64(d.cost[limit.Requests]) / q.pace))}
		}
	}
	return pacing{}
}

// awaitPace returns the answer for a member whose turn at p is not yet near.
func (d *decision) awaitPace(p pacing, calls int64) (lease polite.Lease, ok bool) {
	if p.record == nil {
		return lease, false
	}
	wait := max(0, p.PaceDue-d.now) + limit.Seconds(float64(d.callsAhead(p.record))*p.gap.Seconds())
	switch {
	case wait > d.maxWait:
		lease.Wait = wait
	case wait > d.span:
		lease = d.giveTurn(p.record, d.now+min(wait-d.span/2, longestTurn), calls)
	default:
		return lease, false
	}
	lease.Reason = polite.ReasonLearned
	return lease, true
}
