package politefile

// This file is what is kept of a quota, and how it lapses. A record is a CBOR map
// whose keys are the numbers in the tags below, which must never be reused.

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/polite/polite/internal/limit"
)

const (
	// linger is how long a silent member counts, or a rate that none states.
	linger = 10 * time.Second

	// keep is how long a record outlives all that is in it.
	keep = time.Minute

	// guess is how long a window that is only expected is believed.
	guess = time.Second

	// turnGrace is how much later than its span a member may be for its turn.
	turnGrace = 100 * time.Millisecond

	maxMembers = 1024
)

// An instant is a time, counted from the Unix epoch.
type instant = time.Duration

type record struct {
	Born    instant `cbor:"1,keyasint"`
	Written instant `cbor:"2,keyasint"`
	Peak    instant `cbor:"3,keyasint,omitempty"` // Written, before the clock was set back

	Rates   []*rate            `cbor:"4,keyasint,omitempty"`
	Windows map[string]*window `cbor:"5,keyasint,omitempty"` // by the server's name
	Pause   instant            `cbor:"6,keyasint,omitempty"`

	Members map[string]instant `cbor:"7,keyasint,omitempty"` // when last heard or next expected
	Turns   []turn             `cbor:"8,keyasint,omitempty"` // in the order given

	// The server's latest hold of any kind, and the time as of which members are
	// counted during it.
	Held     instant `cbor:"9,keyasint,omitempty"`
	HeldFrom instant `cbor:"10,keyasint,omitempty"`
	RollCall instant `cbor:"11,keyasint,omitempty"`

	// After the record was lost: that it was noticed, and how many members have yet to return.
	Recovered bool  `cbor:"12,keyasint,omitempty"`
	Missing   int64 `cbor:"13,keyasint,omitempty"`

	Holds      map[string]instant `cbor:"14,keyasint,omitempty"` // their ends, by scope
	Pace       float64            `cbor:"15,keyasint,omitempty"`
	PaceLapses instant            `cbor:"16,keyasint,omitempty"`
	PaceDue    instant            `cbor:"17,keyasint,omitempty"` // when the next paced call may go
	Search     search             `cbor:"18,keyasint,omitzero"`

	changed bool // since it was read
}

// A window is a count that the server reports.
type window struct {
	Unit    string  `cbor:"1,keyasint,omitempty"`
	Limit   int64   `cbor:"2,keyasint,omitempty"`
	Left    int64   `cbor:"3,keyasint,omitempty"`
	Lowest  int64   `cbor:"4,keyasint,omitempty"` // that was reported
	Opened  instant `cbor:"5,keyasint"`
	Reset   instant `cbor:"6,keyasint"`
	Guessed bool    `cbor:"7,keyasint,omitempty"` // the server has yet to report it

	Withdrawn bool `cbor:"8,keyasint,omitempty"` // it limits nothing, whatever is reported of it
}

// A turn is a place in line that a member is to come back for.
type turn struct {
	Member string        `cbor:"1,keyasint"`
	Yields bool          `cbor:"2,keyasint,omitempty"` // its calls leave a reserve
	At     instant       `cbor:"3,keyasint"`
	Calls  int64         `cbor:"4,keyasint"`
	Span   time.Duration `cbor:"5,keyasint"`
}

// A name that a server chose need not be UTF-8.
var decoder, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid}.DecMode()

func newRecord(now instant) *record {
	return &record{
		Born: now, Written: now,
		Windows: map[string]*window{}, Members: map[string]instant{}, Holds: map[string]instant{},
	}
}

func decodeRecord(value []byte) (*record, error) {
	rec := newRecord(0)
	if err := decoder.Unmarshal(value, rec); err != nil {
		return nil, err
	}
	nullMap := rec.Windows == nil || rec.Members == nil || rec.Holds == nil
	nullItem := slices.Contains(rec.Rates, nil) || slices.Contains(slices.Collect(maps.Values(rec.Windows)), nil)
	if nullMap || nullItem {
		return nil, errors.New("a record has a null in it")
	}
	return rec, nil
}

func (rec *record) encode() ([]byte, error) { return cbor.Marshal(rec) }

// rewind follows a clock that has been set back, as if no time had passed since
// the last write. What was spent stays spent, and no wait grows by the step.
func (rec *record) rewind(now instant) {
	by := rec.Written - now
	back := func(times ...*instant) {
		for _, t := range times {
			*t = max(0, *t-by)
		}
	}
	for _, r := range rec.Rates {
		r.Rewind(rec.Written, now)
		back(&r.wanted, &r.owed)
		r.owed = max(r.owed, r.Ends)
	}
	for _, w := range rec.Windows {
		back(&w.Opened, &w.Reset)
	}
	for i := range rec.Turns {
		back(&rec.Turns[i].At)
	}
	for member := range rec.Members {
		rec.Members[member] -= by
	}
	for scope := range rec.Holds {
		rec.Holds[scope] -= by
	}
	back(&rec.Born, &rec.Pause, &rec.Held, &rec.HeldFrom, &rec.RollCall, &rec.PaceLapses)
	back(&rec.PaceDue, &rec.Search.Stored, &rec.Search.Lapses)
	rec.Peak, rec.Written = max(rec.Peak, rec.Written), now
	rec.changed = true
}

// age brings the record up to now, and drops what has lapsed.
func (rec *record) age(now instant) {
	if now < rec.Written {
		rec.rewind(now)
	}

	// Members are silent while the server holds them, and have not left.
	asOf := now
	if now < rec.Held+linger {
		asOf = rec.RollCall
	}
	maps.DeleteFunc(rec.Members, func(_ string, expected instant) bool { return expected < asOf-linger })
	rec.Turns = slices.DeleteFunc(rec.Turns, func(t turn) bool { return now > t.At+t.Span+turnGrace })

	rec.Rates = slices.DeleteFunc(rec.Rates, func(r *rate) bool { return now > r.owed+linger })
	for _, r := range rec.Rates {
		r.Trim(now)
	}
	for name, w := range rec.Windows {
		switch {
		case now < w.Reset:
		case w.Guessed, w.Limit == 0, now > w.Reset+linger:
			delete(rec.Windows, name)
		default:
			// The first calls of a window are on their way before any answer tells
			// of it, so they are counted against the window that is expected.
			*w = window{Unit: w.Unit, Limit: w.Limit, Left: w.Limit, Lowest: w.Limit, Opened: now, Reset: now + guess, Guessed: true}
		}
	}

	maps.DeleteFunc(rec.Holds, func(_ string, end instant) bool { return end <= now })
	if rec.PaceLapses <= now {
		rec.Pace, rec.PaceLapses, rec.PaceDue = 0, 0, 0
	}
	if rec.Search.Lapses <= now {
		rec.Search = search{}
	}
}

// heldUntil returns the time before which the server takes no call of this cost.
// A call is taken to need some of a unit that its cost does not name.
func (rec *record) heldUntil(cost map[string]int64) instant {
	held := rec.Pause
	for _, w := range rec.Windows {
		need, named := cost[w.Unit]
		if !named {
			need = 1
		}
		if need > 0 && w.Left < need {
			held = max(held, w.Reset)
		}
	}
	return held
}

// spent returns how much of each current window is spent.
func (rec *record) spent(rates []statedRate, now instant) (spent []int) {
	for _, stated := range rates {
		switch r := rec.rate(stated.Rule); {
		case r.Kind == limit.Bucket:
			spent = append(spent, 0)
		case r.Opens > now: // calls are booked into a later window, so this one is closed
			spent = append(spent, int(r.N))
		default:
			spent = append(spent, int(min(r.Used(now), r.N)))
		}
	}
	return spent
}

func (rec *record) memberCount(now instant) int64 {
	count := int64(len(rec.Members))
	if now < rec.Born+linger {
		count += rec.Missing
	}
	return max(1, count)
}

// expect notes when a member will be back, and marks the record to be written.
func (rec *record) expect(member string, at, now instant) {
	if last, ok := rec.Members[member]; ok {
		rec.Members[member] = max(last, at)
	}
	for _, r := range rec.Rates {
		if r.by == member {
			r.wanted = max(r.wanted, at)
			r.owed = max(r.wanted, r.Rested())
		}
	}
	rec.noteHold(now)
	rec.Written, rec.changed = now, true
}

func (rec *record) noteHold(now instant) {
	held := rec.heldUntil(nil)
	if held <= max(now, rec.Held) {
		return
	}
	switch {
	case now < rec.Held: // the same hold grows longer
	case now < rec.Held+linger:
		// When hold follows hold, a member has had a chance to call only before the last.
		rec.RollCall, rec.HeldFrom = rec.HeldFrom, now
	default:
		rec.RollCall, rec.HeldFrom = now, now
	}
	rec.Held = held
}

// expiry returns when the record can be dropped.
func (rec *record) expiry() instant {
	last := max(rec.Written, rec.Held, rec.PaceLapses, rec.Search.Lapses)
	for _, expected := range rec.Members {
		last = max(last, expected)
	}
	for _, r := range rec.Rates {
		last = max(last, r.Rested())
		if r.Kind == limit.Sliding && len(r.Log) > 0 {
			last = max(last, rec.Written+r.Per) // members remember its count that long
		}
	}
	for _, w := range rec.Windows {
		last = max(last, w.Reset)
	}
	for _, end := range rec.Holds {
		last = max(last, end)
	}
	return min(last, rec.Written+limit.Forever) + keep
}
