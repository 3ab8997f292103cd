package scope

import (
	"maps"
	"slices"
	"time"

	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/pace"
)

const (
	// maxHolds bounds the holds that are told apart.
	maxHolds = 1024

	// probeWithin is how long a hold's calls stay together after it, so that one
	// probes for all.
	probeWithin = 5 * time.Second
)

// A hold is a wait that the server has given for the kinds of one Name.
type hold struct {
	name  Name
	until mono.Time
	pacer *pacer // nil while other pacers enforce the wait
}

func (h *hold) over(now mono.Time) bool {
	return !h.until.After(now) && (h.pacer == nil || !h.pacer.Probing() || now.Sub(h.until) > probeWithin)
}

// holds are facts, so they outlast any guess at a limit's scope. The zero value
// has none.
type holds struct {
	byName map[Name]*hold
	shapes []featureSet // of those names
}

// add holds the calls that belong to name, if there is room.
func (hs *holds) add(name Name, until mono.Time) {
	h := hs.byName[name]
	if h == nil {
		if len(hs.byName) >= maxHolds {
			return
		}
		if hs.byName == nil {
			hs.byName = make(map[Name]*hold)
		}
		if !slices.Contains(hs.shapes, name.fixed) {
			hs.shapes = append(hs.shapes, name.fixed)
		}
		h = &hold{name: name}
		hs.byName[name] = h
	}
	h.until = max(h.until, until)
}

// find returns the longest hold on k, or nil.
func (hs *holds) find(k *Kind, now mono.Time) *hold {
	var longest *hold
	for _, fixed := range hs.shapes {
		h := hs.byName[k.exact().only(fixed).name()]
		if h != nil && !h.over(now) && (longest == nil || h.until.After(longest.until)) {
			longest = h
		}
	}
	return longest
}

// enforcer returns a pacer that makes calls sit out h.
func (h *hold) enforcer(o *gate.Options, now mono.Time) *pacer {
	if h.pacer == nil {
		h.pacer = &pacer{Pacer: pace.New(o), id: ID{Scope: h.name.String()}}
	}
	if h.until.After(now) && h.pacer.PausedUntil().Before(h.until) {
		h.pacer.Pause(h.until, now)
	}
	return h.pacer
}

// lapse forgets the holds that are over.
func (hs *holds) lapse(now mono.Time) {
	maps.DeleteFunc(hs.byName, func(_ Name, h *hold) bool { return h.over(now) })
	if len(hs.byName) == 0 {
		*hs = holds{}
	}
}
