package scope

// keptValues is how many values are remembered before the older ones make room.
const keptValues = 512

type featureValue struct {
	feature int32
	value   uint32
}

// sightings tells the values that have lately been seen twice. The zero value has seen none.
type sightings struct{ current, previous map[featureValue]bool }

func (s *sightings) note(v featureValue) {
	if s.current == nil || len(s.current) >= keptValues {
		s.current, s.previous = make(map[featureValue]bool), s.current
	}
	_, lately := s.current[v]
	_, earlier := s.previous[v]
	s.current[v] = lately || earlier
}

func (s *sightings) twice(v featureValue) bool { return s.current[v] || s.previous[v] }

// A recurrence tells the credentials and path segments that are used again from
// the rare ones, such as signatures and names. The zero value has seen none.
type recurrence struct {
	credentials sightings // apart, or the ids of other callers would push out one that is held
	segments    sightings
}

// note takes in a call as it is first sent.
func (r *recurrence) note(k *Kind) {
	if k.values[credential] != 0 {
		r.credentials.note(k.credential())
	}
	for f := firstSegment; f <= lastSegment && k.values[f] != 0; f++ {
		r.segments.note(r.segment(k, f))
	}
}

// rare returns the features in which k's value has been sent once at most.
func (r *recurrence) rare(k *Kind) featureSet {
	var set featureSet
	if k.values[credential] != 0 && !r.credentials.twice(k.credential()) {
		set |= 1 << credential
	}
	for f := firstSegment; f <= lastSegment && k.values[f] != 0; f++ {
		if !r.segments.twice(r.segment(k, f)) {
			set |= 1 << f
		}
	}
	return set
}

func (k *Kind) credential() featureValue { return featureValue{credential, k.values[credential]} }

// segment tells a segment on one route, or of one tenant, from the same of another. A job
// that reads and then writes each record still names each only in passing, and so does one
// that fetches the same dates for every tenant.
func (r *recurrence) segment(k *Kind, f int) featureValue {
	var context uint64
	switch {
	case k.ids.has(f):
		context = k.Route()
	case f == firstSegment:
		return featureValue{firstSegment, k.values[f]}
	default:
		context = mix(uint64(k.values[firstSegment]), uint64(k.values[method]))
	}
	if r.credentials.twice(k.credential()) {
		context = mix(context, uint64(k.values[credential]))
	}
	return featureValue{int32(f), k.values[f] ^ uint32(context)}
}
