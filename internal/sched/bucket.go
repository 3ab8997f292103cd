package sched

// This file is the buckets that a server names in its responses.

import (
	"container/list"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/match"
)

const (
	// unknownBucket begins the name of a provisional quota, and alone it is
	// remembered for a route whose responses name no bucket. No header holds it.
	unknownBucket = "\x00"

	// resourceMark joins a bucket's name to the digest of the resource it is for.
	resourceMark = "#"

	// maxUnmoved is how many provisional queues a newly learned route may fail to
	// help before the rest are left to their own scouts.
	maxUnmoved = 4
)

type namedBuckets struct {
	routes   match.Buckets
	changes  uint32     // to routes; 0 until a bucket has been named
	scouting *list.List // of provisional quotas whose calls wait
}

// provisional reports whether q stands in for a bucket not yet known.
func (q *quota) provisional() bool {
	return q.key.bucket != "" && q.key.bucket[0] == unknownBucket[0]
}

// bucketOf returns the quota of the named bucket that r is known to draw on.
// For a new route it is a provisional one, which lets a scout ask first.
func (h *host) bucketOf(r *Request, now time.Time) *quota {
	switch name := h.buckets.routes.Find(r.Method, r.Path); name {
	case unknownBucket:
		return nil
	case "":
		return h.bucketNamed(unknownBucket+Digest(r.Method+" "+r.Path), r, now)
	default:
		return h.bucketNamed(name, r, now)
	}
}

func (h *host) bucketNamed(name string, r *Request, now time.Time) *quota {
	return h.quota(quotaKey{level: bucketLevel, partition: r.Partition, route: r.Route, bucket: name}, now)
}

// learnBucket records the bucket that a response named, and returns its quota.
func (h *host) learnBucket(r *Request, name string, now time.Time) *quota {
	if resource := dialect.Resource(r.Path); resource != "" {
		name += resourceMark + Digest(resource)
	}
	h.learnRoute(r, name)
	return h.bucketNamed(name, r, now)
}

// learnNoBucket records that a response named none, on a host where others do.
func (h *host) learnNoBucket(r *Request) {
	if h.buckets.changes > 0 && h.buckets.routes.Find(r.Method, r.Path) == "" {
		h.learnRoute(r, unknownBucket)
	}
}

func (h *host) learnRoute(r *Request, name string) {
	if h.buckets.routes.Learn(r.Method, r.Path, name) {
		h.buckets.changes = max(1, h.buckets.changes+1)
	}
}

// rebucket moves t if its route has turned out to belong to another bucket.
func (h *host) rebucket(t *Ticket, now time.Time) (moved bool) {
	if t.changes == h.buckets.changes {
		return false
	}
	t.changes = h.buckets.changes
	p := h.pathOf(&t.request, now)
	if p == t.path {
		return false
	}
	h.pin(&p)
	h.dequeue(t)
	h.unpin(&t.path)
	t.path = p
	h.enqueue(t)
	return true
}

// watchScout remembers that the calls of q, which is provisional, are waiting.
func (b *namedBuckets) watchScout(q *quota) {
	if b.scouting == nil {
		b.scouting = list.New()
	}
	if q.queue.scouting == nil {
		q.queue.scouting = b.scouting.PushBack(q)
	}
}

func (b *namedBuckets) unwatchScout(q *quota) {
	if q.queue.scouting != nil {
		b.scouting.Remove(q.queue.scouting)
	}
}

// wakeScouting moves on the calls that wait to learn their bucket, which the
// answer to another route's scout may have told.
func (h *host) wakeScouting(now time.Time) {
	scouting := h.buckets.scouting
	if scouting == nil {
		return
	}
	for left, unmoved := scouting.Len(), 0; left > 0 && unmoved < maxUnmoved && scouting.Len() > 0; left-- {
		q := scouting.Front().Value.(*quota)
		scouting.MoveToBack(scouting.Front())
		h.marked.add(q)
		h.advance(now)
		if q.queue != nil {
			unmoved++
		}
	}
}
