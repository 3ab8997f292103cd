package scope

// keptValues is how many values are remembered before the older ones make room.
const keptValues = 512

type featureValue struct {
	feature int32
	value   uint32
}

// valueOf tells a segment on one route from the same on another, since a job that reads
// and then writes each record still names each only in passing.
func (k *Kind) valueOf(f int) featureValue {
	var route uint64
	switch {
	case k.values[f] == 0, f <= firstSegment && !k.ids.has(f):
		return featureValue{int32(f), k.values[f]}
	case k.ids.has(f):
		route = k.Route()
	default:
		route = mix(uint64(k.values[firstSegment]), uint64(k.values[method]))
	}
	return featureValue{int32(f), max(1, k.values[f]^uint32(route))}
}

// A recurrence tells the credentials and path segments that are used again from
// the rare ones, such as signatures and names. The zero value has seen none.
type recurrence struct {
	current, previous map[featureValue]bool // true once it has been seen twice
}

// note takes in a call as it is first sent.
func (r *recurrence) note(k *Kind) {
	if r.current == nil || len(r.current) >= keptValues {
		r.current, r.previous = make(map[featureValue]bool), r.current
	}
	for f := credential; f <= lastSegment; f++ {
		if v := k.valueOf(f); v.value != 0 {
			_, lately := r.current[v]
			_, earlier := r.previous[v]
			r.current[v] = lately || earlier
		}
	}
}

// rare returns the features in which k's value has been sent once at most.
func (r *recurrence) rare(k *Kind) featureSet {
	var set featureSet
	for f := credential; f <= lastSegment; f++ {
		if v := k.valueOf(f); v.value != 0 && !r.current[v] && !r.previous[v] {
			set |= 1 << f
		}
	}
	return set
}
