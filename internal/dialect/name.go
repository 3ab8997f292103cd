package dialect

import (
	"bytes"
	"time"
)

// A role is what a header's value states. Headers are read in this order, so
// a quota exists by the time its limit, window and reset are read.
type role int8

const (
	unrelated role = iota
	roleWait
	roleAdvice
	roleBucket
	roleScope
	roleGlobal
	roleRemaining // the first of the roles that describe a quota
	roleUsed
	roleLimit // also a whole quota in one value, as in RateLimit
	rolePolicy
	roleWindow
	roleReset
)

// A name is what the words of a header's name say about its value.
type name struct {
	family     uint64        // the same for all the headers of one quota
	window     time.Duration // as in "-Minute"
	role       role
	unit       unit
	millis     bool // a bare number is in milliseconds
	categories bool // each wait is followed by what it applies to
	rate       bool // the name says "rate"
	qualified  bool // the name tells its quota from others
	refills    bool
}

// tick is the length of time that a bare 1 stands for.
func (n *name) tick() time.Duration {
	if n.millis {
		return time.Millisecond
	}
	return time.Second
}

// mayMatter cheaply rules out nearly every unrelated header: the rest have
// "limit", "retry", "quota" or "remai(ning)" in their names.
func mayMatter(key string) bool {
	const (
		limit = 'l'<<32 | 'i'<<24 | 'm'<<16 | 'i'<<8 | 't'
		retry = 'r'<<32 | 'e'<<24 | 't'<<16 | 'r'<<8 | 'y'
		quota = 'q'<<32 | 'u'<<24 | 'o'<<16 | 't'<<8 | 'a'
		remai = 'r'<<32 | 'e'<<24 | 'm'<<16 | 'a'<<8 | 'i'
	)
	if len(key) < len("X-Quota") || len(key) > maxName {
		return false
	}
	var last uint64 // the last five bytes, in lower case
	for i := range len(key) {
		last = (last<<8 | uint64(key[i]|0x20)) & (1<<40 - 1)
		if last == limit || last == retry || last == quota || last == remai {
			return true
		}
	}
	return false
}

// parseName reads a name of at most maxName bytes.
func parseName(key string) name {
	var buf [maxName]byte
	lower := buf[:len(key)]
	for i := range lower {
		c := key[i]
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		} else if c == '_' {
			c = '-'
		}
		lower[i] = c
	}

	// These words are roles only here: elsewhere they tell quotas apart.
	switch string(lower) {
	case "x-ratelimit-bucket", "x-ratelimit-resource", "x-ratelimit-name",
		"x-rate-limit-bucket", "x-rate-limit-resource", "x-rate-limit-name":
		return name{role: roleBucket}
	case "x-ratelimit-scope", "x-rate-limit-scope":
		return name{role: roleScope}
	case "x-ratelimit-global", "x-rate-limit-global":
		return name{role: roleGlobal}
	case "x-sentry-rate-limits":
		return name{role: roleWait, categories: true}
	}

	var p phrase
	start := 0
	for i := 0; i <= len(lower); i++ {
		if i == len(lower) || lower[i] == '-' {
			p.add(lower[start:i])
			start = i + 1
		}
	}
	return p.meaning()
}

// A phrase gathers the words of a name.
type phrase struct {
	name
	number int64 // the previous word, if it was a number
	side   unit  // inputTokens or outputTokens, after "input" or "output"

	limit    bool // says "limit"
	calls    bool // says something, other than "rate", that pagination would not
	counts   bool // names a unit, be it requests
	vetoed   bool // says something that rules a rate limit out
	timed    bool // says that its value is a time
	retry    bool
	should   bool
	openAI   bool // begins with "x-ratelimit-" and the role
	bucketed bool // comes from a vendor whose quotas are all token buckets
}

// add takes in a word. Those that all the headers of a quota need not share
// stay out of the family.
func (p *phrase) add(word []byte) {
	switch string(word) {
	case "x":
		p.family += prefixX
	case "rate":
		p.rate = true
	case "ratelimit", "ratelimits":
		p.rate, p.limit = true, true
	case "limit", "limits", "max", "maximum", "total":
		p.limit = true
		if p.role == roleUsed || p.role == roleWindow { // "Usage-Limit" is a limit
			p.role = roleLimit
		}
	case "remaining", "remain", "left", "available":
		p.setRole(roleRemaining)
	case "used", "usage", "consumed", "observed", "count":
		p.setRole(roleUsed)
	case "reset", "resets", "resettime", "resetafter", "next":
		p.setRole(roleReset)
	case "window", "period", "interval", "renewalperiod":
		p.setRole(roleWindow)
	case "policy":
		p.setRole(rolePolicy)
	case "after", "in", "at", "time", "timestamp", "ttl":
		p.timed = true
	case "ms", "millis", "milliseconds":
		// Microsoft's prefix, "x-ms-", says nothing of the unit.
		p.millis = p.role != unrelated || p.timed
	case "retry":
		p.retry = true
	case "should":
		p.should = true
	case "per", "":
	default:
		p.qualify(word)
	}
}

// setRole settles names with two roles: "Window-Reset" is a reset, and
// "Remaining-Count" is what remains.
func (p *phrase) setRole(r role) {
	if r == roleReset || p.role != roleReset && p.role != roleRemaining {
		p.role = r
	}
	p.openAI = p.openAI || p.rate && p.family == prefixX
}

// qualify takes in a word that tells one quota from another.
func (p *phrase) qualify(word []byte) {
	number := p.number
	p.number = 0
	if string(word) == "seconds" && number == 0 { // the unit of the value, whatever its role
		p.unit = unitSeconds
		return
	}
	if !p.qualified && p.role == unrelated {
		p.openAI = false
	}
	p.qualified = true
	p.family += hash(word)

	switch string(word) {
	case "requests", "request", "req", "calls", "call":
		p.calls, p.counts = true, true
	case "quota", "throttle", "throttling", "api", "info":
		p.calls = true
	case "input":
		p.side = unitInputTokens
	case "output":
		p.side = unitOutputTokens
	case "anthropic":
		p.bucketed = true
	case "amz":
		p.millis = true
	case "beta", // announced but not enforced
		"page", "pagination", "paging", "content", "control", "meta", "storage",
		"timeout", "deadline", "connection", "connections", "inflight", "parallel":
		p.vetoed = true
	default:
		p.qualifyOther(word, number)
	}
}

func (p *phrase) qualifyOther(word []byte, number int64) {
	if u := unitNamed(word, p.side); u != unitRequests {
		p.unit, p.counts = u, true
		return
	}
	// Canonical keys lose the capitals that set off the parts of a word.
	p.vetoed = p.vetoed || bytes.Contains(word, []byte("concurren"))
	p.rate = p.rate || bytes.HasSuffix(word, []byte("ratelimit"))
	if stem, ok := bytes.CutSuffix(word, []byte("limit")); ok { // Xero's "AppMinLimit"
		p.limit, word = true, bytes.TrimPrefix(stem, []byte("app"))
	}
	if n, ok := parseCount(string(word[:min(len(word), 8)])); ok {
		p.number = n
	} else if window := parseSpan(string(word[:min(len(word), 16)]), number); window > 0 {
		p.window = window
	}
}

// meaning returns what the words say, taken together.
func (p *phrase) meaning() name {
	switch {
	case p.vetoed:
		return name{}
	case p.retry && p.should:
		return name{role: roleAdvice}
	case p.retry && p.timed:
		return name{role: roleWait, millis: p.millis}
	case p.retry, !p.rate && !p.calls && (!p.limit || p.window == 0):
		return name{}
	case p.timed && p.role == roleRemaining:
		p.role = roleReset
	case p.timed && p.role == unrelated:
		return name{}
	case p.role == unrelated:
		p.role = roleLimit
	}
	p.refills = p.counts && p.window == 0 && (p.openAI || p.bucketed)
	return p.name
}

// prefixX keeps X-RateLimit-* apart from RateLimit-*: a gateway and the server
// behind it may use one each.
const prefixX = 1

// hash is FNV-1a. A family is a sum of hashes, so word order does not matter.
func hash(word []byte) uint64 {
	h := uint64(14695981039346656037)
	for _, c := range word {
		h = (h ^ uint64(c)) * 1099511628211
	}
	return h
}

// A unit is what a quota counts, as far as a header's name can say.
type unit int8

const (
	unitRequests unit = iota
	unitTokens
	unitInputTokens
	unitOutputTokens
	unitImages
	unitInputImages
	unitComplexity
	unitPoints
	unitCredits
	unitCharacters
	unitBytes
	unitSeconds
)

func (u unit) String() string {
	return [...]string{
		"", "tokens", "input-tokens", "output-tokens", "images", "input-images",
		"complexity", "points", "credits", "characters", "bytes", "seconds",
	}[u]
}

// unitNamed returns unitRequests for a word that is not a unit.
func unitNamed(word []byte, side unit) unit {
	for u := unitTokens; u < unitSeconds; u++ {
		switch {
		case string(word) != u.String():
		case u == unitTokens:
			return max(u, side)
		case u == unitImages && side == unitInputTokens:
			return unitInputImages
		default:
			return u
		}
	}
	return unitRequests
}
