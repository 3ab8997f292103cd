// Package scope works out which of a host's calls a limit covers, and owns the
// learners that follow each limit. A [Router] gives each call a [Route] through them.
//
// A call's [Kind] is all that a server could go by: its credential, model, method and
// path. The server rarely says which of those matter, so there are two inferences.
//
// From refusals (groups.go): a group is the kinds that have been refused, and has one
// pacer. It covers only values that have themselves been refused, until several that are
// each used or refused only once, as ids, signatures and the callers under a ban are,
// show that any value would be. Every other call goes to find out. A group is divided
// (split.go) when a call is admitted while the group's would certainly be refused, or when
// a count shows that the refusals keep to some callers or routes (count.go). Until then its
// credentials take turns. It lapses once it no longer slows a call.
//
// From readings (counters.go): all calls draw on one counter, with one meter, until two
// readings conflict (track.go, burst.go). Then each model or credential gets a counter, or
// a route is set apart. A bucket that the server names outranks that (buckets.go).
//
// Both are guesses. A wait is a fact, so it binds calls just like the one that got it
// however the groups change (holds.go).
//
// Nothing here reads the clock, waits or locks, and only hashes are kept.
package scope
