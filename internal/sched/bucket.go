package sched

// This file is the buckets that a server names in its responses.

import (
	"container/list"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/match"
	"github.com/polite/polite/internal/mono"
	"github.com/polite/polite/internal/scope"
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

// findBucket puts in p the quota of the bucket or counter that r is known to draw
// on. For a new route it is a provisional one, which lets a scout ask first.
func (h *host) findBucket(r *Request, p *path, now mono.Time) {
	name := unknownBucket
	if h.buckets.changes > 0 {
		name = h.buckets.routes.Find(r.Method, r.Path)
	}
	switch name {
	case "":
		p[bucketLevel] = h.quota(counterKey(p, unknownBucket+Digest(r.Method+" "+r.Path), scope.Counter{}), now)
		return
	case unknownBucket:
		name = ""
	}
	p[bucketLevel] = h.counterOf(r, p, name, now)
	if h.limits.InferScope && p.base().scopes != nil {
		h.separateUnseen(r, p, name, now)
	}
}

// learnBucket records the bucket that a response named, or that it named none on
// a host where others do, and returns the bucket's full name.
func (h *host) learnBucket(r *Request, res *Result) string {
	name := res.Bucket
	if name == "" {
		if res.Outcome == Answered && h.buckets.changes > 0 && h.buckets.routes.Find(r.Method, r.Path) == "" {
			h.learnRoute(r, unknownBucket)
		}
		return ""
	}
	if resource := dialect.Resource(r.Path); resource != "" {
		name += resourceMark + Digest(resource)
	}
	h.learnRoute(r, name)
	return name
}

func (h *host) learnRoute(r *Request, name string) {
	if h.buckets.routes.Learn(r.Method, r.Path, name) {
		h.buckets.changes = max(1, h.buckets.changes+1)
	}
}

// repath moves t if it has turned out to belong to another bucket or scope.
func (h *host) repath(t *Ticket, now mono.Time) (moved bool) {
	if t.changes == h.buckets.changes && !t.path.mayRegroup() {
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
func (h *host) wakeScouting(now mono.Time) {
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
