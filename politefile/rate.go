package politefile

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/polite/polite/internal/limit"
)

// A rate is the account of one configured rate, and who wants it kept.
type rate struct {
	limit.Ledger
	by     string  // the member that last stated it; empty if that one has dropped it
	wanted instant // until when
	owed   instant // when what they spent will have lapsed

	// After the record was lost; see recount.
	assumed *int64 // each missing member's count
	summed  *int64
	known   int64
}

// storedRate is a rate in the file, whose format must not follow package limit's types.
type storedRate struct {
	Kind  int           `cbor:"1,keyasint,omitempty"` // an index into storedKinds
	N     int64         `cbor:"2,keyasint"`
	Per   time.Duration `cbor:"3,keyasint"`
	Burst int64         `cbor:"4,keyasint,omitempty"`
	Unit  string        `cbor:"5,keyasint,omitempty"`

	By      string  `cbor:"6,keyasint,omitempty"`
	Wanted  instant `cbor:"7,keyasint"`
	Owed    instant `cbor:"8,keyasint"`
	Assumed *int64  `cbor:"9,keyasint,omitempty"`

	Full  instant    `cbor:"10,keyasint,omitempty"`
	Opens instant    `cbor:"11,keyasint,omitempty"`
	Ends  instant    `cbor:"12,keyasint,omitempty"`
	Count int64      `cbor:"13,keyasint,omitempty"`
	Log   [][2]int64 `cbor:"14,keyasint,omitempty"` // times and amounts

	Months int    `cbor:"15,keyasint,omitempty"`
	Zone   string `cbor:"16,keyasint,omitempty"`

	Summed *int64 `cbor:"17,keyasint,omitempty"`
	Known  int64  `cbor:"18,keyasint,omitempty"`
}

var storedKinds = []limit.Kind{limit.Bucket, limit.Sliding, limit.Fixed}

func (r *rate) MarshalCBOR() ([]byte, error) {
	s := storedRate{
		Kind: slices.Index(storedKinds, r.Kind), N: r.N, Per: r.Per, Burst: r.Burst, Unit: r.Unit,
		By: r.by, Wanted: r.wanted, Owed: r.owed, Assumed: r.assumed, Summed: r.summed, Known: r.known,
		Full: r.Full, Opens: r.Opens, Ends: r.Ends, Count: r.Count,
		Months: r.Months, Zone: r.Zone,
	}
	for _, b := range r.Log {
		s.Log = append(s.Log, [2]int64{int64(b.At), b.N})
	}
	return cbor.Marshal(s)
}

func (r *rate) UnmarshalCBOR(data []byte) error {
	var s storedRate
	if err := decoder.Unmarshal(data, &s); err != nil {
		return err
	}
	knownKind := s.Kind >= 0 && s.Kind < len(storedKinds)
	if !knownKind || s.N <= 0 || s.Per <= 0 || s.Zone != "" && s.Per < 24*time.Hour {
		return errors.New("a record has an invalid rate")
	}
	r.Rule = limit.Rule{Kind: storedKinds[s.Kind], N: s.N, Per: s.Per, Burst: s.Burst, Unit: s.Unit, Months: s.Months, Zone: s.Zone}
	r.by, r.wanted, r.owed, r.assumed = s.By, s.Wanted, s.Owed, s.Assumed
	r.summed, r.known = s.Summed, s.Known
	r.Full, r.Opens, r.Ends, r.Count = s.Full, s.Opens, s.Ends, s.Count
	for _, b := range s.Log {
		r.Log = append(r.Log, limit.Booking{At: instant(b[0]), N: b[1]})
	}
	return nil
}

// obeyed reports whether some member still states the rate.
func (r *rate) obeyed(now instant) bool { return r.by != "" && now < r.wanted+linger }

// fullIfEmptyAt returns when a bucket will be full if it is empty at a time.
func (r *rate) fullIfEmptyAt(at instant) instant { return at + r.Refill(r.Capacity()) }

// chargePaced charges a bucket n that something else paced between two times. That
// can empty it, but leaves no debt.
func (r *rate) chargePaced(from, to instant, n int64) {
	before := r.Full
	r.Spend(from, n)
	r.Full = max(before, min(r.Full, r.fullIfEmptyAt(to)))
}

// chargeLate charges n that was spent without a lease in the course of the last age.
func (r *rate) chargeLate(now instant, age time.Duration, n int64) {
	partIn := func(covered time.Duration) int64 {
		return int64(math.Ceil(float64(n) * min(1, float64(covered)/float64(age))))
	}
	switch {
	case age == 0:
		r.Spend(now, n)
	case r.Kind == limit.Bucket:
		r.chargePaced(max(0, now-age), now, n)
	case r.Kind == limit.Fixed:
		r.Spend(now, partIn(now-r.Edges(now, 0)[0]))
	default:
		r.Spend(now, partIn(r.Per))
	}
}
