package scope

// keptValues is how many values are remembered before the older ones make room.
const keptValues = 512

type featureValue struct {
	feature int32
	value   uint32
}

// sightings tells the values that have lately been seen twice. The zero value has seen none.
type sightings struct{ current, previous map[featureValue]bool }

// note takes in v, and reports whether it has been seen before.
func (s *sightings) note(v featureValue) bool {
	_, lately := s.current[v]
	_, earlier := s.previous[v]
	s.mark(v, lately || earlier)
	return lately || earlier
}

func (s *sightings) mark(v featureValue, twice bool) {
	if s.current == nil || len(s.current) >= keptValues {
		s.current, s.previous = make(map[featureValue]bool), s.current
	}
	s.current[v] = twice
}

func (s *sightings) twice(v featureValue) bool { return s.current[v] || s.previous[v] }

// A recurrence tells the credentials and path segments that are used again from
// the rare ones, such as signatures and names. The zero value has seen none.
type recurrence struct {
	credentials sightings // apart, or the ids of other callers would push out one that is held
	segments    sightings
}

// note takes in a call as it is first sent. A segment recurs once one tenant has used it
// twice, since a job may fetch the same dates or names for each. New credentials count as
// one tenant, since they may be signatures.
func (r *recurrence) note(k *Kind) {
	var tenant uint32
	if k.values[credential] != 0 && r.credentials.note(k.credential()) {
		tenant = k.values[credential]
	}
	for f := firstSegment; f <= lastSegment && k.values[f] != 0; f++ {
		v := k.segment(f)
		if r.segments.twice(v) || r.segments.note(featureValue{v.feature, v.value ^ tenant}) {
			r.segments.mark(v, true)
		}
	}
}

// rare returns the features in which k's value has been sent once at most.
func (r *recurrence) rare(k *Kind) featureSet {
	var set featureSet
	if k.values[credential] != 0 && !r.credentials.twice(k.credential()) {
		set |= 1 << credential
	}
	for f := firstSegment; f <= lastSegment && k.values[f] != 0; f++ {
		if !r.segments.twice(k.segment(f)) {
			set |= 1 << f
		}
	}
	return set
}

func (k *Kind) credential() featureValue { return featureValue{credential, k.values[credential]} }

// segment tells one on a route from the same on another, since a job that reads and then
// writes each record still names each only in passing.
func (k *Kind) segment(f int) featureValue {
	var route uint64
	switch {
	case k.ids.has(f):
		route = k.Route()
	case f > firstSegment:
		route = mix(uint64(k.values[firstSegment]), uint64(k.values[method]))
	}
	return featureValue{int32(f), k.values[f] ^ uint32(route)}
}
