package scope

import (
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/mono"
)

const (
	// maxRoutes bounds the patterns that are set apart, and maxTracks the
	// counters whose readings are remembered.
	maxRoutes = 64
	maxTracks = 128

	// routeLapse is how long a route that is not called stays set apart, if its
	// room is wanted.
	routeLapse = 2 * time.Minute

	// Before a wait this long holds other kinds, they are tested anew: a counter
	// that they drew low may have been of a shorter window.
	longWait = 2 * time.Minute

	// erraticFor is how many readings prove nothing after one kind's have
	// contradicted each other, as those of a server with several nodes do.
	erraticFor = 200
)

// A Counter identifies one of the counters behind the quotas that a server
// reports. The zero value is the one that all calls draw on at first.
type Counter struct {
	routes *routeSet
	caller [2]uint32 // the model and the credential, where they have a counter each
	keyed  featureSet
}

// Name returns a name for the counter, which is zero for the zero Counter.
func (c Counter) Name() Name {
	if c == (Counter{}) {
		return Name{}
	}
	var p pattern
	if c.routes != nil {
		p = c.routes.first
	}
	p.values[model], p.values[credential] = c.caller[model], c.caller[credential]
	p.fixed |= c.keyed
	return p.name()
}

// A routeSet is the routes that share a counter other than the usual one.
type routeSet struct {
	first pattern // which names it
	low   users
}

// A route assigns the kinds of a pattern to a set, or with nil to the usual counter.
type route struct {
	pattern pattern
	set     *routeSet
	read    mono.Time
}

type trackKey struct {
	counter Counter
	bucket  uint32
}

// Counters learns which kinds a server counts together. All do, until the
// readings of two unlike calls conflict (track.go). Then either every
// model or credential gets a counter, or one of the two routes is set apart.
//
// The zero value has one counter.
type Counters struct {
	keyed    featureSet
	routes   []route // the first that covers a kind decides
	low      users   // of the usual counter
	erratic  int
	swayedBy featureSet // the ids that differed between the readings that made it so

	latest *track
	tracks map[trackKey]*track // nil while latest is the only one
}

// A Recount is what a report did to the counters.
type Recount struct {
	Split bool

	// After a split, what was known of the counter From holds for the counter To,
	// and New is the one that has begun, if any.
	From, To, New Counter

	// NewUser means that a kind is no longer Unseen, or others have become so.
	NewUser bool
}

// Divided reports whether there is more than one counter.
func (cs *Counters) Divided() bool { return cs.keyed != 0 || len(cs.routes) > 0 }

// Merge goes back to one counter. Its known users stay, unless they were callers with
// a counter each.
func (cs *Counters) Merge() {
	if cs.keyed != 0 {
		cs.low = users{}
	}
	*cs = Counters{low: cs.low}
}

// Find returns the counter of k. Where the server names k's bucket, that
// outranks any guess from the route.
func (cs *Counters) Find(k *Kind, named bool) Counter {
	c := Counter{keyed: cs.keyed}
	for f := range c.caller {
		if cs.keyed.has(f) {
			c.caller[f] = k.values[f]
		}
	}
	if r := cs.routeOf(k); r != nil && !named {
		c.routes = r.set
	}
	return c
}

func (cs *Counters) routeOf(k *Kind) *route {
	for i := range cs.routes {
		if cs.routes[i].pattern.covers(k) {
			return &cs.routes[i]
		}
	}
	return nil
}

// Unseen reports whether k is unlike all the calls that have been seen to
// draw on its counter when that was low, so that it may have another.
func (cs *Counters) Unseen(k *Kind, named bool) bool {
	doubtful := allFeatures &^ cs.keyed
	if named {
		doubtful &= callerFeatures
	}
	low := cs.lowUsers(cs.Find(k, named))
	return low.misses(k)&doubtful != 0
}

func (cs *Counters) lowUsers(c Counter) *users {
	if c.routes != nil {
		return &c.routes.low
	}
	return &cs.low
}

// Read takes in a report and its readings.
func (cs *Counters) Read(r *Report, readings []dialect.Reading) Recount {
	s := sampleOf(r, readings)
	named := r.Bucket != ""
	cs.erratic = max(0, cs.erratic-1)
	t := cs.track(trackKey{cs.Find(&r.Kind, named), hash(r.Bucket)})

	var change Recount
	if c := t.conflict(&s); c.features != 0 {
		change = cs.separate(t, c, named)
	}
	if change.Split {
		t = cs.track(trackKey{cs.Find(&r.Kind, named), t.key.bucket})
	}
	repeated := t.repeated
	t.add(&s)
	overtaken := s.admitted && s.sent.Before(t.spent.heard)
	telling := s.low() && !overtaken
	if telling && r.Wait > longWait && !t.spent.waiting(r.Heard) {
		t.spent, *cs.lowUsers(t.key.counter) = s, users{}
	}
	if (t.repeated&^repeated)&cs.swayedBy != 0 {
		cs.erratic = 0 // what seemed to be one kind may have been several
	}
	if route := cs.routeOf(&r.Kind); route != nil {
		route.read = r.Heard
	}
	change.NewUser = telling && cs.lowUsers(t.key.counter).add(&s, t.repeated)
	return change
}

// track returns the track for key, and makes it the latest.
func (cs *Counters) track(key trackKey) *track {
	switch {
	case cs.latest == nil:
		cs.latest = &track{key: key}
		return cs.latest
	case cs.latest.key == key:
		return cs.latest
	case cs.tracks == nil || len(cs.tracks) >= maxTracks && cs.tracks[key] == nil:
		cs.tracks = map[trackKey]*track{cs.latest.key: cs.latest}
	}
	if cs.tracks[key] == nil {
		cs.tracks[key] = &track{key: key}
	}
	cs.latest = cs.tracks[key]
	return cs.latest
}

// separate gives the samples of a conflict on t a counter each.
func (cs *Counters) separate(t *track, c conflict, named bool) Recount {
	s, other := c.later, c.earlier
	differences := s.kind.values.differences(&other.kind.values) & c.features
	usedOnce := s.kind.ids & other.kind.ids &^ t.repeated
	route := differences & routeFeatures &^ usedOnce
	if named {
		route = 0
	}
	routes, keyed := len(cs.routes), cs.keyed
	switch {
	case route == 0 && differences&callerFeatures == 0:
		cs.erratic, cs.swayedBy = erraticFor, differences
		return Recount{}
	case cs.erratic > 0:
		return Recount{}
	case differences.has(model) && s.kind.values[model] != 0 && other.kind.values[model] != 0:
		cs.keyed |= 1 << model
	case differences.has(credential) && (route == 0 || t.repeated.has(credential)):
		cs.keyed |= 1 << credential
	case route == 0:
		cs.keyed |= 1 << model
	case !cs.setApart(t, s, other, route):
		return Recount{}
	}
	change := cs.handOver(t, s.heard, named)
	switch {
	case cs.keyed != keyed:
		change.New = change.To
	case len(cs.routes) > routes && cs.routes[0].set != nil && cs.routes[0].set.first == cs.routes[0].pattern:
		change.New = change.To
		change.New.routes = cs.routes[0].set
	}
	return change
}

// handOver passes t's readings on to the counter that the latest now belongs to, or
// that was told to wait.
func (cs *Counters) handOver(t *track, now mono.Time, named bool) Recount {
	from, last := t.key, t.last
	if t.spent.waiting(now) {
		last = t.spent
	}
	to := cs.Find(&last.kind, named)
	*t = track{key: from, repeated: t.repeated}
	if to.keyed == from.counter.keyed { // a split by caller says nothing new of the routes
		*cs.lowUsers(from.counter) = users{}
	}
	heir := cs.track(trackKey{to, from.bucket})
	heir.last, heir.repeated = last, t.repeated
	if last.low() {
		cs.lowUsers(to).add(&last, t.repeated)
	}
	return Recount{Split: true, From: from.counter, To: to}
}
