package polite

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const maxRateText = 256

// ParseRate reads a rate as API documentation and people write it, in any
// letter case and spacing:
//
//	100/min      10 per second    100 requests per 15 minutes
//	5000/1h      1,000/day        0.5/s
//	10 rps       10r/s            30k TPM
//	90000 tokens/min burst 1000
//	5000/h sliding
//	1000/day fixed
//
// A fraction lengthens the period: "0.5/s" is one in two seconds. A unit is
// put in lower case unless it stands in double quotes. Text with two readings,
// such as "1.000/s" or "10/month", is an error.
func ParseRate(text string) (Rate, error) {
	if len(text) > maxRateText {
		return Rate{}, fmt.Errorf(`polite: rate is %d bytes long, and the most is %d; write one such as "100/min"`, len(text), maxRateText)
	}
	r, err := rateParser{newRateScanner(text)}.rate()
	if err != nil {
		return Rate{}, fmt.Errorf("polite: rate %q: %w", text, err)
	}
	return r, nil
}

// String returns r as text that [ParseRate] reads back with all its fields,
// provided that r is valid.
func (r Rate) String() string {
	text := strconv.Itoa(r.N)
	switch {
	case r.Unit == "":
	case isPlainUnit(r.Unit):
		text += " " + r.Unit
	default:
		text += " " + strconv.Quote(r.Unit)
	}
	text += "/" + periodText(r.Per)
	if r.Burst != 0 {
		text += " burst " + strconv.Itoa(r.Burst)
	}
	switch r.Window {
	case SlidingWindow:
		text += " sliding"
	case FixedWindow:
		text += " fixed"
	}
	return text
}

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

// isPlainUnit reports whether unit is read back as itself without quotes.
func isPlainUnit(unit string) bool {
	r, err := rateParser{newRateScanner("1 " + unit + "/s")}.rate()
	return err == nil && r.Unit == unit
}

// periodText writes per in the largest unit that divides it.
func periodText(per time.Duration) string {
	for _, name := range [...]string{"day", "h", "min", "s", "ms", "us", "ns"} {
		switch size := periodNamed(name); {
		case per == size:
			return name
		case per == 0 || per%size != 0:
		case name == "day":
			return fmt.Sprintf("%d days", per/size)
		default:
			return fmt.Sprintf("%d%s", per/size, name)
		}
	}
	return "0s"
}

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

// rateShorthand expands a word such as "rps" or "tpm". Per is 0 if it is none.
func rateShorthand(word string) (unit string, per time.Duration) {
	i := len(word) - len("ps")
	if i < 0 || word[i] != 'p' {
		return "", 0
	}
	switch per = periodNamed(word[i+1:]); word[:i] {
	case "r", "q":
		return "", per
	case "t":
		return "tokens", per
	case "it":
		return "input-tokens", per
	case "ot":
		return "output-tokens", per
	}
	return "", 0
}

// A rateParser reads: amount (shorthand | [unit] "/" period) {option}.
type rateParser struct{ *rateScanner }

func (p rateParser) rate() (Rate, error) {
	n, err := p.amount()
	if err != nil {
		return Rate{}, err
	}
	var r Rate
	if r.Unit, r.Per, err = p.measure(); err != nil {
		return Rate{}, err
	}
	if err := p.options(&r); err != nil {
		return Rate{}, err
	}

	// a/b in one period is a in b periods.
	per := new(big.Int).Mul(big.NewInt(int64(r.Per)), n.Denom())
	switch {
	case n.Sign() == 0:
		return Rate{}, errors.New("an amount of 0 would let nothing through; for no limit, leave the rate out")
	case !fitsInt(n.Num()) || !per.IsInt64():
		return Rate{}, errors.New("the amount is too large or has too many decimals; use fewer digits")
	case r.Window != 0 && !n.IsInt():
		return Rate{}, errors.New(`a window holds a whole number; lengthen the period, as in "5/2s"`)
	}
	r.N, r.Per = int(n.Num().Int64()), time.Duration(per.Int64())
	return r, r.validate()
}

func fitsInt(n *big.Int) bool { return n.Cmp(big.NewInt(math.MaxInt)) <= 0 }

// amount reads a number and its multiplier, as in "30k".
func (p rateParser) amount() (*big.Rat, error) {
	if !p.atNumber() {
		return nil, p.expected(`a positive number, as in "100/min" or "10/s burst 20"`)
	}
	n, err := p.number()
	if err != nil {
		return nil, err
	}
	switch {
	case p.word("k", "thousand"), p.joinedKilo():
		n.Mul(n, big.NewRat(1e3, 1))
	case p.word("m", "million"):
		n.Mul(n, big.NewRat(1e6, 1))
	case p.word("billion"):
		n.Mul(n, big.NewRat(1e9, 1))
	case p.word("b"):
		return nil, errors.New(`"b" could mean billion or bytes; spell it out`)
	}
	return n, nil
}

// joinedKilo consumes the k of "30ktpm" or "1kreq/s", but not that of "5kb/s".
func (p rateParser) joinedKilo() bool {
	word, ok := strings.CutPrefix(p.peek(isUnitRune), "k")
	_, per := rateShorthand(word)
	return ok && (per != 0 || unitName(word) == "" || unitName(word) == "tokens") && p.symbol("kK")
}

// measure reads what is counted and in what time.
func (p rateParser) measure() (unit string, per time.Duration, err error) {
	if p.word("tps") {
		return "", 0, errors.New(`"tps" could count transactions or tokens; write "/s" or "tokens/s"`)
	}
	word := p.peek(isUnitRune)
	if unit, per = rateShorthand(word); per != 0 {
		p.take(isUnitRune)
		return unit, per, nil
	}
	if !p.per() {
		if unit, err = p.unit(); err != nil {
			return "", 0, err
		}
		p.symbol(".") // "req. per minute"
		if !p.per() {
			return "", 0, p.expected(`a period, as in "10/s" or "10 tokens per minute"`)
		}
	}
	per, err = p.period()
	return unit, per, err
}

func (p rateParser) per() bool {
	return p.symbol("/") || p.word("per", "a", "an", "every", "each", "in")
}

func (p rateParser) unit() (string, error) {
	if unit, ok := p.quoted(); ok {
		return unit, nil
	}
	if p.peek(unicode.IsLetter) == "" {
		return "", p.expected(`a period, as in "10/s"`)
	}
	unit := p.take(isUnitRune)
	switch next := unitName(p.peek(isUnitRune)); {
	case unit == "x", unit == "p": // "10x a day", "10 p/s"
		return "", nil
	case unit == "api" && next == "" && p.take(isUnitRune) != "":
		return "", nil
	case (unit == "input" || unit == "output") && next == "tokens":
		p.take(isUnitRune)
		return unit + "-tokens", nil
	}
	return unitName(unit), nil
}

// period reads a unit of time, or a sum of lengths such as "1h30m".
func (p rateParser) period() (time.Duration, error) {
	if !p.atNumber() {
		return p.periodUnit()
	}
	sum := new(big.Rat)
	for p.atNumber() {
		n, err := p.number()
		if err != nil {
			return 0, err
		}
		p.symbol("-") // "15-minute window"
		size, err := p.periodUnit()
		if err != nil {
			return 0, err
		}
		sum.Add(sum, n.Mul(n, big.NewRat(int64(size), 1)))
	}
	switch {
	case sum.Sign() == 0 || !sum.IsInt():
		return 0, errors.New("the period must be a whole number of nanoseconds above zero")
	case !sum.Num().IsInt64():
		return 0, errors.New("the period is too long; the most is 292 years")
	}
	return time.Duration(sum.Num().Int64()), nil
}

func (p rateParser) periodUnit() (time.Duration, error) {
	if p.word("mo", "mon", "month", "months", "y", "yr", "year", "years") {
		return 0, errors.New(`months and years vary in length; give the period in days, as in "10/30d"`)
	}
	size := periodNamed(p.peek(unicode.IsLetter))
	if size == 0 {
		return 0, p.expected("a unit of time: ms, s, min, h, day or week")
	}
	p.take(unicode.IsLetter)
	return size, nil
}

// options reads the burst and the window, up to the end of the text.
func (p rateParser) options(r *Rate) error {
	for p.rest != "" {
		switch {
		case p.symbol(",;()."), p.word("with", "a", "window"):
		case r.Window == 0 && p.word("sliding", "rolling", "sliding-window"):
			r.Window = SlidingWindow
		case r.Window == 0 && p.word("fixed", "fixed-window"):
			r.Window = FixedWindow
		case r.Burst == 0 && p.word("burst"):
			_ = p.symbol("=:") || p.word("of")
			n, err := p.amount()
			if err != nil {
				return err
			}
			if !n.IsInt() || !fitsInt(n.Num()) {
				return errors.New("the burst must be a whole number that fits an int")
			}
			r.Burst = int(n.Num().Int64())
		case p.atNumber():
			return fmt.Errorf("%q looks like a second rate; give each rate on its own", p.rest)
		default:
			return p.expected(`the end, or one of "burst 20", "sliding" and "fixed"`)
		}
	}
	return nil
}

func (p rateParser) expected(what string) error {
	if p.rest == "" {
		return fmt.Errorf("expected %s", what)
	}
	return fmt.Errorf("at %q: expected %s", p.rest, what)
}
