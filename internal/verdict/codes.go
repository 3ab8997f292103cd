package verdict

import (
	"regexp"
	"slices"
	"strings"
)

// codeKind knows the codes that mean the same whoever sends them. Vendors spell
// them as RATE_LIMITED, rateLimited or rate-limited.
func codeKind(code string) Kind {
	code = strings.ToLower(separators.Replace(code))
	switch code {
	case "ratelimit", "ratelimited", "ratelimiterror", "ratelimitexceeded", "ratelimitreached",
		"throttled", "toomanyrequests", "ipratelimitexceeded", "graphqlratelimit", "requestratelimited",
		"complexitybudgetexhausted", "maxconcurrencyexceeded", "concurrencylimitexceeded":
		return Throttled
	case "overloadederror", "engineoverloadederror", "serverisoverloaded":
		return Overloaded
	case "dailylimitexceeded", "dailylimitexceededunreg", "dailyquotaexceeded", "monthlyquotaexceeded",
		"dailyratelimitexceeded", "monthlylimitexceeded", "monthlyratelimitexceeded", "usagelimitreached":
		return Spent
	case "insufficientquota", "insufficientbalance", "insufficientcredits", "creditbalanceexhausted",
		"exceededcurrentquotaerror", "billingerror", "billingnotactive", "billinghardlimitreached",
		"organizationspendlimitexceeded", "projectspendlimitexceeded", "organizationusagelimitexceeded",
		"enforcedspendlimitreached", "budgetexceeded", "accessterminated",
		"requesttoolarge", "maxcostexceeded":
		return Incurable
	}
	if strings.HasSuffix(code, "ratelimitexceeded") || strings.HasSuffix(code, "ratelimited") {
		return Interrupted // the limit may be one that the server itself met
	}
	return None
}

var separators = strings.NewReplacer("_", "", "-", "")

// awsKind knows the codes of AWS and of the clouds that share its format. They
// are matched exactly, since OAuth's slow_down is not S3's SlowDown.
func awsKind(code, message string) Kind {
	// As in "com.amazon.coral#Throttling:http://…" or "Throttling;Sender".
	if end := strings.IndexAny(code, ":;,"); end >= 0 {
		code = code[:end]
	}
	switch code[strings.LastIndexByte(code, '#')+1:] {
	case "Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled", "RequestThrottledException",
		"TooManyRequestsException", "ProvisionedThroughputExceededException", "TransactionInProgressException",
		"RequestLimitExceeded", "BandwidthLimitExceeded", "SlowDown", "PriorRequestNotComplete", "EC2ThrottledException",
		"Throttling.User", "Throttling.Api", "SlowDownRead", "SlowDownWrite":
		return Throttled
	case "ServerBusy":
		return Interrupted
	case "LimitExceededException":
		// Kinesis means a rate by it. Most services mean too many of a thing.
		if rateExceeded.MatchString(message) {
			return Throttled
		}
		if message != "" && !mayBeRate.MatchString(message) {
			return Spent
		}
	case "ServiceQuotaExceededException":
		return Spent
	}
	return None
}

var (
	rateExceeded = regexp.MustCompile(`(?i)^(rate (limit )?exceeded|too many requests|attempt limit exceeded)`)
	mayBeRate    = regexp.MustCompile(`(?i)\brate\b|throttl|too many|per sec|concurren|again|retry`)
)

// problemKind knows the problem types of the IETF's RateLimit draft.
func problemKind(uri string) Kind {
	switch _, name, _ := strings.Cut(uri, "iana.org/assignments/http-problem-types#"); name {
	case "quota-exceeded", "temporary-reduced-capacity", "abnormal-usage-detected":
		return Throttled
	}
	return None
}

// salesforceKind tells the daily allowance from the limits on concurrency, which
// share its code.
func salesforceKind(code, message string) Kind {
	switch {
	case code != "REQUEST_LIMIT_EXCEEDED":
		return None
	case strings.HasPrefix(message, "TotalRequests"):
		return Spent
	}
	return Throttled
}

// metaKind knows the Graph API's numbers. It may send one after the work is done.
func metaKind(errorType string, code scalar) Kind {
	n := code.number()
	perUseCase := 80000 <= n && n <= 80014
	if errorType == "OAuthException" && (perUseCase || slices.Contains([]float64{4, 17, 32, 613, 130429}, n)) {
		return Interrupted
	}
	return None
}

// isSecondary reports whether an error is GitHub's secondary limit, under its
// present name or the one that older Enterprise servers use.
func isSecondary(message, documentation string) bool {
	return strings.HasPrefix(message, "You have exceeded a secondary rate limit") ||
		strings.HasPrefix(message, "You have triggered an abuse detection mechanism") ||
		strings.HasSuffix(documentation, "secondary-rate-limits") ||
		strings.HasSuffix(documentation, "abuse-rate-limits")
}
