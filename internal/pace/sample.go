package pace

import "math"

// unlikely is the surprise, in nats, beyond which an event is not put down to luck.
// It is about one chance in a thousand.
const unlikely = 7

// longRow reports whether n in a row are too many for this chance of each.
func longRow(n int, chance float64) bool {
	return sample{float64(n), float64(n)}.surprise(chance) >= unlikely
}

// A sample is some attempts, and how many of them were turned away.
type sample struct{ all, bad float64 }

func (s *sample) add(bad bool) {
	if s.all++; bad {
		s.bad++
	}
}

func (s sample) share() float64 { return s.bad / max(1, s.all) }

// surprise returns, in nats, how much better s is explained by its own share than by chance.
func (s sample) surprise(chance float64) float64 {
	term := func(n, p float64) float64 {
		if n == 0 {
			return 0
		}
		return n * math.Log(n/s.all/p)
	}
	return term(s.bad, chance) + term(s.all-s.bad, 1-chance)
}
