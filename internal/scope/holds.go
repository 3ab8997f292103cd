package scope

import (
	"maps"
	"slices"

	"github.com/polite/polite/internal/mono"
)

// maxHolds bounds the holds that are told apart.
const maxHolds = 1024

// Holds are the waits that the server has given, each for the kinds of one
// [Name]. They are facts, so they outlast any guess at a limit's scope.
//
// The zero value has none.
type Holds struct {
	until  map[Name]mono.Time
	shapes []featureSet // of the names in until
	last   mono.Time    // when all have ended

	// Waits for which there was no room are held together, to the end of the longest.
	overflow      pattern
	overflowUntil mono.Time
}

// Add holds the calls of exactly kind k.
func (h *Holds) Add(k *Kind, until, now mono.Time) {
	if h.AddNamed(k.exact().name(), until, now) {
		return
	}
	if !h.overflowUntil.After(now) {
		h.overflow = k.exact()
	}
	h.overflow = h.overflow.join(k.exact())
	h.overflowUntil, h.last = max(h.overflowUntil, until), max(h.last, until)
}

// AddNamed holds the calls that belong to name, and reports whether there was room.
func (h *Holds) AddNamed(name Name, until, now mono.Time) bool {
	if !h.last.After(now) {
		*h = Holds{until: make(map[Name]mono.Time)}
	}
	if len(h.until) >= maxHolds && !h.overflowUntil.After(now) {
		maps.DeleteFunc(h.until, func(_ Name, until mono.Time) bool { return !until.After(now) })
	}
	old, known := h.until[name]
	if !known && len(h.until) >= maxHolds {
		return false
	}
	if !slices.Contains(h.shapes, name.fixed) {
		h.shapes = append(h.shapes, name.fixed)
	}
	h.until[name], h.last = max(old, until), max(h.last, until)
	return true
}

// Any reports whether some hold has yet to end.
func (h *Holds) Any(now mono.Time) bool { return h.last.After(now) }

// Find returns the longest hold on k. If there is none, until is now.
func (h *Holds) Find(k *Kind, now mono.Time) (name Name, until mono.Time) {
	until = now
	if !h.Any(now) {
		return name, until
	}
	if h.overflowUntil.After(now) && h.overflow.covers(k) {
		name, until = h.overflow.name(), h.overflowUntil
	}
	for _, fixed := range h.shapes {
		if n := k.exact().only(fixed).name(); h.until[n].After(until) {
			name, until = n, h.until[n]
		}
	}
	return name, until
}
