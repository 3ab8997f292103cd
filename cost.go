package polite

import (
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/ratetext"
)

// A Cost is what a call spends of one unit; see [Policy.Costs].
//
// It reads and writes itself as text, such as "100 units", or "5" for requests.
type Cost struct {
	// N is the amount, from 0 to 2^31-1.
	N int

	// Unit is what N counts, as in [Rate.Unit]. Empty means requests.
	Unit string
}

// String returns c as text that [Cost.UnmarshalText] reads back, provided that
// c is valid.
func (c Cost) String() string {
	return ratetext.FormatCost(limit.Amount{N: int64(c.N), Unit: c.Unit})
}

// MarshalText returns the text of [Cost.String], or an error if c is invalid.
func (c Cost) MarshalText() ([]byte, error) {
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("polite: cost: %w", err)
	}
	return []byte(c.String()), nil
}

// UnmarshalText reads a whole number and a unit, written as for [ParseRate]:
// "5", "100 units", "1,500 tokens", "2k input tokens". On an error c is unchanged.
func (c *Cost) UnmarshalText(text []byte) error {
	amount, err := ratetext.ParseCost(string(text))
	if err != nil {
		return fmt.Errorf("polite: %w", err)
	}
	parsed := Cost{N: int(amount.N), Unit: amount.Unit}
	if err := parsed.validate(); err != nil {
		return fmt.Errorf("polite: cost %q: %w", text, err)
	}
	*c = parsed
	return nil
}

func (c Cost) validate() error {
	if c.N < 0 || c.N > maxCost {
		return fmt.Errorf("field N is %d; it must be from 0 to %d", c.N, maxCost)
	}
	anyRate := PerSecond(1)
	anyRate.Unit = c.Unit
	return anyRate.validate()
}

// routeCosts is Policy.Costs made ready for use.
type routeCosts struct {
	routes *match.Routes
	costs  map[string]limit.Cost
}

// newRouteCosts returns errors that begin with the name of the field. rated are
// the units that the policy's rates count.
//
//nolint:staticcheck // field names are capitalized
func newRouteCosts(given map[string][]Cost, rated []string) (routeCosts, error) {
	patterns := slices.Sorted(maps.Keys(given))
	// The keys first: they are quoted below only once known to hold no secret.
	routes, err := match.NewRoutes(patterns)
	if err != nil {
		return routeCosts{}, fmt.Errorf("Costs: %w", err)
	}
	costs := make(map[string]limit.Cost, len(patterns))
	for _, pattern := range patterns {
		for i, c := range given[pattern] {
			if err := c.validate(); err != nil {
				return routeCosts{}, fmt.Errorf("Costs[%q][%d]: %w", pattern, i, err)
			}
			unit := ratetext.Unit(c.Unit)
			if !slices.Contains(rated, unit) && slices.Contains(rated, unit+"s") {
				unit += "s" // "1 unit" draws on "10000 units/day"
			}
			if _, twice := costs[pattern].Stated(unit); twice {
				return routeCosts{}, fmt.Errorf("Costs[%q][%d]: %v is a second cost in the same unit", pattern, i, Cost{c.N, unit})
			}
			costs[pattern] = costs[pattern].With(unit, int64(c.N))
		}
	}
	return routeCosts{routes, costs}, nil
}

// of returns the cost of req. What its context states, own, outranks its route's
// cost in the same unit.
func (r routeCosts) of(req *http.Request, own limit.Cost) limit.Cost {
	cost := r.costs[r.routes.Find(req)]
	for _, amount := range own {
		cost = cost.With(amount.Unit, amount.N)
	}
	return cost
}
