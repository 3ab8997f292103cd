package match

// Shape returns a hash of a method and a path in which every segment that holds
// a digit counts as the same, so that calls which differ in an id have one shape.
// It is never 0.
func Shape(method, path string) uint64 {
	const offset, prime = 14695981039346656037, 1099511628211 // FNV-1a
	hash := uint64(offset)
	for i := range len(method) {
		hash = (hash ^ uint64(method[i])) * prime
	}
	before, isID := hash, false // of the current segment
	for i := range len(path) {
		switch c := path[i]; {
		case c == '/':
			hash = (hash ^ '/') * prime
			before, isID = hash, false
		case '0' <= c && c <= '9':
			hash, isID = before*prime, true
		case !isID:
			hash = (hash ^ uint64(c)) * prime
		}
	}
	return hash | 1
}
