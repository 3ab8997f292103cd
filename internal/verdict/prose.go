package verdict

import (
	"regexp"
	"slices"
)

// maxProse is how much of an error's text is searched for its cause. It is enough
// to get past the head of a small HTML page.
const maxProse = 4 << 10

var (
	incurable = regexp.MustCompile(`(?im)^(request too large|insufficient (balance|credit)|your credit balance is too low|` +
		`your prepayment credits are depleted|your (project|billing account) has exceeded its (monthly )?spending cap|` +
		`your team \S+ has either used all available credits)`)
	longPeriod  = regexp.MustCompile(`(?i)per[ _-]?(day|month)|\b(daily|monthly)( \w+){0,3} (limit|quota|allowance)|calls / month`)
	shortPeriod = regexp.MustCompile(`(?i)per[ _-]?(sec|min|hour)|(\b|\d)(sec(ond)?|min(ute)?)s?\b|\bhourly\b|concurren|try again in \d+(\.\d+)?m?s`)

	aboutLimits = regexp.MustCompile(`(?i)rate[ _-]?limit|throttl|too (fast|frequent)|quota|slow down|over[ _-](rate|qps)|` +
		`(too many|exceeded)( \w+){0,4} (requests|calls|queries)|limits?[ _](reached|exceeded)|(request|usage|api) limit`)
	aboutWaiting = regexp.MustCompile(`(?i)(try again|retry) (later|in|after)|temporarily (banned|blocked)`)
	aboutPace    = regexp.MustCompile(`(?i)^(rate (limit )?exceeded|too many (requests|operations)|attempt limit exceeded)|` +
		`simultaneous|concurren|throttl|per sec|(try again|retry) later`)
	aboutAccess = regexp.MustCompile(`(?i)permission|authori[sz]|privilege|not accessible|missing access|admin rights|scopes?\b`)

	// asides are what a message quotes, the addresses in it and its offers. Google
	// quotes the name of the limit, which the group keeps.
	asides = regexp.MustCompile(`(?i)(limit '[^'\n]*')|[\s=(]('[^'\n]*'|"[^"\n]*"|/\w\S*)|https?://\S+|\bupgrade\b[^.\n]*`)
)

// ownWords returns the start of prose, without what may echo the request.
func ownWords(prose string) string {
	return asides.ReplaceAllString(prose[:min(len(prose), maxProse)], "$1")
}

// lasting returns Incurable or Spent if the account of a refusal shows that it
// will last, and otherwise None. The quotas' names outrank the prose.
func lasting(prose string, quotas []string) Kind {
	prose = ownWords(prose)
	switch {
	case incurable.MatchString(prose), asksTooMuch(prose):
		return Incurable
	case slices.ContainsFunc(quotas, longPeriod.MatchString):
		return Spent
	case len(quotas) == 0 && longPeriod.MatchString(prose) && !shortPeriod.MatchString(prose):
		return Spent
	}
	return None
}

var amounts = regexp.MustCompile(`: Limit (\d+), (?:Used \d+, )?Requested ~?(\d+)`)

// asksTooMuch reports whether a message in OpenAI's manner tells of a request
// that is larger than the whole limit.
func asksTooMuch(prose string) bool {
	m := amounts.FindStringSubmatch(prose)
	return m != nil && numberIn(m[2]) > numberIn(m[1])
}

const pastWork = `(created|updated|deleted|inserted|imported|processed|accepted|applied|written|saved|stored|committed)`

// workDone matches "partial write", "300 of 500 rows were saved" and "saved 300 rows".
var workDone = regexp.MustCompile(`(?i)\bpartial(ly)? (write|succe|complet|` + pastWork + `)|` +
	`\b[1-9][\d,.]*( of [\d,.]+)?( [a-z]+)?( were| was| ha(ve|s) been)?( already)? ` + pastWork + `\b|` +
	`\b[1-9][\d,.]* of [\d,.]+( [a-z]+)?( were| was| ha(ve|s) been)? (sent|delivered|(en)?queued|indexed|uploaded|charged|completed)\b|` +
	`(?m:^|[.;:,] )` + pastWork + `:? [1-9]`)

// tellsOfWork searches all of prose, since a miss would repeat a write.
func tellsOfWork(prose string) bool {
	return workDone.MatchString(asides.ReplaceAllString(prose, "$1"))
}

func namesLimit(prose string) bool { return aboutLimits.MatchString(ownWords(prose)) }

func topicOf(prose string) Topic {
	prose = ownWords(prose)
	limits, access := aboutLimits.MatchString(prose) || aboutWaiting.MatchString(prose), aboutAccess.MatchString(prose)
	switch {
	case limits && !access:
		return Limits
	case access && !limits:
		return Access
	}
	return Other
}
