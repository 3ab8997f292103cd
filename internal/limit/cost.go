package limit

import "slices"

// Requests is the unit that counts calls.
const Requests = ""

// An Amount is a quantity of one unit.
type Amount struct {
	Unit string
	N    int64
}

// A Cost is what a call spends, in each unit at most once. The nil Cost is one
// request and nothing else. A Cost is never changed once made.
type Cost []Amount

// Of returns the cost in unit.
func (c Cost) Of(unit string) int64 {
	if n, ok := c.Stated(unit); ok || unit != Requests {
		return n
	}
	return 1
}

// Stated returns the cost in unit, and whether c names that unit.
func (c Cost) Stated(unit string) (int64, bool) {
	for _, a := range c {
		if a.Unit == unit {
			return a.N, true
		}
	}
	return 0, false
}

// Within reports whether c is no more than most in any unit.
func (c Cost) Within(most Cost) bool {
	return c.Of(Requests) <= most.Of(Requests) &&
		!slices.ContainsFunc(c, func(a Amount) bool { return a.N > most.Of(a.Unit) })
}

// With returns a copy of c that costs n in unit.
func (c Cost) With(unit string, n int64) Cost {
	others := slices.DeleteFunc(slices.Clone(c), func(a Amount) bool { return a.Unit == unit })
	return append(others, Amount{unit, n})
}

// A Tally is the total cost of a changing set of calls.
type Tally struct {
	calls  int64
	stated []stated
}

// stated totals the calls that name one unit.
type stated struct {
	Amount
	calls int64
}

// Add counts a call in.
func (t *Tally) Add(c Cost) { t.count(c, 1) }

// Remove counts a call out.
func (t *Tally) Remove(c Cost) { t.count(c, -1) }

func (t *Tally) count(c Cost, sign int64) {
	t.calls += sign
	for _, a := range c {
		i := t.index(a.Unit)
		if i < 0 {
			i, t.stated = len(t.stated), append(t.stated, stated{Amount: Amount{Unit: a.Unit}})
		}
		t.stated[i].N += sign * a.N
		if t.stated[i].calls += sign; t.stated[i].calls == 0 {
			t.stated = slices.Delete(t.stated, i, i+1)
		}
	}
}

func (t *Tally) index(unit string) int {
	return slices.IndexFunc(t.stated, func(s stated) bool { return s.Unit == unit })
}

// Calls returns the number of calls.
func (t *Tally) Calls() int { return int(t.calls) }

// Of returns the total in unit, where a call that does not name it costs unstated.
func (t *Tally) Of(unit string, unstated int64) int64 {
	if i := t.index(unit); i >= 0 {
		return t.stated[i].N + (t.calls-t.stated[i].calls)*unstated
	}
	return t.calls * unstated
}
