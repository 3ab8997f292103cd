package ratetext

import (
	"regexp"
	"strings"

	"github.com/polite/polite/internal/limit"
)

var (
	// zoneText is a zone's name, or what people write in place of one.
	zoneText = regexp.MustCompile(`^(\pL|[+-]\d)[\pL\d/_+:-]*`)

	// plainZone is the text that can be nothing but a zone, even without "fixed".
	plainZone = regexp.MustCompile(`(?i)^(\pL+/|(utc|gmt|[a-z]{1,2}[sde]t|[ecmp]t)\b)`)

	optionWord = regexp.MustCompile(`(?i)^(burst|sliding|rolling|fixed|window|time|timezone)\b`)
	letters    = regexp.MustCompile(`\pL+`)
)

// zoneFiller consumes a word of "resets at midnight in the time zone" or "tz=".
func (p parser) zoneFiller() bool {
	if !p.word("reset", "resets", "at", "midnight", "in", "the", "time", "zone", "timezone", "tz") {
		return false
	}
	p.symbol("=:")
	return true
}

func (p parser) atZone(kind limit.Kind) bool {
	return plainZone.MatchString(p.rest) ||
		kind == limit.Fixed && zoneText.MatchString(p.rest) && !optionWord.MatchString(p.rest)
}

// zone reads a zone's name, in any letter case and with spaces for underscores.
// It must follow atZone.
func (p parser) zone() (string, error) {
	name := zoneText.FindString(p.rest)
	p.skip(len(name))
	if strings.EqualFold(name, limit.UTC) || strings.EqualFold(name, "GMT") {
		return limit.UTC, nil
	}
	for strings.Contains(name, "/") && p.atZone(limit.Fixed) && !plainZone.MatchString(p.rest) {
		word := zoneText.FindString(p.rest)
		p.skip(len(word))
		name += "_" + word
	}
	// The usual spelling comes first, since some file systems would take any.
	if usual := letters.ReplaceAllStringFunc(name, spellInZone); limit.CheckZone(usual) == nil {
		return usual, nil
	}
	return name, limit.CheckZone(name)
}

// spellInZone returns a word in the letter case that the names of zones give it.
func spellInZone(word string) string {
	for _, odd := range [...]string{"US", "GMT", "UTC", "au", "es", "of", "McMurdo", "DumontDUrville"} {
		if strings.EqualFold(word, odd) {
			return odd
		}
	}
	return strings.ToUpper(word[:1]) + strings.ToLower(word[1:])
}
