package classify

import (
	"net/http"
	"strings"
	"time"

	"github.com/polite/polite/internal/dialect"
	"github.com/polite/polite/internal/limit"
	"github.com/polite/polite/internal/mono"
)

// hints sums up what a response's headers say.
type hints struct {
	hasWait      bool          // a wait is named, even a zero one
	asked, grain time.Duration // that wait, and its resolution
	routine      bool          // it only describes a quota that has room, as on any response
	bareReset    time.Duration // a reset that comes without a remainder

	spent        bool          // a reported quota has nothing left
	spentForLong bool          // its window is a day or more, and it names no reset
	untilReset   time.Duration // of every spent quota
	tooLarge     bool          // a quota is untouched, and still smaller than the call's cost

	retryAdvised bool
	gitHub       bool
}

func (h *hints) hinted() bool { return h.hasWait || h.spent }

func hintsOf(header http.Header, s *dialect.Signals, now mono.Time, cost limit.Cost) hints {
	h := hints{
		hasWait: s.Asked, asked: s.Wait, grain: s.WaitGrain, bareReset: s.Reset,
		retryAdvised: s.Advice == dialect.Retry, gitHub: isGitHub(header),
	}
	echoesReset := false
	for i := range s.Readings {
		r := &s.Readings[i]
		resetIn := r.Reset.Sub(now)
		echoesReset = echoesReset || !r.Reset.IsZero() && (resetIn-s.Wait).Abs() <= 2*time.Second
		h.tooLarge = h.tooLarge || 0 < r.Limit && r.Limit <= r.Remaining && r.Limit < cost.Of(r.Unit)
		if r.Remaining <= 0 {
			h.spent = true
			h.spentForLong = h.spentForLong || r.Window >= 24*time.Hour && r.Reset.IsZero()
			h.untilReset = max(h.untilReset, resetIn)
		}
	}
	// Jira names a wait of 0 while there is room, and Linode the time to the reset.
	h.routine = s.Asked && !h.spent && !h.gitHub && (s.Wait == 0 || echoesReset)
	return h
}

// isGitHub reports whether the headers have GitHub's shape. Others name a
// resource too, but do not count what is used beside it.
func isGitHub(header http.Header) bool {
	var resource, used bool
	for name := range header {
		if strings.EqualFold(name, "X-GitHub-Request-Id") {
			return true
		}
		resource = resource || strings.EqualFold(name, "X-RateLimit-Resource")
		used = used || strings.EqualFold(name, "X-RateLimit-Used")
	}
	return resource && used
}
