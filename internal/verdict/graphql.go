package verdict

import (
	"encoding/json"
	"net/http"
)

// An answer holds the members of a GraphQL response.
type answer struct {
	Data       json.RawMessage
	Errors     list[answerError]
	Extensions struct{ Cost cost }
}

type answerError struct {
	cause
	ErrorType  string // AppSync's
	Path       []scalar
	Extensions struct {
		cause
		StatusCode scalar
	}
}

func (e *answerError) kind() Kind {
	x := &e.Extensions
	kind := max(codeKind(e.Type), codeKind(string(x.Code)), codeKind(x.Type), codeKind(e.ErrorType), awsKind(e.ErrorType, e.Message))
	is429 := x.Code.number() == http.StatusTooManyRequests || x.StatusCode.number() == http.StatusTooManyRequests
	// Shopify's older versions send the one word and no code.
	if is429 || e.Message == "Throttled" {
		return max(kind, Throttled)
	}
	return kind
}

// cost is Shopify's account of a query's price and of the bucket it draws on.
type cost struct {
	RequestedQueryCost float64
	ThrottleStatus     struct{ MaximumAvailable, CurrentlyAvailable, RestoreRate float64 }
}

// readAnswer reads a GraphQL response, or the list of errors in any other.
func (f *findings) readAnswer(a *answer) {
	var found findings
	for i := range a.Errors.items {
		e := &a.Errors.items[i]
		kind := e.kind()
		if kind == None {
			// A bare code is not GraphQL's way, and may be about one item of many.
			kind = codeKind(string(e.Code))
			f.mayHaveBegun = f.mayHaveBegun || kind != None
		}
		f.mayHaveBegun = f.mayHaveBegun || !f.graphQL && codeKind(e.Type) != None
		f.Begun = f.Begun || len(e.Path) > 0 // a field was being resolved
		found.note(kind)
		found.readRemarks(&e.cause)
		found.readWaits(e.Extensions.waits)
	}
	found.readCost(a.Extensions.Cost)
	f.merge(&found)
	if len(a.Errors.items) == 0 {
		return
	}
	// Even null counts as data: a field that fails can erase the results of
	// those before it.
	f.mayHaveBegun = f.mayHaveBegun || a.Data != nil || a.Errors.cut
	if hasMembers(a.Data) {
		f.noteResults()
	}
}

func hasMembers(data json.RawMessage) bool {
	var members map[string]json.RawMessage
	var items []json.RawMessage
	return unmarshal(data, &members) && len(members) > 0 || unmarshal(data, &items) && len(items) > 0
}

func (f *findings) readCost(c cost) {
	const largest = 1 << 50
	size, left, rate := c.ThrottleStatus.MaximumAvailable, c.ThrottleStatus.CurrentlyAvailable, c.ThrottleStatus.RestoreRate
	if size < 1 || size > largest || rate <= 0 {
		return
	}
	left = min(max(left, 0), size)
	f.Bucket = Bucket{Size: int64(size), Available: int64(left), FullIn: duration((size - left) / rate)}
	switch {
	case f.Kind != Throttled:
	case c.RequestedQueryCost > size:
		f.note(Incurable)
	default:
		f.noteWait((c.RequestedQueryCost - left) / rate)
	}
}

func (f *findings) merge(other *findings) {
	f.note(other.Kind)
	f.Secondary = f.Secondary || other.Secondary
	f.Wait = max(f.Wait, other.Wait)
	f.prose = append(f.prose, other.prose...)
	if other.Bucket.Size > 0 {
		f.Bucket = other.Bucket
	}
}
