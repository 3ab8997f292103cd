package polite

import (
	"fmt"
	"strings"
	"time"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/ratetext"
)

// A Rate is a ceiling of N calls, or N of some Unit, in every Per.
//
// It reads and writes itself as text, such as "100/min", so it can come from
// [flag.TextVar], the environment or a configuration file. See [ParseRate].
type Rate struct {
	// N and Per are the amount and the period. Both must be positive, unless
	// Months takes the place of Per.
	N   int
	Per time.Duration

	// Burst is how much may go at once after a quiet spell, as in a token
	// bucket. Zero spaces calls evenly, the safest for an unknown server.
	// It cannot be combined with a Window.
	Burst int

	// Unit is what N counts, such as "tokens": up to 64 bytes of letters,
	// digits, '-' and '_', in any letter case. Empty means requests.
	Unit string

	// Window counts N in a window, which lets calls go at full speed until it
	// is spent. Zero means a bucket: leaky, or a token bucket with Burst.
	Window Window

	// Months is the period of a FixedWindow in calendar months, up to 120. They
	// are counted from January, so 3 is a quarter and 12 a year.
	Months int

	// Zone is where a FixedWindow of whole days or of Months begins at midnight,
	// as a full name such as "America/Los_Angeles". Empty means UTC. It is read
	// by [time.LoadLocation], so on a system without zone data import time/tzdata.
	Zone string
}

// A Window is a way to count a [Rate]. The zero value is a bucket, which
// refills continuously.
type Window int

const (
	// SlidingWindow goes at full speed, yet never exceeds N in any Per.
	SlidingWindow Window = iota + 1

	// FixedWindow allows N in each Per, counted from the Unix epoch, so that
	// windows of a minute, an hour or a day follow the UTC clock. See
	// [Rate.Months] and [Rate.Zone] for other calendar windows.
	FixedWindow
)

// PerSecond returns a rate of n evenly spaced requests a second.
func PerSecond(n int) Rate { return Rate{N: n, Per: time.Second} }

// PerMinute returns a rate of n evenly spaced requests a minute.
func PerMinute(n int) Rate { return Rate{N: n, Per: time.Minute} }

// PerHour returns a rate of n evenly spaced requests an hour. For a quota that
// may be spent at full speed, write a [Rate] with a Window instead.
func PerHour(n int) Rate { return Rate{N: n, Per: time.Hour} }

// ParseRate reads a rate as API documentation and people write it, in any
// letter case and spacing:
//
//	100/min      10 per second    100 requests per 15 minutes
//	5000/1h      1,000/day        0.5/s
//	10 rps       10r/s            30k TPM
//	90000 tokens/min burst 1000
//	5000/h sliding
//	1000/day fixed
//	10000 units/day fixed America/Los_Angeles
//	5000/month fixed
//
// A fraction lengthens the period: "0.5/s" is one in two seconds. A unit is
// put in lower case unless it stands in double quotes. Text with two readings,
// such as "1.000/s", a month that is not fixed or the zone PST, is an error. So
// is text of over 256 bytes.
func ParseRate(text string) (Rate, error) {
	rule, err := ratetext.Parse(text)
	if err != nil {
		return Rate{}, fmt.Errorf("polite: %w", err)
	}
	r := rateOf(rule)
	if err := r.validate(); err != nil {
		return Rate{}, fmt.Errorf("polite: rate %q: %w", text, err)
	}
	return r, nil
}

// String returns r as text that [ParseRate] reads back with all its fields,
// provided that r is valid.
func (r Rate) String() string { return ratetext.Format(r.rule()) }

// MarshalText returns the text of [Rate.String]. The zero Rate is empty, so
// that an unset flag or field can be written; any other invalid one is an error.
func (r Rate) MarshalText() ([]byte, error) {
	if r == (Rate{}) {
		return []byte{}, nil
	}
	if err := r.validate(); err != nil {
		return nil, fmt.Errorf("polite: rate: %w", err)
	}
	return []byte(r.String()), nil
}

// UnmarshalText sets r as [ParseRate] would, except that empty text gives the
// zero Rate. On an error r is unchanged.
func (r *Rate) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		*r = Rate{}
		return nil
	}
	parsed, err := ParseRate(string(text))
	if err == nil {
		*r = parsed
	}
	return err
}

// maxUnitLen keeps the text of every valid Rate within ratetext.MaxText.
const maxUnitLen = 64

// validate reports the first bad field. The caller says which rate it was.
func (r Rate) validate() error {
	switch {
	case r.N <= 0:
		return fmt.Errorf("field N is %d; it must be positive", r.N)
	case r.Months != 0 && r.Per != 0:
		return fmt.Errorf("field Per is %v, but Months takes its place; drop one of the two", r.Per)
	case r.Months == 0 && r.Per <= 0:
		return fmt.Errorf("field Per is %v; it must be positive, such as time.Second", r.Per)
	case r.Burst < 0:
		return fmt.Errorf("field Burst is %d; it must not be negative", r.Burst)
	case r.Window < 0 || r.Window > FixedWindow:
		return fmt.Errorf("field Window is %d; it must be 0, SlidingWindow or FixedWindow", r.Window)
	case r.Burst != 0 && r.Window != 0:
		return fmt.Errorf("field Burst is %d, but a Window already lets all of N go at once; drop one of the two", r.Burst)
	case len(r.Unit) > maxUnitLen:
		return fmt.Errorf("field Unit is %d bytes long; the most is %d", len(r.Unit), maxUnitLen)
	case strings.TrimFunc(r.Unit, ratetext.InUnit) != "":
		return fmt.Errorf("field Unit is %q; it may hold only letters, digits, - and _", r.Unit)
	}
	return r.rule().CheckCalendar()
}

func (r Rate) rule() limit.Rule {
	rule := limit.Rule{N: int64(r.N), Per: r.Per, Burst: int64(r.Burst), Unit: r.Unit, Months: r.Months, Zone: r.Zone}
	if r.Months > 0 {
		rule.Per = time.Duration(r.Months) * limit.LongestMonth
	}
	switch r.Window {
	case SlidingWindow:
		rule.Kind = limit.Sliding
	case FixedWindow:
		rule.Kind = limit.Fixed
	}
	return rule
}

func rateOf(r limit.Rule) Rate {
	rate := Rate{N: int(r.N), Per: r.Per, Burst: int(r.Burst), Unit: r.Unit, Months: r.Months, Zone: r.Zone}
	if r.Months > 0 {
		rate.Per = 0
	}
	switch r.Kind {
	case limit.Sliding:
		rate.Window = SlidingWindow
	case limit.Fixed:
		rate.Window = FixedWindow
	}
	return rate
}
