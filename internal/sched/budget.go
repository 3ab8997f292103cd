package sched

import "math"

// A retryBudget keeps retries after faults to a share of a quota's calls, so that
// an outage is not amplified. It counts in parts of a retry, from the allowance
// that the zero value has.
type retryBudget int32

const (
	retryParts     = 10_000
	retryAllowance = 10 * retryParts // for a new quota
	retrySavings   = 40 * retryParts // more that a busy quota may save up
)

func (b *retryBudget) earn(perCall float64) {
	earned := retryBudget(min(perCall*retryParts, retryAllowance+retrySavings))
	*b = min(*b+earned, retrySavings)
}

func (b *retryBudget) spend(perCall float64) bool {
	switch {
	case math.IsInf(perCall, 1):
		return true
	case *b-retryParts < -retryAllowance:
		return false
	}
	*b -= retryParts
	return true
}
