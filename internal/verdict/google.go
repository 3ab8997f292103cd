package verdict

import (
	"encoding/json"
	"strings"
)

// readReasons reads the list of errors in Google's older format.
func (f *findings) readReasons(errs []cause) {
	for i := range errs {
		f.note(reasonKind(errs[i].Reason, errs[i].Message))
		f.readRemarks(&errs[i])
	}
}

func reasonKind(reason, message string) Kind {
	switch reason {
	case "userRateLimitExceeded", "userRateLimitExceededUnreg", "rateLimitExceededUnreg",
		"sharingRateLimitExceeded", "concurrentLimitExceeded", "servingLimitExceeded":
		return Throttled
	case "quotaExceeded":
		// Mostly a day's quota or a count of things, but Analytics means a rate.
		if shortPeriod.MatchString(message) {
			return Throttled
		}
		return Spent
	case "variableTermLimitExceeded", "variableTermExpiredDailyExceeded":
		return Spent
	case "RESOURCE_QUOTA_EXCEEDED":
		return Incurable
	}
	return codeKind(reason)
}

// A detail is any of the messages that a google.rpc.Status carries.
type detail struct {
	Type string `json:"@type"`

	RetryDelay scalar // of RetryInfo

	Reason   string // of ErrorInfo
	Metadata struct {
		Limit string `json:"quota_limit"`
		Value scalar `json:"quota_limit_value"`
	}

	Violations []struct { // of QuotaFailure
		QuotaID    string
		QuotaValue scalar
	}
}

// readDetails reads Google's list of details, or Anthropic's single one.
func (f *findings) readDetails(member json.RawMessage) {
	var single cause
	if unmarshal(member, &single) {
		f.note(codeKind(string(single.SnakeCode)))
	}
	var details list[detail]
	if !unmarshal(member, &details) {
		return
	}
	for _, d := range details.items {
		switch d.Type[strings.LastIndexByte(d.Type, '/')+1:] {
		case "google.rpc.RetryInfo":
			f.noteWait(scalar(strings.TrimSuffix(string(d.RetryDelay), "s")).number())
		case "google.rpc.ErrorInfo":
			f.note(reasonKind(d.Reason, ""))
			f.readQuota(d.Metadata.Limit, d.Metadata.Value)
		case "google.rpc.QuotaFailure":
			for _, v := range d.Violations {
				f.readQuota(v.QuotaID, v.QuotaValue)
			}
		}
	}
}

func (f *findings) readQuota(name string, size scalar) {
	if name != "" {
		f.quotas = append(f.quotas, name)
	}
	if size == "0" {
		f.note(Incurable)
	}
}
