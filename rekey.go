package polite

// This file keeps a key that nobody asked for from making a call fail. Such a key
// is not relied on, so changing it cannot be what lets a write run twice.

import (
	"io"
	"net/http"

	"github.com/polite/polite/internal/classify"
	"github.com/polite/polite/internal/idem"
	"github.com/polite/polite/internal/replay"
)

// reviewKey settles the key of the next attempt, given the answer to the last. It
// reports whether that answer was a stored one, and so says nothing of any quota.
func (c *call) reviewKey() (stale bool) {
	k, o := &c.key, &c.outcome
	if !k.optional || c.resp == nil {
		return false
	}
	redirected := repeatsRequest(c.resp)
	if !o.again && !redirected && c.resp.StatusCode < http.StatusBadRequest {
		return false
	}
	if c.doubtful && !c.harmless() {
		return false // the key is all that may have kept the base's resend from running
	}
	answer := c.readAnswer()
	used := k.lastAnswer != idem.Print{} || c.doubtful && !k.stored
	same := k.lastAnswer == answer.Print
	again := same && k.repeated
	k.lastAnswer, k.repeated = answer.Print, same

	switch {
	case k.value == "":
		if answer.Complaint != idem.NoComplaint {
			c.transport.keyless.Remove(idem.RouteOf(c.req)) // the header was not the cause
		}
	case answer.Complaint == idem.Unwanted:
		c.transport.keyless.Add(idem.RouteOf(c.req))
		k.value, c.keyFailed = "", true
	case used && answer.Complaint == idem.Reused,
		used && answer.Complaint == idem.Mentioned && c.doubtful,
		used && redirected && (same || answer.Replayed):
		k.replace()
		c.keyFailed = true
	case redirected:
	case used && answer.Replayed && o.again && c.safeToRepeat():
		k.replace()
		c.keyFailed, stale = true, true
		o.Meaning = classify.Meaning{Class: classify.Early}
	case same && !o.Shed, again, k.stored:
		// Many servers do not mark a replay. This may be a fresh refusal after all, so
		// it counts as one. Load is usually shed before any answer is kept.
		k.replace()
	}
	o.again = o.again || c.keyFailed
	return stale
}

func (c *call) readAnswer() idem.Answer {
	var start []byte
	if c.policy.Bodies != BodiesIgnored && idem.ReadsBody(c.resp) {
		replay.Peek(c.resp, idem.MaxBody+1, bodyPatience, func(body io.Reader) {
			start, _ = io.ReadAll(body) // the caller gets the error
		})
	}
	return idem.Read(c.resp, start, c.key.add, c.key.value)
}

// replace gives k a new value, for a server that keeps its first answer to each.
func (k *key) replace() {
	k.value, k.lastAnswer, k.stored = newKey(false), idem.Print{}, true
}
