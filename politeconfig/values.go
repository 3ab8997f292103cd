package politeconfig

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/polite/polite"
)

var (
	decimal   = regexp.MustCompile(`^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$`)
	thousands = regexp.MustCompile(`^[1-9]\d{0,2}([,_' \x{a0}\x{202f}]\d{3})+$`)
	notDigit  = regexp.MustCompile(`\D`)

	// Whether 1.000 is one or a thousand depends on who wrote it.
	pointOrThousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`)

	headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$") // RFC 9110, section 5.6.2
	shortWord  = regexp.MustCompile(`^\pL{1,9}$`)
)

// errZero is for a value that the core would take for "not set".
var errZero = errors.New("0 has more than one meaning; give a value above 0, or leave the setting out for the default")

func parseDecimal(text string) (float64, bool) {
	x, err := strconv.ParseFloat(text, 64)
	return x, err == nil && decimal.MatchString(text)
}

func readCount(n node) (int, error) {
	text := n.text()
	if thousands.MatchString(text) {
		text = notDigit.ReplaceAllString(text, "")
	}
	x, ok := parseDecimal(text)
	switch {
	case !ok || x < 0 || x > math.MaxInt32 || x != math.Trunc(x) || pointOrThousands.MatchString(text):
		return 0, n.isNot("a whole number from 1 to 2147483647")
	case x == 0:
		return 0, n.errorf("%w", errZero)
	}
	return int(x), nil
}

func readShare(n node) (float64, error) {
	text, isPercent := strings.CutSuffix(n.text(), "%")
	x, ok := parseDecimal(strings.TrimFunc(text, isBlank))
	if !ok || x < 0 {
		return 0, n.isNot("a share such as 0.2 or 20%")
	}
	if isPercent {
		x /= 100
	}
	return x, nil
}

func readPositiveShare(n node) (float64, error) {
	share, err := readShare(n)
	if err == nil && share == 0 {
		return 0, n.errorf("%w", errZero)
	}
	return share, err
}

func readShareOrNone(n node) (float64, error) {
	share, err := orNegative(readShare, "none", "off", "false")(n)
	if err == nil && share == 0 {
		return -1, nil
	}
	return share, err
}

// readDuration reads a length of time as the period of a rate, so that the two
// are spelled alike: 90s, 1h30m, "5 minutes", "1 day".
func readDuration(n node) (time.Duration, error) {
	text := n.text()
	if _, isNumber := parseDecimal(text); isNumber {
		return 0, n.errorf("%s has no unit; write one such as ms, s, m or h after it", n.quotedValue())
	}
	if d, err := time.ParseDuration(text); err == nil && d == 0 {
		return 0, n.errorf("%w", errZero)
	}
	rate, err := polite.ParseRate("1/" + text)
	isPeriodAlone := err == nil && rate == polite.Rate{N: 1, Per: rate.Per}
	if !isPeriodAlone || !strings.ContainsAny(text, "0123456789") {
		return 0, n.isNot("a duration such as 250ms, 90s or 1h30m")
	}
	return rate.Per, nil
}

type number interface{ int | float64 | time.Duration }

func orUnlimited[T number](read func(node) (T, error)) func(node) (T, error) {
	return orNegative(read, "unlimited", "no limit", "no cap")
}

// orNegative lets one of words stand for what a negative value means in Go.
func orNegative[T number](read func(node) (T, error), words ...string) func(node) (T, error) {
	return func(n node) (T, error) {
		if text := n.text(); n.says(words...) || text == "-1" || text == "-1s" {
			return -1, nil
		}
		value, err := read(n)
		if err != nil {
			return 0, fmt.Errorf("%w (%q is also allowed)", err, words[0])
		}
		return value, nil
	}
}

func readBool(n node) (bool, error) {
	switch {
	case n.says("true", "yes", "on"):
		return true, nil
	case n.says("false", "no", "off"):
		return false, nil
	}
	return false, n.isNot("true or false")
}

type choice[T any] struct {
	word  string
	value T
}

// oneOf reads a mode by its word, or by its constant's name, which has goPrefix.
func oneOf[T any](goPrefix string, choices ...choice[T]) func(node) (T, error) {
	return func(n node) (mode T, err error) {
		var words []string
		for _, c := range choices {
			// Tools that keep to YAML 1.1 rewrite off as false.
			if n.says(c.word, goPrefix+c.word) || c.word == "off" && n.says("false") {
				return c.value, nil
			}
			words = append(words, c.word)
		}
		// "keys" invites an API key, of any length.
		if !shortWord.MatchString(n.text()) {
			return mode, n.errorf("expected %s", either(words))
		}
		return mode, n.isNot(either(words))
	}
}

func readName(n node) (string, error) {
	if n.Kind != yaml.ScalarNode {
		return "", n.isNot("a name")
	}
	return n.text(), nil
}

// readHeaderName quotes nothing, since the usual mistake is a whole header.
func readHeaderName(n node) (string, error) {
	if !headerName.MatchString(n.text()) {
		return "", n.errorf("expected the name of a header, without its value")
	}
	return n.text(), nil
}

// readList returns an empty list for none, which overrides an inherited one.
func readList[T any](n node, read func(node) (T, error)) ([]T, error) {
	list := []T{}
	for _, item := range n.items() {
		if item.isNull() || n.says("none") {
			continue
		}
		value, err := read(item)
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	return list, nil
}

func readStatuses(n node) ([]int, error) {
	return readList(n, func(n node) (int, error) {
		status, err := readCount(n)
		if err != nil || status > 999 {
			return 0, n.isNot("a status code; write several as [502, 503]")
		}
		return status, nil
	})
}

func readRates(n node) ([]polite.Rate, error) {
	return readList(n, func(n node) (polite.Rate, error) {
		rate, err := polite.ParseRate(n.text())
		switch {
		case err == nil:
			return rate, nil
		case n.Kind != yaml.ScalarNode || n.mayBeSecret():
			return rate, n.isNot(`a rate such as "100/min" or "10/s burst 20"`)
		}
		return rate, n.errorf("%s", strings.TrimPrefix(err.Error(), "polite: "))
	})
}
