package politeconfig

// This file reads the settings that name calls by a pattern, such as "GET /search".

import (
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/polite/polite"
)

func readRoutes(n node) (map[string][]polite.Rate, error) {
	return readByPattern(n, readRates, func(routes map[string][]polite.Rate) polite.Policy { return polite.Policy{Routes: routes} })
}

func readCosts(n node) (map[string][]polite.Cost, error) {
	return readByPattern(n, readCostList, func(costs map[string][]polite.Cost) polite.Policy { return polite.Policy{Costs: costs} })
}

// readByPattern reads a value for each pattern. policyOf puts them where the core checks them.
func readByPattern[T any](n node, read func(node) (T, error), policyOf func(map[string]T) polite.Policy) (map[string]T, error) {
	if n.says("none") {
		return map[string]T{}, nil
	}
	entries, err := n.entries(verbatim)
	if err != nil {
		return nil, err
	}
	if err := checkRouteCount(n, len(entries)); err != nil {
		return nil, err
	}
	values, err := readValues(entries, read)
	if err != nil {
		return nil, err
	}
	return values, checkTogether(entries, func(some []entry) polite.Config {
		return polite.Config{Default: policyOf(only(values, some))}
	})
}

func checkRouteCount(n node, count int) error {
	if count > maxRoutes {
		return n.errorf("there are %d routes, and the most is %d", count, maxRoutes)
	}
	return nil
}

var splitThousands = regexp.MustCompile(`^\d{1,3},\d{3}(\D|$)`)

func readCostList(n node) ([]polite.Cost, error) {
	items := n.items()
	for i, next := range items[min(1, len(items)):] {
		// YAML reads [1,500 tokens] as two costs, which would both be valid.
		item := items[i]
		adjacent := next.Line == item.Line && next.Column == item.Column+len(item.Value)+len(",")
		if adjacent && splitThousands.MatchString(item.Value+","+next.Value) {
			return nil, item.errorf("a comma in a list begins a new cost; write the number without it, or put a space after it")
		}
	}
	return readList(n, func(n node) (cost polite.Cost, err error) {
		err = cost.UnmarshalText([]byte(n.text()))
		switch {
		case err == nil:
			return cost, nil
		case n.Kind != yaml.ScalarNode || n.mayBeSecret():
			return cost, n.isNot(`a cost such as "5" or "100 units"`)
		}
		return cost, n.errorf("%s", strings.TrimPrefix(err.Error(), "polite: "))
	})
}

var severalPatterns = regexp.MustCompile(`/.*([,;]\s*|\s)(\pL+\s+)?/`)

func readPatterns(n node) ([]string, error) {
	if err := checkRouteCount(n, len(n.items())); err != nil {
		return nil, err
	}
	return readList(n, func(n node) (string, error) {
		switch {
		case !strings.Contains(n.text(), "/"):
			return "", n.errorf(`expected a pattern such as "POST /search", or a list of them`)
		case severalPatterns.MatchString(n.text()):
			return "", n.errorf("this looks like several patterns; write them as [POST /a, POST /b]")
		}
		if err := check(polite.Config{Default: polite.Policy{SafeRetry: []string{n.text()}}}); err != nil {
			return "", n.errorf("%w", err)
		}
		return n.text(), nil
	})
}
