package ratetext

import (
	"fmt"
	"strconv"
	"time"

	"github.com/polite/polite/internal/limit"
)

// Format returns text that Parse reads back as r.
func Format(r limit.Rule) string {
	text := strconv.FormatInt(r.N, 10)
	switch {
	case r.Unit == "":
	case isPlainUnit(r.Unit):
		text += " " + r.Unit
	default:
		text += " " + strconv.Quote(r.Unit)
	}
	switch r.Months {
	case 0:
		text += "/" + periodText(r.Per)
	case 1:
		text += "/month"
	default:
		text += fmt.Sprintf("/%d months", r.Months)
	}
	if r.Burst != 0 {
		text += " burst " + strconv.FormatInt(r.Burst, 10)
	}
	switch r.Kind {
	case limit.Sliding:
		text += " sliding"
	case limit.Fixed:
		text += " fixed"
	}
	if r.Zone != "" {
		text += " " + r.Zone
	}
	return text
}

// isPlainUnit reports whether unit is read back as itself without quotes.
func isPlainUnit(unit string) bool {
	r, err := Parse("1 " + unit + "/s")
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
