package scope

import (
	"cmp"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"
)

const (
	keptRoutes    = 1536 // entries in each of the two generations
	maxDepth      = 12   // prefixes remembered of one path
	maxBucketName = 256  // a longer name counts as none
	quorum        = 3    // distinct children that let a prefix speak for more
)

// Buckets remembers which server-named bucket a route belongs to, and infers
// it for a route that is new, so that a job over ever-new ids is recognised.
// Each method is learned separately. Only hashes of paths are stored, and the
// routes that have gone unlearned for longest are forgotten.
//
// The zero value is empty. It is not safe for concurrent use.
type Buckets struct {
	seed      maphash.Seed
	cur, prev map[uint64]sighting
}

// A sighting is what was seen at a route, or beneath a prefix.
type sighting struct {
	bucket   string             // "": none, or more than one
	children [quorum - 1]uint32 // hashes of a prefix's first children
	distinct uint8              // children seen, up to quorum
}

// Find returns the bucket of a route, or "" if it is unknown.
//
// A route that was learned has its own answer. For any other, the longest
// prefix of which three children were seen decides, provided that it is not the
// root, and that everything beneath it named one bucket.
func (b *Buckets) Find(method, path string) string {
	if b.cur == nil {
		return ""
	}
	salt, path := b.salt(method), strings.Trim(path, "/")
	if s, ok := b.get(b.routeKey(salt, path)); ok {
		return s.bucket
	}
	for _, end := range slices.Backward(prefixEnds(path)) {
		if s, ok := b.get(b.prefixKey(salt, path[:end])); ok {
			if s.distinct == quorum || s.bucket == "" {
				return s.bucket
			}
		}
	}
	return ""
}

// Learn records that the server named bucket for a route, or none if bucket
// is "". It reports whether that changes what Find says of the route.
func (b *Buckets) Learn(method, path, bucket string) (changed bool) {
	if len(bucket) > maxBucketName {
		bucket = ""
	}
	if b.cur == nil {
		if bucket == "" {
			return false
		}
		b.seed, b.cur = maphash.MakeSeed(), make(map[uint64]sighting)
	}
	salt, path := b.salt(method), strings.Trim(path, "/")
	key := b.routeKey(salt, path)
	if s, ok := b.cur[key]; ok && s.bucket == bucket {
		return false
	}
	if known := b.Find(method, path); known == bucket {
		bucket = known // shares one copy of the name
	} else {
		bucket, changed = strings.Clone(bucket), true
	}

	// A route goes into the same generation as its prefixes, so none of them is
	// forgotten while the route is known.
	if len(b.cur)+maxDepth >= keptRoutes {
		b.cur, b.prev = make(map[uint64]sighting), b.cur
	}
	b.cur[key] = sighting{bucket: bucket}
	for _, end := range prefixEnds(path) {
		key := b.prefixKey(salt, path[:end])
		s, ok := b.get(key)
		if !ok {
			s.bucket = bucket
		} else if s.bucket != bucket {
			s.bucket = ""
		}
		child, _, _ := strings.Cut(path[end+1:], "/")
		s.addChild(uint32(maphash.String(b.seed, child)))
		b.cur[key] = s
	}
	return changed
}

func (s *sighting) addChild(hash uint32) {
	if s.distinct == quorum || slices.Contains(s.children[:s.distinct], hash) {
		return
	}
	if int(s.distinct) < len(s.children) {
		s.children[s.distinct] = hash
	}
	s.distinct++
}

func (b *Buckets) get(key uint64) (sighting, bool) {
	s, ok := b.cur[key]
	if !ok {
		s, ok = b.prev[key]
	}
	return s, ok
}

func (b *Buckets) salt(method string) uint64 {
	return maphash.String(b.seed, cmp.Or(method, http.MethodGet))
}

func (b *Buckets) routeKey(salt uint64, path string) uint64 {
	return maphash.String(b.seed, path) - salt
}

// prefixKey differs from the key of the route that is spelled the same.
func (b *Buckets) prefixKey(salt uint64, prefix string) uint64 {
	return ^b.routeKey(salt, prefix)
}

// prefixEnds returns the offsets of path's first slashes.
func prefixEnds(path string) []int {
	var ends []int
	for i := 0; i < len(path) && len(ends) < maxDepth; i++ {
		if path[i] == '/' {
			ends = append(ends, i)
		}
	}
	return ends
}

// named reports whether the server has ever named a bucket.
func (b *Buckets) named() bool { return b.cur != nil }

// keyOf returns a hash of a route, which is never 0. A bucket must have been named.
func (b *Buckets) keyOf(method, path string) uint64 {
	return max(1, b.routeKey(b.salt(method), strings.Trim(path, "/")))
}
