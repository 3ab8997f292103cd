// Package ratetext reads and writes rates as people type them, such as "100/min".
package ratetext

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"time"
	"unicode"

	"github.com/polite/polite/internal/limit"
)

// MaxText is the longest text that Parse reads.
const MaxText = 256

// Parse reads a rate. Its errors quote the text, unless that is too long.
func Parse(text string) (limit.Rule, error) {
	if len(text) > MaxText {
		return limit.Rule{}, fmt.Errorf(`rate is %d bytes long, and the most is %d; write one such as "100/min"`, len(text), MaxText)
	}
	r, err := parser{newScanner(text)}.rate()
	if err != nil {
		return limit.Rule{}, fmt.Errorf("rate %q: %w", text, err)
	}
	return r, nil
}

// shorthand expands a word such as "rps" or "tpm". Per is 0 if it is none.
func shorthand(word string) (unit string, per time.Duration) {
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

// A parser reads: amount (shorthand | [unit] "/" period) {option}.
type parser struct{ *scanner }

func (p parser) rate() (limit.Rule, error) {
	n, err := p.amount()
	if err != nil {
		return limit.Rule{}, err
	}
	r, err := p.measure()
	if err != nil {
		return limit.Rule{}, err
	}
	if err := p.options(&r); err != nil {
		return limit.Rule{}, err
	}

	// a/b in one period is a in b periods.
	per := new(big.Int).Mul(big.NewInt(int64(r.Per)), n.Denom())
	switch {
	case n.Sign() == 0:
		return limit.Rule{}, errors.New("an amount of 0 would let nothing through; for no limit, leave the rate out")
	case !fitsInt(n.Num()) || !per.IsInt64():
		return limit.Rule{}, errors.New("the amount is too large or has too many decimals; use fewer digits")
	case r.Kind != limit.Bucket && !n.IsInt():
		return limit.Rule{}, errors.New(`a window holds a whole number; lengthen the period, as in "5/2s"`)
	}
	r.N, r.Per = n.Num().Int64(), time.Duration(per.Int64())
	return r, nil
}

func fitsInt(n *big.Int) bool { return n.Cmp(big.NewInt(math.MaxInt)) <= 0 }

// amount reads a number and its multiplier, as in "30k".
func (p parser) amount() (*big.Rat, error) {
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
func (p parser) joinedKilo() bool {
	word, ok := strings.CutPrefix(p.peek(InUnit), "k")
	_, per := shorthand(word)
	return ok && (per != 0 || Unit(word) == "" || Unit(word) == "tokens") && p.symbol("kK")
}

// measure reads what is counted and in what time.
func (p parser) measure() (limit.Rule, error) {
	if p.word("tps") {
		return limit.Rule{}, errors.New(`"tps" could count transactions or tokens; write "/s" or "tokens/s"`)
	}
	if unit, per := shorthand(p.peek(InUnit)); per != 0 {
		p.take(InUnit)
		return limit.Rule{Unit: unit, Per: per}, nil
	}
	var unit string
	if !p.per() {
		var err error
		if unit, err = p.unit(); err != nil {
			return limit.Rule{}, err
		}
		p.symbol(".") // "req. per minute"
		if !p.per() {
			return limit.Rule{}, p.expected(`a period, as in "10/s" or "10 tokens per minute"`)
		}
	}
	r, err := p.period()
	r.Unit = unit
	return r, err
}

func (p parser) per() bool {
	return p.symbol("/") || p.word("per", "a", "an", "every", "each", "in")
}

func (p parser) unit() (string, error) {
	if unit, ok := p.quoted(); ok {
		return unit, nil
	}
	if p.peek(unicode.IsLetter) == "" {
		return "", p.expected(`a period, as in "10/s"`)
	}
	unit := p.take(InUnit)
	switch next := Unit(p.peek(InUnit)); {
	case unit == "x", unit == "p": // "10x a day", "10 p/s"
		return "", nil
	case unit == "api" && next == "" && p.take(InUnit) != "":
		return "", nil
	case (unit == "input" || unit == "output") && next == "tokens":
		p.take(InUnit)
		return unit + "-tokens", nil
	}
	return Unit(unit), nil
}

// options reads the burst, the window and its zone, up to the end of the text.
func (p parser) options(r *limit.Rule) error {
	for p.rest != "" {
		switch {
		case p.symbol(",;()."), p.word("with", "a", "window"):
		case r.Kind == limit.Bucket && p.word("sliding", "rolling", "sliding-window"):
			r.Kind = limit.Sliding
		case r.Kind != limit.Sliding && p.word("fixed", "fixed-window"):
			r.Kind = limit.Fixed
		case r.Burst == 0 && p.word("burst"):
			_ = p.symbol("=:") || p.word("of")
			n, err := p.amount()
			if err != nil {
				return err
			}
			if !n.IsInt() || !fitsInt(n.Num()) {
				return errors.New("the burst must be a whole number that fits an int")
			}
			r.Burst = n.Num().Int64()
		case r.Kind == limit.Fixed && p.zoneFiller():
		case r.Zone == "" && p.atZone(r.Kind):
			var err error
			if r.Zone, err = p.zone(); err != nil {
				return err
			}
		case p.atNumber():
			return fmt.Errorf("%q looks like a second rate; give each rate on its own", p.rest)
		default:
			return p.expected(`the end, or one of "burst 20", "sliding" and "fixed"`)
		}
	}
	return nil
}

func (p parser) expected(what string) error {
	if p.rest == "" {
		return fmt.Errorf("expected %s", what)
	}
	return fmt.Errorf("at %q: expected %s", p.rest, what)
}
