package dialect

import (
	"strings"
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
	family uint64        // the same for all the headers of one quota
	window time.Duration // as in "-Minute"
	traits trait
	role   role
	unit   unit
}

// A trait is one bit of what a name says.
type trait uint16

const (
	inMillis   trait = 1 << iota // a bare number is in milliseconds
	byCategory                   // each wait is followed by what it applies to
	metaUsage                    // the value is Meta's account of usage, in JSON
	qualified                    // tells its quota from others
	refilling                    // is of a family of token buckets
	saysRate
	saysLimit
	saysCalls // or something else that pagination would not say
	saysUnit  // be it requests
	saysTime
	saysDelay
	saysRetry
	saysShould
	tokenBucket // OpenAI's word order, or Anthropic's prefix
	vetoed      // cannot be about a rate limit
)

// has reports whether n has any of the traits in t.
func (n *name) has(t trait) bool { return n.traits&t != 0 }

// tick is the length of time that a bare 1 stands for.
func (n *name) tick() time.Duration {
	if n.has(inMillis) {
		return time.Millisecond
	}
	return time.Second
}

// parseName reads a header's name.
func parseName(key string) name {
	if len(key) > maxName {
		return name{}
	}
	lower := strings.ReplaceAll(strings.ToLower(key), "_", "-")
	// These words are roles only here: elsewhere they tell quotas apart.
	switch lower {
	case "x-ratelimit-bucket", "x-ratelimit-resource", "x-ratelimit-name",
		"x-rate-limit-bucket", "x-rate-limit-resource", "x-rate-limit-name":
		return name{role: roleBucket}
	case "x-ratelimit-scope", "x-rate-limit-scope":
		return name{role: roleScope}
	case "x-ratelimit-global", "x-rate-limit-global":
		return name{role: roleGlobal}
	case "x-sentry-rate-limits":
		return name{role: roleWait, traits: byCategory}
	case "x-business-use-case-usage":
		return name{role: roleWait, traits: metaUsage}
	}
	if !hasKeyword(lower) {
		return name{}
	}
	var p phrase
	for word := range strings.SplitSeq(lower, "-") {
		p.add(word)
	}
	p.conclude()
	return p.name
}

// hasKeyword reports whether a lower-case name has one of the words without
// which it is not read.
func hasKeyword(lower string) bool {
	has := func(word string) bool { return strings.Contains(lower, word) }
	return has("limit") || has("retry") || has("quota") || has("reset") || has("remain")
}

// A phrase is a name being read.
type phrase struct {
	name
	number int64 // the previous word, if it was a number
	side   unit  // unitInputTokens or unitOutputTokens, after "input" or "output"
}

// add takes in a word. Those that the headers of one quota need not share stay
// out of the family.
func (p *phrase) add(word string) {
	switch word {
	case "x":
		p.family += prefixX
	case "rate":
		p.traits |= saysRate
	case "ratelimit", "ratelimits":
		p.traits |= saysRate | saysLimit
	case "limit", "limits", "max", "maximum", "total":
		p.traits |= saysLimit
		if p.role == roleUsed || p.role == roleWindow { // "Usage-Limit" is a limit
			p.role = roleLimit
		}
	case "remaining", "remain", "left", "available":
		p.setRole(roleRemaining)
	case "used", "usage", "consumed", "observed", "count":
		p.setRole(roleUsed)
	case "reset", "resets", "resettime", "resetafter", "timeremaining", "next":
		p.setRole(roleReset)
	case "window", "period", "interval", "renewalperiod":
		p.setRole(roleWindow)
	case "policy":
		p.setRole(rolePolicy)
	case "after", "in":
		p.traits |= saysTime | saysDelay
	case "at", "time", "timestamp", "ttl":
		p.traits |= saysTime
	case "ms", "millis", "milliseconds":
		if p.role != unrelated || p.has(saysTime) { // not Microsoft's prefix, "x-ms-"
			p.traits |= inMillis
		}
	case "retry":
		p.traits |= saysRetry
	case "should":
		p.traits |= saysShould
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
	if p.has(saysRate) && p.family == prefixX { // "x-ratelimit-remaining-" and then a unit
		p.traits |= tokenBucket
	}
}

// qualify takes in a word that tells one quota from another.
func (p *phrase) qualify(word string) {
	number := p.number
	p.number = 0
	if word == "seconds" && number == 0 { // the unit of the value, whatever its role
		p.unit = unitSeconds
		return
	}
	p.traits |= qualified
	p.family += hash(word)

	switch word {
	case "requests", "request", "req", "calls", "call":
		p.traits |= saysCalls | saysUnit
	case "quota", "throttle", "throttling", "api", "info":
		p.traits |= saysCalls
	case "input":
		p.side = unitInputTokens
	case "output":
		p.side = unitOutputTokens
	case "anthropic":
		p.traits |= tokenBucket
	case "amz":
		p.traits |= inMillis
	case "beta", // announced but not enforced
		"page", "pagination", "paging", "content", "control", "meta", "storage",
		"timeout", "deadline", "connection", "connections", "inflight", "parallel":
		p.traits |= vetoed
	default:
		if u := unitNamed(word, p.side); u != unitRequests {
			p.unit = u
			p.traits |= saysUnit
		} else {
			p.split(word, number)
		}
	}
}

// split looks inside a word, as canonical keys lose the capitals that set off
// the parts of "ReadRateLimit", "AppMinLimit" and "ConcurrentRemaining".
func (p *phrase) split(word string, number int64) {
	if strings.Contains(word, "concurren") {
		p.traits |= vetoed
	}
	if stem, ok := strings.CutSuffix(word, "limit"); ok {
		p.traits |= saysLimit
		if strings.HasSuffix(stem, "rate") {
			p.traits |= saysRate
		}
		word = strings.TrimPrefix(stem, "app")
	}
	if n, ok := parseCount(word); ok {
		p.number = n
	} else if window := parseSpan(word, number); window > 0 {
		p.window = window
	}
}

// conclude settles what the words say, taken together.
func (n *name) conclude() {
	switch {
	case n.has(vetoed):
		n.role = unrelated
	case n.has(saysRetry) && n.has(saysShould):
		n.role = roleAdvice
	case n.has(saysRetry) && n.has(saysDelay):
		n.role = roleWait
	case n.has(saysRetry):
		n.role = unrelated
	case !n.has(saysRate|saysCalls) && (!n.has(saysLimit) || n.window == 0):
		n.role = unrelated // "limit" and "remaining" alone are as likely to be about pages
	case n.has(saysTime) && n.role == roleRemaining:
		n.role = roleReset
	case !n.has(saysTime) && n.role == unrelated:
		n.role = roleLimit
	}
	// With a window in the name, OpenAI's word order is a fixed window's too.
	if n.has(tokenBucket) && n.has(saysUnit) && n.window == 0 {
		n.traits |= refilling
	}
}

// prefixX keeps X-RateLimit-* apart from RateLimit-*: a gateway and the server
// behind it may use one each.
const prefixX = 1

// hash is FNV-1a. A family is a sum of hashes, so word order does not matter.
func hash(word string) uint64 {
	h := uint64(14695981039346656037)
	for _, c := range []byte(word) {
		h = (h ^ uint64(c)) * 1099511628211
	}
	return h
}
