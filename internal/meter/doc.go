// Package meter follows the quotas that a server reports in its headers, and holds
// calls so that none is sent into a spent one.
//
// Headers say what is left and when it resets, but not how it comes back. So a quota
// is first taken for a window, which gives nothing until its reset (window.go), and
// changes its mind only on readings that no window could have made (shape.go):
//
//   - If parts come back as our own calls grow old, it is a sliding log, and those
//     calls time it more finely than the rounded reset does (log.go).
//   - If it comes back continuously, calls go at the measured rate (refill.go).
//     If it is a few calls that slide over a second, they go at an even pace (even.go).
//   - If it falls by more than our calls explain, others draw on it too. We then take a
//     portion of a window (others.go), or steer a refill by its level (level.go).
//     If the reset is always near, that is too coarse, and the pace is left to refusals.
//   - If calls are served with nothing left, it is not enforced (unenforced.go).
//
// Exactly one of these times a quota's calls at any moment; see quota.state. Apart from
// that, the last of a quota is spent slowly, and a window whose end has cost calls is
// spent evenly (spread.go). Only the routes that report a quota wait for it (coverage.go).
//
// Nothing here reads the clock, waits or locks.
package meter
