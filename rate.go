package polite

import (
	"fmt"
	"strings"
	"time"
	"unicode"
)

// A Rate is a ceiling of N calls, or N of some Unit, in every Per.
//
// It reads and writes itself as text, such as "100/min", so it can come from
// [flag.TextVar], the environment or a configuration file. See [ParseRate].
type Rate struct {
	// N and Per are the amount and the period. Both must be positive.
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
}

// A Window is a way to count a [Rate]. The zero value is a bucket, which
// refills continuously.
type Window int

const (
	// SlidingWindow goes at full speed, yet never exceeds N in any Per.
	SlidingWindow Window = iota + 1

	// FixedWindow allows N in each Per, counted from the Unix epoch, so that
	// windows of a minute, an hour or a day follow the UTC clock.
	FixedWindow
)

// PerSecond returns a rate of n evenly spaced requests a second.
func PerSecond(n int) Rate { return Rate{N: n, Per: time.Second} }

// PerMinute returns a rate of n evenly spaced requests a minute.
func PerMinute(n int) Rate { return Rate{N: n, Per: time.Minute} }

// PerHour returns a rate of n evenly spaced requests an hour. For a quota that
// may be spent at full speed, write a [Rate] with a Window instead.
func PerHour(n int) Rate { return Rate{N: n, Per: time.Hour} }

// maxUnitLen keeps the text of every valid Rate within maxRateText.
const maxUnitLen = 64

// validate reports the first bad field. The caller says which rate it was.
func (r Rate) validate() error {
	switch {
	case r.N <= 0:
		return fmt.Errorf("field N is %d; it must be positive", r.N)
	case r.Per <= 0:
		return fmt.Errorf("field Per is %v; it must be positive, such as time.Second", r.Per)
	case r.Burst < 0:
		return fmt.Errorf("field Burst is %d; it must not be negative", r.Burst)
	case r.Window < 0 || r.Window > FixedWindow:
		return fmt.Errorf("field Window is %d; it must be 0, SlidingWindow or FixedWindow", r.Window)
	case r.Burst != 0 && r.Window != 0:
		return fmt.Errorf("field Burst is %d, but a Window already lets all of N go at once; drop one of the two", r.Burst)
	case len(r.Unit) > maxUnitLen:
		return fmt.Errorf("field Unit is %d bytes long; the most is %d", len(r.Unit), maxUnitLen)
	case strings.TrimFunc(r.Unit, isUnitRune) != "":
		return fmt.Errorf("field Unit is %q; it may hold only letters, digits, - and _", r.Unit)
	}
	return nil
}

func isUnitRune(c rune) bool {
	return unicode.IsLetter(c) || unicode.IsDigit(c) || c == '-' || c == '_'
}

// unitName returns the one spelling under which a unit is counted, so that a
// rate, a cost and a header agree. Requests are "".
func unitName(unit string) string {
	switch unit = strings.ToLower(strings.TrimSpace(unit)); unit {
	case "r", "req", "reqs", "request", "requests", "call", "calls", "query", "queries", "hit", "hits", "times":
		return ""
	case "token":
		return "tokens"
	}
	return unit
}
