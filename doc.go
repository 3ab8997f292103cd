// Package polite paces outgoing HTTP calls so that they finish as fast as an API
// allows, are almost never refused, and are not retried into duplicate writes.
//
//	client := &http.Client{Transport: new(polite.Transport)}
//
// Calls wait in a queue, which is drained at the configured [Rate], if any, and
// at the pace learned from the server: from Retry-After and rate-limit headers
// where it sends them, and from its refusals where it does not. A limit that
// belongs to one endpoint, method, credential or model holds only those calls.
//
// A refused call is retried through the same queue. A POST or PATCH with a body
// gets an idempotency key. A write is sent again only when that cannot repeat its
// work; [WithSafeRetry] marks a POST that only reads. When attempts run out, the
// last response is returned, so check its status. A response that is cut off in
// mid-body is not resumed.
//
// Three words recur. A quota is the state of one limit-bearing thing, by
// default a host. A refusal is the server saying "not now" without doing the
// work, such as a 429 or a throttling error in a body. A fault is a network
// error or a transient 5xx, after which the work may have been done.
//
// Use [Wrap] to keep an existing client's settings, and [Config] to give rates,
// routes and partitions. A [Store], from module politefile or politeredis, shares
// quotas between processes. Package politetest has rate-limited servers for tests,
// and the Transport works inside a testing/synctest bubble.
package polite
