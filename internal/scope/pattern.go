package scope

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
)

// A pattern is the kinds that have certain values in the fixed features. The
// zero pattern covers every kind.
type pattern struct {
	values values
	fixed  featureSet
}

// exact returns the pattern of k alone.
func (k *Kind) exact() pattern { return pattern{k.values, allFeatures} }

// anyID returns the pattern of k, whatever its ids.
func (k *Kind) anyID() pattern { return pattern{k.values, allFeatures &^ k.ids} }

// Name returns the name of the calls that differ from k in their ids at most.
func (k *Kind) Name() Name { return k.anyID().name() }

// misses returns the fixed features in which k has another value.
func (p *pattern) misses(k *Kind) featureSet { return p.values.differences(&k.values) & p.fixed }

func (p *pattern) covers(k *Kind) bool { return p.misses(k) == 0 }

// join returns the narrowest pattern that covers all that p and q do.
func (p *pattern) join(q pattern) pattern {
	return pattern{p.values, p.fixed & q.fixed &^ p.values.differences(&q.values)}
}

// only returns p with no features fixed but these.
func (p pattern) only(set featureSet) pattern { return pattern{p.values, p.fixed & set} }

// A Name stands for a set of kinds in a store, a log or a snapshot. Any process
// can tell whether a call of its own belongs to it, yet it shows no value.
type Name struct {
	fixed  featureSet
	digest uint64
}

func (p pattern) name() Name {
	text := make([]byte, 0, 4*features)
	for f, value := range p.values {
		if p.fixed.has(f) {
			text = binary.BigEndian.AppendUint32(text, value)
		}
	}
	sum := sha256.Sum256(text)
	return Name{p.fixed, binary.BigEndian.Uint64(sum[:])}
}

// String returns the name's text, which is empty for the zero Name.
func (n Name) String() string {
	if n == (Name{}) {
		return ""
	}
	return fmt.Sprintf("%03x-%016x", uint16(n.fixed), n.digest)
}

// ParseName is the inverse of [Name.String]. It reports false for other text,
// which a later version may have put in a store.
func ParseName(text string) (Name, bool) {
	left, right, _ := strings.Cut(text, "-")
	fixed, leftErr := strconv.ParseUint(left, 16, features)
	digest, rightErr := strconv.ParseUint(right, 16, 64)
	return Name{featureSet(fixed), digest}, leftErr == nil && rightErr == nil
}
