package verdict

import (
	"regexp"
	"slices"
	"strings"
)

// What a member is about is told by the words in its name, as wordsOf spells them.
var (
	// limitWords outrank all others: "max_items" and "not_processed" are no count of work.
	limitWords = anyOf(`\w*limit\w* quotas? rate throttl\w* retr\w+ wait\w* delay backoff cooldown resets? remaining left ` +
		`window period interval max\w* allowed available usage used current policy policies not ^no`)
	// doneFirst outranks even those: "created_before_limit" is a count of work.
	doneFirst = regexp.MustCompile(`^` + pastWork + `\b`)
	doneWords = anyOf(`created updated deleted inserted upserted modified changed affected processed accepted applied ` +
		`imported indexed ingested uploaded written saved stored committed sent delivered queued enqueued scheduled ` +
		`charged paid executed complet\w+ finished done succe\w+ ok partial\w* results items records rows`)

	// errorWords name an error, or a part of one, in which servers put whatever they like.
	errorWords = anyOf(`err\w* fault\w* exceptions? problems? details? causes? reasons? violations? warnings? ` +
		`status extensions meta metadata debug stack\w* links help headers`)
	// contextWords name a remark, or tell of the request, its sender or the time.
	contextWords = anyOf(`messages? msg title description hint code\w* type kind version jsonrpc scope global transient ` +
		`temporary blocked doc\w* info url uri instance path method endpoint route resource service server host region ray ` +
		`request\w* req calls trace\w* tracking span correlation\w* reference ref incident event log ` +
		`user account client app tenant org\w* project plan tier model ip key tokens ` +
		`time\w* date at after until expires ttl seconds? ms minutes? hours? days?`)

	idWords      = anyOf(`ids? uuids? guid sid`)
	idOfWork     = anyOf(`messages? resource status`)
	outcomeWords = anyOf(`status state result outcome code message`)
)

// anyOf matches text that has one of these words.
func anyOf(words string) *regexp.Regexp {
	return regexp.MustCompile(`\b(` + strings.ReplaceAll(words, " ", "|") + `)\b`)
}

var wordBreak = regexp.MustCompile(`([a-z])([A-Z])|[^A-Za-z]+`)

// wordsOf turns "retryAfter" and "RETRY_AFTER" into "retry after".
func wordsOf(name string) string {
	return strings.TrimSpace(strings.ToLower(wordBreak.ReplaceAllString(name, "$1 $2")))
}

// A scrutiny is how a member whose name means nothing to us is taken.
type scrutiny int8

const (
	withinError  scrutiny = iota // for a part of the error's account
	besideStatus                 // for a remark if it is words, since the status is a refusal
	besideCode                   // for work
)

// showsWork reports whether a document is anything more than an account of an error.
func (f *findings) showsWork(root node) bool {
	level := besideCode
	if mayRefuse(f.status) {
		level = besideStatus
	}
	return slices.ContainsFunc(root.items(), func(answer node) bool {
		if root.shape == list && !wrapsError(answer) {
			return answer.shape != scalar || isFigure(answer.text) // a list of messages is no batch
		}
		return root.shape == list && isSuccess(answer.get("code")) || f.anyShowsWork(answer, level)
	})
}

func (f *findings) anyShowsWork(parent node, level scrutiny) bool {
	isRPC := parent.get("jsonrpc").shape != absent // whose id is the request's
	return slices.ContainsFunc(parent.kids, func(m node) bool {
		return (!isRPC || m.name != "id") && f.isWork(wordsOf(m.name), m, level)
	})
}

// isWork judges a member, or an item of the list that has this name.
func (f *findings) isWork(name string, m node, level scrutiny) bool {
	switch {
	case m.shape == tooDeep:
		return true
	case name == "index" || name == "row":
		return m.text == "0" || m.number() > 0 // one item of many was refused
	case m.isEmpty():
		return false
	case name == "path" && m.shape != object:
		// A field was being resolved. Outside GraphQL, a string is the request's address.
		return m.shape == list || strings.HasPrefix(m.text, "$.") || f.graphQL && m.text != "$" && m.text[0] != '/'
	case name == "data" && m.shape == list:
		return true
	case limitWords.MatchString(name) && !doneFirst.MatchString(name):
		return f.holdsWork(name, m, withinError)
	case doneWords.MatchString(name), outcomeWords.MatchString(name) && tellsOfSuccess(name, m):
		return true
	case idWords.MatchString(name):
		return namesWork(name, m, level)
	case errorWords.MatchString(name):
		return f.holdsWork(name, m, withinError)
	case level == withinError:
		isRecord := !m.get("id").isEmpty() && !contextWords.MatchString(name)
		return isRecord || f.holdsWork(name, m, withinError)
	case m.shape == object:
		return !wrapsError(m) || f.anyShowsWork(m, besideCode)
	case contextWords.MatchString(name):
		return f.holdsWork(name, m, level)
	}
	return level == besideCode || m.shape == list || isFigure(m.text)
}

// holdsWork judges what is in a member that is harmless itself.
func (f *findings) holdsWork(name string, m node, level scrutiny) bool {
	if m.shape == list {
		return slices.ContainsFunc(m.kids, func(item node) bool { return f.isWork(name, item, level) })
	}
	return f.anyShowsWork(m, level)
}

// tellsOfSuccess reports whether an outcome is one such as 201 or "partial_success".
func tellsOfSuccess(name string, m node) bool {
	if isSuccess(m) {
		return strings.Contains(name, "status") // a lone code may be a vendor's own
	}
	value := wordsOf(m.text)
	return !strings.Contains(m.text, " ") && doneWords.MatchString(value) && !aboutLimits.MatchString(value) && !limitWords.MatchString(value)
}

func isSuccess(status node) bool { return 200 <= status.number() && status.number() < 300 }

// namesWork reports whether an id may be that of something made, rather than of
// the error, the request or its sender. Heroku and DigitalOcean give their code as "id".
func namesWork(name string, m node, level scrutiny) bool {
	if name == "id" {
		return level != withinError && !aboutLimits.MatchString(wordsOf(m.text))
	}
	return m.isContainer() || idOfWork.MatchString(name) || !errorWords.MatchString(name) && !contextWords.MatchString(name)
}

var errorMark = anyOf(`err\w* fault\w* message msg retry`)

// wrapsError reports whether an object has a member that marks it as an error.
func wrapsError(n node) bool {
	return slices.ContainsFunc(n.kids, func(m node) bool {
		name := wordsOf(m.name)
		return !m.isEmpty() && errorMark.MatchString(name) || outcomeWords.MatchString(name) && 400 <= m.number() && m.number() < 600
	})
}

// isFigure reports whether a value may be a count, an id or a yes.
func isFigure(text string) bool {
	return text == "true" || strings.ContainsAny(text, "0123456789") && !strings.Contains(text, " ")
}
