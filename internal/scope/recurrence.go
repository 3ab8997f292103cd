package scope

const (
	// recurring is how often a value must have been seen to have a limit of its
	// own. Ids and signatures that are used once never do.
	recurring = 3

	// generation is how many values are counted before the older ones make room.
	generation = 256
)

// An occasion is when a call's values are counted. A call may never be admitted,
// or may have arrived before there were groups, so neither is enough alone.
type occasion int

const (
	onArrival occasion = iota
	onAdmission
	occasions
)

type valueKey struct {
	feature int32
	value   uint32
}

// A recurrence counts the values in recent calls. The zero value has seen none.
type recurrence struct {
	current, previous map[valueKey][occasions]uint8
	tenants           int // credentials that have arrived twice
}

func (r *recurrence) note(k *Kind, o occasion) {
	if r.current == nil || len(r.current) >= generation {
		r.current, r.previous = make(map[valueKey][occasions]uint8), r.current
	}
	for f := credential; f <= lastSegment; f++ {
		if k.values[f] == 0 {
			continue
		}
		key := valueKey{int32(f), k.values[f]}
		counts := r.counts(key)
		counts[o] = min(counts[o]+1, recurring)
		r.current[key] = counts
		if f == credential && o == onArrival && counts[o] == 2 {
			r.tenants++
		}
	}
}

func (r *recurrence) counts(key valueKey) [occasions]uint8 {
	if counts, ok := r.current[key]; ok {
		return counts
	}
	return r.previous[key]
}

// recurs reports whether k's value of a feature could have a limit of its own.
func (r *recurrence) recurs(k *Kind, feature int) bool {
	// Where several credentials are used again, none is taken for a signature.
	if feature == model || feature == method || k.values[feature] == 0 || feature == credential && r.tenants > 1 {
		return true
	}
	counts := r.counts(valueKey{int32(feature), k.values[feature]})
	return max(counts[onArrival], counts[onAdmission]) >= recurring
}
