package scope

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/gate"
	"github.com/polite/polite/internal/meter"
	"github.com/polite/polite/internal/mono"
)

const (
	// maxQuotas bounds a Router's quotas. Past it, the quarter that matters least goes.
	maxQuotas = 4096

	// quotaLapse is how long a quota is kept once it neither counts nor holds calls.
	quotaLapse = 2 * time.Minute

	// noBucket is remembered for a route whose answers name no bucket, on a host
	// where others do. No header holds it.
	noBucket = "\x00"
)

// A quota is the learners of one of the server's counters.
type quota struct {
	key   quotaKey
	id    ID
	meter *meter.Meter
	pacer *pacer // for the refusals that the counter explains; nil before the first
	used  mono.Time

	unsorted bool // calls may be waiting for it that are unseen
}

// A quotaKey is zero for the quota that all calls draw on at first.
type quotaKey struct {
	bucket  string
	counter Counter

	// These two stand in for a quota that is not yet known, so that one call finds
	// out for the others.
	route  uint64 // its bucket has not been named
	unseen bool   // the counter would hold these calls, but may not count them
}

func (k quotaKey) id() ID {
	id := ID{Bucket: k.bucket, Scope: k.counter.Name().String()}
	if k.unseen {
		id.Scope = cmp.Or(id.Scope, "usual") + "/test"
	}
	return id
}

// hold returns what keeps any call from drawing on q.
func (q *quota) hold(c *gate.Call, now mono.Time) gate.Hold {
	h := q.meter.Hold(c, now)
	if q.pacer != nil {
		h = h.And(q.pacer.Hold(c, now))
	}
	return h
}

// slows reports whether what the server has said of q makes calls like c wait. It
// asks without c's route, since c would have to queue behind those that are held.
func (q *quota) slows(c *Call, now mono.Time) bool {
	return q.hold(&gate.Call{Cost: c.Cost, Reserve: c.Reserve}, now).Until.After(now)
}

func (q *quota) gates() []gate.Gate {
	if q.key.route != 0 {
		return []gate.Gate{unnamed(q.key.route), q.meter}
	}
	return []gate.Gate{q.meter}
}

// unnamed is the gate, always open, of the calls on a route whose bucket is not known.
// It is the same in every Router, so that all of them move once any has found out.
type unnamed uint64

func (unnamed) Hold(*gate.Call, mono.Time) gate.Hold { return gate.Hold{} }

// quotas follows the counters that a server reports, by their names or by what
// their readings show.
type quotas struct {
	options  *gate.Options
	buckets  *Buckets
	seen     *recurrence
	counters Counters
	byKey    map[quotaKey]*quota
}

// get returns the quota for key, which may be new.
func (qs *quotas) get(key quotaKey, now mono.Time) *quota {
	q := qs.byKey[key]
	if q == nil {
		q = &quota{key: key, id: key.id(), meter: meter.New(qs.options), used: now}
		qs.byKey[key] = q
	}
	return q
}

func (qs *quotas) keyOf(k *Kind, bucket string) quotaKey {
	if !qs.options.Scopes {
		return quotaKey{bucket: bucket}
	}
	return quotaKey{bucket: bucket, counter: qs.counters.Find(k, bucket != "")}
}

// find returns the quota that c is to wait for.
func (qs *quotas) find(c *Call, now mono.Time) *quota {
	if !qs.options.Headers {
		return qs.get(quotaKey{}, now)
	}
	bucket := qs.buckets.Find(c.Method, c.Path)
	switch {
	case bucket == noBucket:
		bucket = ""
	case bucket == "" && qs.buckets.named():
		return qs.get(quotaKey{route: qs.buckets.keyOf(c.Method, c.Path)}, now)
	}
	key := qs.keyOf(&c.Kind, bucket)
	q := qs.get(key, now)
	if qs.options.Scopes && qs.counters.Unseen(&c.Kind, bucket != "") && q.slows(c, now) {
		key.unseen = true
		return qs.get(key, now)
	}
	return q
}

// subject takes in an answer to c, which was charged to sent, and returns the
// quota that it speaks of.
func (qs *quotas) subject(c *Call, sent *quota, a *gate.Answer) (*quota, Moves) {
	var moves Moves
	if !qs.options.Headers {
		return sent, moves
	}
	named := qs.buckets.named()
	bucket, changed := qs.learnBucket(c, a)
	moves.All = !named && qs.buckets.named() // each route must now find its own
	if changed {
		moves.Gates = sent.gates()
	}
	if sent.key.route != 0 && qs.buckets.Find(c.Method, c.Path) != "" && qs.byKey[sent.key] == sent {
		delete(qs.byKey, sent.key)
		moves.Gates = sent.gates()
	}
	if bucket == "" && len(a.Readings) == 0 {
		return sent, moves
	}
	if qs.options.Scopes && len(a.Readings) > 0 {
		moves.join(qs.count(c, bucket, a))
	}
	return qs.get(qs.keyOf(&c.Kind, bucket), a.At), moves
}

// learnBucket records the bucket that an answer named, or that it named none on a
// host where others do. It returns the bucket's full name.
func (qs *quotas) learnBucket(c *Call, a *gate.Answer) (name string, changed bool) {
	if name = a.Bucket; name == "" {
		news := a.Outcome == gate.Served && qs.buckets.named() && qs.buckets.Find(c.Method, c.Path) == ""
		return "", news && qs.buckets.Learn(c.Method, c.Path, noBucket)
	}
	if resource := dialect.Resource(c.Path); resource != "" {
		sum := sha256.Sum256([]byte(resource)) // a webhook's is a secret
		name += "#" + hex.EncodeToString(sum[:16])
	}
	return name, qs.buckets.Learn(c.Method, c.Path, name)
}

// count compares an answer's readings with others, and follows what that shows.
func (qs *quotas) count(c *Call, bucket string, a *gate.Answer) Moves {
	var moves Moves
	report := Report{Kind: c.Kind, Bucket: bucket, Sent: c.Sent, Heard: a.At, Admitted: !a.Outcome.Refusal(), Wait: a.Wait}
	report.Rare = qs.seen.rare(&c.Kind)
	change := qs.counters.Read(&report, a.Readings)
	if change.Split {
		from, to := quotaKey{bucket: bucket, counter: change.From}, quotaKey{bucket: bucket, counter: change.To}
		q := qs.get(from, a.At)
		moves.Gates = q.gates()
		q.meter.Narrow()
		if to != from && qs.byKey[to] == nil {
			delete(qs.byKey, from)
			q.key, q.id, qs.byKey[to] = to, to.id(), q
		}
		if change.New != (Counter{}) {
			id := quotaKey{bucket: bucket, counter: change.New}.id()
			moves.Notices = []Notice{{Learned: true, ID: id, Reason: gate.Scope}}
		}
	}
	if change.NewUser {
		key := qs.keyOf(&c.Kind, bucket)
		qs.get(key, a.At).unsorted = true
		// The calls that are still unseen have yet to show that they are spared.
		key.unseen = true
		if unseen := qs.byKey[key]; unseen != nil {
			delete(qs.byKey, key)
			moves.Gates = append(moves.Gates, unseen.gates()...)
		}
	}
	return moves
}

// lapse forgets the quotas that have neither counted nor held a call for a while,
// and the least of the others if there are too many.
func (qs *quotas) lapse(now mono.Time) Moves {
	all := slices.SortedFunc(maps.Values(qs.byKey), func(a, b *quota) int { return cmp.Compare(a.used, b.used) })
	excess := 0
	if len(all) > maxQuotas {
		excess = len(all) - maxQuotas*3/4
	}
	var moves Moves
	inferred := false
	for i, q := range all {
		if q.key != (quotaKey{}) && (i < excess || now.Sub(q.used) > quotaLapse) {
			delete(qs.byKey, q.key)
			moves.Gates = append(moves.Gates, q.gates()...)
		} else if q.key.counter != (Counter{}) {
			inferred = true
		}
	}
	if !inferred && qs.counters.Divided() {
		qs.counters.Merge()
	}
	return moves
}
