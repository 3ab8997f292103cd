package scope

import (
	"cmp"
	"math/bits"
	"net/http"
	"strings"
)

// The features of a call, from the likeliest to have a limit of its own.
const (
	model = iota
	credential
	firstSegment
	lastSegment = firstSegment + 8 // stands for the rest of a longer path too
	method      = lastSegment + 1
	features    = method + 1
)

// A featureSet has a bit for each feature.
type featureSet uint16

const (
	allFeatures    featureSet = 1<<features - 1
	callerFeatures featureSet = 1<<model | 1<<credential
	routeFeatures             = allFeatures &^ callerFeatures
)

func (s featureSet) has(feature int) bool { return s&(1<<feature) != 0 }

func (s featureSet) size() int { return bits.OnesCount16(uint16(s)) }

// values holds a hash of each feature, or 0 where a call lacks it. The hashes
// are the same in every process.
type values [features]uint32

// differences returns the features in which v and w differ.
func (v *values) differences(w *values) featureSet {
	var set featureSet
	for f := range v {
		if v[f] != w[f] {
			set |= 1 << f
		}
	}
	return set
}

// A Kind is all that a server could go by to choose a call's limit.
type Kind struct {
	values values
	ids    featureSet // the segments that look like ids
}

// KindOf returns the kind of req, which must have a URL and which asks for the
// named model, or for none.
func KindOf(req *http.Request, modelName string) Kind {
	var k Kind
	k.values[model] = hash(modelName)
	k.values[method] = hash(cmp.Or(req.Method, http.MethodGet))
	k.readPath(req.URL.Path)
	for name, lines := range req.Header {
		if len(lines) > 0 {
			k.readField(name, lines[0])
		}
	}
	for field := range strings.SplitSeq(req.URL.RawQuery, "&") {
		name, value, _ := strings.Cut(field, "=")
		k.readField(name, value)
	}
	return k
}

// Route returns a hash of k's method and of its path without the ids. It is never 0.
func (k *Kind) Route() uint64 {
	var sum uint64
	for f := firstSegment; f <= method; f++ {
		value := uint64(k.values[f])
		if k.ids.has(f) {
			value = 1 << 32 // unlike any segment, and unlike none
		}
		sum = mix(sum, value)
	}
	return max(1, sum)
}

func (k *Kind) readPath(path string) {
	for f := firstSegment; f <= lastSegment && path != ""; f++ {
		segment := strings.TrimLeft(path, "/")
		path = ""
		if end := strings.IndexByte(segment, '/'); end >= 0 && f < lastSegment {
			segment, path = segment[:end], segment[end:]
		} else if end = strings.LastIndexByte(segment, ':'); end > 0 && f < lastSegment {
			segment, path = segment[:end], segment[end+1:] // a verb, as in Google's /docs/7:export
		}
		k.values[f] = hash(segment)
		if looksLikeID(segment) {
			k.ids |= 1 << f
		}
	}
}

// looksLikeID is true of numbers, dates and UUIDs, but not of "v2" or
// "gemini-2.5-pro". An id that it misses is found when it varies.
func looksLikeID(segment string) bool {
	const manyDigits = 4
	digits := 0
	for i := 0; i < len(segment) && digits < manyDigits; i++ {
		if segment[i]-'0' <= 9 {
			digits++
		}
	}
	return digits == manyDigits || digits > 0 && digits == len(segment)
}

// readField takes in a header or a query parameter. Adding hashes makes their
// order irrelevant.
func (k *Kind) readField(name, value string) {
	switch {
	case namesCaller(name):
		if strings.HasPrefix(value, "AWS4-") {
			value, _, _ = strings.Cut(value, ",") // the key, without this request's signature
		}
		k.values[credential] += hash(value)
	case namesOperation(name):
		k.values[method] += hash(value)
	}
}

// namesCaller reports whether a header or query parameter says on whose behalf
// a call is made.
func namesCaller(name string) bool {
	if name == "" {
		return false
	}
	switch name[len(name)-1] | 0x20 {
	case 'n':
		return endsWith(name, "authorization", "organization") || namesToken(name)
	case 'y':
		return endsWith(name, "key") && !endsWith(name, "idempotency-key", "idempotency_key", "websocket-key")
	case 't':
		return endsWith(name, "tenant", "account", "project", "client")
	case 'd':
		owner := strings.TrimRight(name[:max(0, len(name)-len("id"))], "-_")
		return endsWith(name, "id") && endsWith(owner, "tenant", "account", "project", "client", "app", "organization")
	}
	return false
}

// namesToken leaves out the tokens that mark a page or a single request.
func namesToken(name string) bool {
	if !endsWith(name, "token") {
		return false
	}
	purpose := strings.TrimRight(name[:len(name)-len("token")], "-_")
	return purpose == "" || endsWith(purpose, "access", "auth", "api", "private", "vault", "x")
}

// namesOperation reports whether a header or query parameter is how an API with
// a single path tells its operations apart.
func namesOperation(name string) bool {
	for _, known := range [...]string{"op", "cmd", "action", "method", "command", "function", "operation", "soapaction", "x-amz-target"} {
		if len(name) == len(known) && strings.EqualFold(name, known) {
			return true
		}
	}
	return false
}

func endsWith(name string, suffixes ...string) bool {
	for _, suffix := range suffixes {
		if len(name) >= len(suffix) && strings.EqualFold(name[len(name)-len(suffix):], suffix) {
			return true
		}
	}
	return false
}

// hash returns 0 for the empty string alone. It takes eight bytes at a step,
// since a credential can be a kilobyte long. Names in a store depend on it.
func hash(s string) uint32 {
	if s == "" {
		return 0
	}
	sum := uint64(len(s))
	for ; len(s) >= 8; s = s[8:] {
		sum = mix(sum, uint64(s[0])|uint64(s[1])<<8|uint64(s[2])<<16|uint64(s[3])<<24|
			uint64(s[4])<<32|uint64(s[5])<<40|uint64(s[6])<<48|uint64(s[7])<<56)
	}
	var tail uint64
	for i := range len(s) {
		tail = tail<<8 | uint64(s[i])
	}
	return max(1, uint32(mix(mix(sum, 0), tail)))
}

func mix(sum, word uint64) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	sum = (sum ^ word) * goldenRatio
	return sum ^ sum>>32
}
