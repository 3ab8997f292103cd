package verdict

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// A place is where in a response a family puts its codes. Places combine as bits.
type place uint16

const (
	anyCode        place = 1 << iota // any member that holds an error's code, however it is spelled
	awsCode                          // __type, a code, or X-Amzn-ErrorType
	awsXML                           // the Code of an error in XML
	errorObject                      // error.code or error.type
	errorText                        // "error", beside "ok":false
	errorMessage                     // a message, or the address of its documentation
	googleReason                     // the reason of an error or of an ErrorInfo
	graphQLType                      // errors[].type
	graphQLCode                      // errors[].extensions.code
	graphQLText                      // errors[].message
	problemType                      // the type of a problem, as in RFC 9457
	metaCode                         // error.code, where error.type is OAuthException
	statusCause                      // details.causes[].reason, in a Kubernetes Status
	slackFailure                     // X-Slack-Failure
	firewallAction                   // a header in which a firewall says what it did
)

var headerPlaces = []struct {
	name string
	in   place
}{
	{"X-Amzn-ErrorType", awsCode},
	{"X-Amzn-Query-Error", awsCode},
	{"X-Slack-Failure", slackFailure},
	{"Cf-Mitigated", firewallAction},
	{"X-Vercel-Mitigated", firewallAction},
	{"X-Amzn-Waf-Action", firewallAction},
}

// A sign is some codes that tell of one kind of obstacle.
type sign struct {
	in      place
	codes   []string
	like    *regexp.Regexp // in place of codes
	message *regexp.Regexp // that the error's message must match, if any
	kind    Kind

	also      int  // a status outside 4xx under which the family sends it before any work
	late      bool // it may be sent after the work is done
	secondary bool // it is GitHub's secondary limit
}

// proves reports whether s, under this status, shows that no work was done.
// Under any other, it may have been relayed from a call that the server made midway.
func (s *sign) proves(status int) bool { return status/100 == 4 || status == s.also }

// signs are tried in order, so a family's own meaning comes before the common one.
var signs = []sign{
	// AWS, and the clouds that share its format. OAuth's slow_down is not S3's SlowDown.
	{in: awsXML, kind: Throttled, also: http.StatusServiceUnavailable,
		codes: strings.Fields("SlowDown SlowDownRead SlowDownWrite RequestLimitExceeded RequestThrottled Throttling")},
	{in: awsCode, kind: Throttled, also: http.StatusBadGateway, codes: []string{"EC2ThrottledException"}},
	{in: awsCode, kind: Throttled, also: statusBandwidthLimit, codes: []string{"BandwidthLimitExceeded"}},
	{in: awsCode, kind: Throttled, codes: strings.Fields(`Throttling Throttling.User Throttling.Api ThrottlingException
		ThrottledException RequestThrottled RequestThrottledException TooManyRequestsException RequestLimitExceeded
		ProvisionedThroughputExceededException TransactionInProgressException PriorRequestNotComplete SlowDown`)},
	{in: awsCode, kind: Throttled, codes: []string{"LimitExceededException"}, message: aboutPace},
	{in: awsCode, kind: Spent, codes: []string{"LimitExceededException"}, message: regexp.MustCompile(`.`)}, // too many of a thing
	{in: awsCode, kind: Spent, codes: []string{"ServiceQuotaExceededException"}},
	{in: awsCode, kind: Throttled, late: true, codes: []string{"ServerBusy"}}, // Azure Storage

	// Google. Its quotaExceeded is mostly a day's quota or a count of things, but Analytics means a rate.
	{in: googleReason, kind: Throttled, codes: strings.Fields(`userRateLimitExceeded userRateLimitExceededUnreg
		rateLimitExceededUnreg sharingRateLimitExceeded concurrentLimitExceeded servingLimitExceeded`)},
	{in: googleReason, kind: Throttled, codes: []string{"quotaExceeded"}, message: shortPeriod},
	{in: googleReason, kind: Spent, codes: strings.Fields("quotaExceeded variableTermLimitExceeded variableTermExpiredDailyExceeded")},
	{in: googleReason, kind: Incurable, codes: []string{"RESOURCE_QUOTA_EXCEEDED"}},

	// GitHub. Older Enterprise servers speak of abuse.
	{in: graphQLType, kind: Throttled, also: http.StatusOK, codes: strings.Fields("RATE_LIMITED RATE_LIMIT")},
	{in: errorMessage, kind: Throttled, also: http.StatusOK, secondary: true, like: regexp.MustCompile(
		`^You have (exceeded a secondary rate limit|triggered an abuse detection mechanism)|^https?://\S*(secondary|abuse)-rate-limits$`)},

	// Shopify, whose older versions send one word and no code, and monday.com.
	{in: graphQLText, kind: Throttled, also: http.StatusOK, codes: []string{"Throttled"}},
	{in: graphQLCode, kind: Throttled, also: http.StatusOK, codes: strings.Fields("THROTTLED COMPLEXITY_BUDGET_EXHAUSTED")},
	{in: graphQLCode, kind: Throttled, codes: []string{"429"}},

	// Slack.
	{in: errorText | slackFailure, kind: Throttled, also: http.StatusOK, codes: strings.Fields("ratelimited rate_limited")},

	// Salesforce's daily allowance shares a code with its limits on concurrency.
	{in: anyCode, kind: Spent, codes: []string{"requestlimitexceeded"}, message: regexp.MustCompile(`^TotalRequests`)},
	{in: anyCode, kind: Throttled, codes: []string{"requestlimitexceeded"}},

	// Meta.
	{in: metaCode, kind: Throttled, late: true, like: regexp.MustCompile(`^(4|17|32|613|130429|8000\d|8001[0-4])$`)},

	// The IETF's RateLimit draft.
	{in: problemType, kind: Throttled, also: http.StatusServiceUnavailable, like: ietfProblem("temporary-reduced-capacity")},
	{in: problemType, kind: Throttled, like: ietfProblem("quota-exceeded|abnormal-usage-detected")},

	// Language models. Alibaba's Model Studio uses OpenAI's code for billing for its tokens a minute.
	{in: errorObject, kind: Throttled, codes: []string{"insufficient_quota"},
		message: regexp.MustCompile(`error-code#(token|rate)-limit|^Allocated quota exceeded`)},
	{in: errorObject, kind: Overloaded, also: http.StatusServiceUnavailable, codes: []string{"server_is_overloaded"}},

	// A 429 that is about no rate: Stripe's lock, an eviction that Kubernetes forbids, a test for browsers.
	{in: errorObject, kind: Locked, codes: []string{"lock_timeout"}},
	{in: statusCause, kind: Incurable, codes: []string{"DisruptionBudget"}},
	{in: errorMessage, kind: Incurable, like: regexp.MustCompile(`^Cannot evict pod as it would violate`)},
	{in: firewallAction, kind: Incurable, codes: strings.Fields("challenge captcha")},

	// Anyone.
	{in: anyCode, kind: Throttled, codes: strings.Fields(`ratelimit ratelimited ratelimiterror ratelimitexceeded ratelimitreached
		throttled toomanyrequests ipratelimitexceeded graphqlratelimit requestratelimited
		complexitybudgetexhausted maxconcurrencyexceeded concurrencylimitexceeded`)},
	{in: anyCode, kind: Overloaded, codes: strings.Fields("overloadederror engineoverloadederror serverisoverloaded")},
	{in: anyCode, kind: Spent, codes: strings.Fields(`dailylimitexceeded dailylimitexceededunreg dailyquotaexceeded
		dailyratelimitexceeded monthlyquotaexceeded monthlylimitexceeded monthlyratelimitexceeded usagelimitreached`)},
	{in: anyCode, kind: Incurable, codes: strings.Fields(`insufficientquota insufficientbalance insufficientcredits
		creditbalanceexhausted exceededcurrentquotaerror billingerror billingnotactive billinghardlimitreached
		organizationspendlimitexceeded projectspendlimitexceeded organizationusagelimitexceeded
		enforcedspendlimitreached budgetexceeded accessterminated requesttoolarge maxcostexceeded`)},
	{in: anyCode, kind: Throttled, late: true, like: regexp.MustCompile(`ratelimit(ed|exceeded)$`)}, // perhaps the server's own
}

func ietfProblem(names string) *regexp.Regexp {
	return regexp.MustCompile(`iana\.org/assignments/http-problem-types#(` + names + `)$`)
}

// signOf returns the first sign that code is, in any of these places.
func signOf(in place, code, message string) (*sign, bool) {
	if code == "" {
		return nil, false
	}
	for i := range signs {
		s := &signs[i]
		if s.in&in != 0 && s.has(spelledFor(s.in, code)) && (s.message == nil || s.message.MatchString(message)) {
			return s, true
		}
	}
	return nil, false
}

func (s *sign) has(code string) bool {
	return slices.Contains(s.codes, code) || s.like != nil && s.like.MatchString(code)
}

var separators = strings.NewReplacer("_", "", "-", "")

// spelledFor returns code as the table spells those of a place.
func spelledFor(in place, code string) string {
	switch in {
	case anyCode: // RATE_LIMITED, rateLimited or rate-limited
		return strings.ToLower(separators.Replace(code))
	case awsCode: // "com.amazon.coral#Throttling:http://…" or "Throttling;Sender"
		if end := strings.IndexAny(code, ":;,"); end >= 0 {
			code = code[:end]
		}
		return code[strings.LastIndexByte(code, '#')+1:]
	case firewallAction:
		return strings.ToLower(code)
	}
	return code
}
