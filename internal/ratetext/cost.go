package ratetext

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/polite/polite/internal/limit"
)

// ParseCost reads an amount with no period, such as "100 units". Its errors
// quote the text, unless that is too long.
func ParseCost(text string) (limit.Amount, error) {
	if len(text) > MaxText {
		return limit.Amount{}, fmt.Errorf(`cost is %d bytes long, and the most is %d; write one such as "100 units"`, len(text), MaxText)
	}
	a, err := parser{newScanner(text)}.cost()
	if err != nil {
		return limit.Amount{}, fmt.Errorf("cost %q: %w", text, err)
	}
	return a, nil
}

func (p parser) cost() (limit.Amount, error) {
	if !p.atNumber() {
		return limit.Amount{}, p.expected(`a number of 0 or more, as in "5" or "100 units"`)
	}
	n, err := p.amount()
	if err != nil {
		return limit.Amount{}, err
	}
	if !n.IsInt() || !fitsInt(n.Num()) {
		return limit.Amount{}, errors.New("the amount must be a whole number that fits an int")
	}
	a := limit.Amount{N: n.Num().Int64()}
	if p.peek(unicode.IsLetter) != "" || strings.Count(p.rest, `"`) == 2 && p.rest[0] == '"' {
		if a.Unit, err = p.unit(); err != nil {
			return limit.Amount{}, err
		}
	}
	if p.rest != "" {
		return limit.Amount{}, p.expected(`the end; a cost is one amount and its unit, as in "100 units"`)
	}
	return a, nil
}

// FormatCost returns text that ParseCost reads back as a.
func FormatCost(a limit.Amount) string {
	n := strconv.FormatInt(a.N, 10)
	if a.Unit == "" {
		return n
	}
	if read, err := ParseCost("1 " + a.Unit); err == nil && read.Unit == a.Unit {
		return n + " " + a.Unit
	}
	return n + " " + strconv.Quote(a.Unit)
}
