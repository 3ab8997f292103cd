package ratetext

import (
	"errors"
	"fmt"
	"math/big"
	"time"
	"unicode"

	"github.com/polite/polite/internal/limit"
)

// periodNamed returns the length of a unit of time, or 0 if word is none.
func periodNamed(word string) time.Duration {
	switch word {
	case "ns", "nanosecond", "nanoseconds":
		return time.Nanosecond
	case "us", "µs", "μs", "microsecond", "microseconds":
		return time.Microsecond
	case "ms", "msec", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return 24 * time.Hour
	case "w", "wk", "week", "weeks":
		return 7 * 24 * time.Hour
	}
	return 0
}

// monthsNamed returns the months in a unit of time, or 0 if word is none of those.
func monthsNamed(word string) int64 {
	switch word {
	case "mo", "mos", "mon", "mth", "month", "months":
		return 1
	case "quarter", "quarters":
		return 3
	case "y", "yr", "yrs", "year", "years":
		return 12
	}
	return 0
}

// period reads a unit of time, or a sum of lengths such as "1h30m", into a new rule.
func (p parser) period() (limit.Rule, error) {
	var r limit.Rule
	nanos, months := new(big.Rat), new(big.Rat)
	for more := true; more; {
		n, counted := big.NewRat(1, 1), p.atNumber()
		if counted {
			var err error
			if n, err = p.number(); err != nil {
				return r, err
			}
			p.symbol("-") // "15-minute window"
		}
		if p.word("calendar") {
			r.Kind = limit.Fixed
		}
		switch word := p.peek(unicode.IsLetter); {
		case periodNamed(word) > 0:
			nanos.Add(nanos, n.Mul(n, big.NewRat(int64(periodNamed(word)), 1)))
		case monthsNamed(word) > 0:
			months.Add(months, n.Mul(n, big.NewRat(monthsNamed(word), 1)))
		default:
			return r, p.expected("a unit of time: ms, s, min, h, day, week or month")
		}
		p.take(unicode.IsLetter)
		more = counted && p.atNumber()
	}

	switch {
	case months.Sign() > 0:
		if nanos.Sign() > 0 || !months.IsInt() || months.Cmp(big.NewRat(limit.MaxMonths, 1)) > 0 {
			return r, fmt.Errorf("a period in months must be a whole number of them, up to %d; or give the period in days", limit.MaxMonths)
		}
		r.Months = int(months.Num().Int64())
		r.Per = time.Duration(r.Months) * limit.LongestMonth
	case nanos.Sign() == 0 || !nanos.IsInt():
		return r, errors.New("the period must be a whole number of nanoseconds above zero")
	case !nanos.Num().IsInt64():
		return r, errors.New("the period is too long; the most is 292 years")
	default:
		r.Per = time.Duration(nanos.Num().Int64())
	}
	return r, nil
}
