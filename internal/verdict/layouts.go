package verdict

import (
	"net/http"
	"strings"
)

// readWords reads a page or plain text. It has no codes, but may own up to work,
// and gives a 403 its topic.
func (f *findings) readWords(text string) {
	if strings.HasPrefix(text, "k8s\x00") && strings.Contains(text, "DisruptionBudget") { // a Status in protobuf
		f.look(statusCause, "DisruptionBudget", "")
	}
	f.Begun = tellsOfWork(text)
	if f.status == http.StatusForbidden && text != "" {
		f.prose = append(f.prose, text)
	}
}

// readXML reads an error in any of AWS's three layouts.
func (f *findings) readXML(root node) {
	if f.status < http.StatusBadRequest {
		return
	}
	f.prose = append(f.prose, root.kids[0].text)
	for _, parent := range []node{root, root.get("ErrorResponse"), root.get("Response", "Errors")} {
		for _, e := range parent.kids {
			if e.name == "Error" {
				f.look(awsXML|awsCode|anyCode, e.get("Code").text, e.get("Message").text)
				f.readRemarks(e)
			}
		}
	}
}

// readJSON reads an answer, or a batch of them. Unless all were turned away, some ran.
func (f *findings) readJSON(root node) {
	f.prose = append(f.prose, "") // a body with no message is not a silent one
	batch := root.items()
	var greatest Kind
	someRan, someData := false, false
	for _, answer := range batch {
		f.Kind, f.proven = None, false
		f.readAnswer(answer)
		f.doubtful = f.doubtful || f.Kind != None && !f.proven
		greatest, someRan = max(greatest, f.Kind), someRan || f.Kind == None
		someData = someData || len(batch) > 1 && hasData(answer)
	}
	f.Kind = greatest
	if someData || someRan && greatest != None {
		f.noteResults()
	}
}

func hasData(answer node) bool { return len(answer.get("data").kids) > 0 }

// noteResults records that there are results beside the errors. Outside GraphQL
// they may only describe the error, so the rest of the response still counts.
func (f *findings) noteResults() {
	f.Begun = true
	if f.graphQL {
		f.note(Served)
	}
}

// readAnswer reads the top level of a body. Only GraphQL and Slack put refusals in a success.
func (f *findings) readAnswer(a node) {
	failed := f.status >= http.StatusBadRequest
	if failed || f.graphQL {
		f.readErrors(a)
		f.readCost(a.get("extensions", "cost"))
	}
	if a.get("ok").text == "false" && f.look(errorText, a.get("error").text, "") {
		f.readWaits(a)
	}
	if !failed {
		return
	}
	f.readCause(a)
	f.look(problemType, a.get("type").text, "") // any other type here may well be the input's
	f.readWaits(a.get("parameters"))            // Telegram's
	for _, message := range a.get("errorMessages").kids {
		f.prose = append(f.prose, message.text)
	}
	for _, cause := range a.get("details", "causes").kids {
		f.look(statusCause, cause.get("reason").text, "")
	}
	f.readError(a.get("error"))
}

// readError reads the "error" member, which is a code, a message or an object.
func (f *findings) readError(e node) {
	if e.shape == scalar {
		f.look(anyCode, e.text, "")
		f.prose = append(f.prose, e.text)
		return
	}
	code, errorType, message := e.get("code").text, e.get("type").text, e.get("message").text
	if f.look(errorObject, code, message) || f.look(errorObject, errorType, message) {
		f.readRemarks(e)
		return
	}
	f.readCause(e)
	f.look(anyCode, errorType, message)
	if errorType == "OAuthException" {
		f.look(metaCode, code, message)
	}
	for _, item := range e.get("errors").kids { // Google's older format
		f.look(googleReason|anyCode, item.get("reason").text, item.get("message").text)
		f.readRemarks(item)
	}
	for _, detail := range e.get("details").items() {
		f.readDetail(detail)
	}
}

// readDetail reads one of a google.rpc.Status's details, or Anthropic's only one.
func (f *findings) readDetail(d node) {
	f.look(anyCode, d.get("error_code").text, "")
	switch name := d.get("@type").text; name[strings.LastIndexByte(name, '/')+1:] {
	case "google.rpc.RetryInfo":
		f.noteWait(numberIn(strings.TrimSuffix(d.get("retryDelay").text, "s")))
	case "google.rpc.ErrorInfo":
		f.look(googleReason|anyCode, d.get("reason").text, "")
		f.readQuota(d.get("metadata", "quota_limit").text, d.get("metadata", "quota_limit_value").text)
	case "google.rpc.QuotaFailure":
		for _, v := range d.get("violations").kids {
			f.readQuota(v.get("quotaId").text, v.get("quotaValue").text)
		}
	}
}

func (f *findings) readQuota(name, size string) {
	if name != "" {
		f.quotas = append(f.quotas, name)
	}
	if size == "0" {
		f.note(Incurable)
	}
}

// readErrors reads GraphQL's list of errors, or any other answer's. Outside
// GraphQL, or beside other errors, one may be about a single item of many.
func (f *findings) readErrors(a node) {
	errs := a.get("errors")
	if errs.shape != list || errs.isEmpty() {
		return
	}
	for _, e := range errs.kids {
		f.proven = false
		f.readListed(e)
		f.doubtful = f.doubtful || !f.proven || !f.graphQL
	}
	// In GraphQL even null is data: a field that fails can erase the results of those before it.
	f.Begun = f.Begun || f.graphQL && a.get("data").shape != absent
	if hasData(a) {
		f.noteResults()
	}
}

func (f *findings) readListed(e node) {
	extensions, message := e.get("extensions"), e.get("message").text
	f.look(graphQLType|anyCode, e.get("type").text, message)
	f.look(graphQLCode|anyCode, extensions.get("code").text, message)
	f.look(graphQLCode, extensions.get("statusCode").text, message)
	f.look(graphQLText, message, message)
	f.look(anyCode, extensions.get("type").text, message)
	f.look(anyCode, e.get("code").text, message)
	f.look(awsCode|anyCode, e.get("errorType").text, message) // AppSync's
	f.readRemarks(e)
	f.readWaits(extensions)
}

// readCost reads Shopify's account of a query's price and of the bucket it draws on.
func (f *findings) readCost(cost node) {
	const largest = 1 << 50
	status, price := cost.get("throttleStatus"), cost.get("requestedQueryCost").number()
	size, rate := status.get("maximumAvailable").number(), status.get("restoreRate").number()
	if size < 1 || size > largest || rate <= 0 {
		return
	}
	left := min(max(status.get("currentlyAvailable").number(), 0), size)
	f.Bucket = Bucket{Size: int64(size), Available: int64(left), FullIn: duration((size - left) / rate)}
	switch {
	case f.Kind != Throttled:
	case price > size:
		f.note(Incurable)
	default:
		f.noteWait((price - left) / rate)
	}
}

// readCause reads the members that describe an error, at whatever level of a body.
func (f *findings) readCause(c node) {
	message := c.get("message").text
	f.look(awsCode|anyCode, c.get("code").text, message)
	f.look(awsCode, c.get("__type").text, message)
	f.look(anyCode, c.get("error_code").text, message)
	f.look(anyCode, c.get("errorCode").text, message)
	f.readRemarks(c)
}

// readRemarks reads all of a cause but its codes.
func (f *findings) readRemarks(c node) {
	f.look(errorMessage, c.get("message").text, "")
	f.look(errorMessage, c.get("documentation_url").text, "")
	f.readWaits(c)
	for _, name := range []string{"message", "msg", "detail", "title", "description", "reason"} {
		if text := strings.TrimSpace(c.get(name).text); text != "" {
			f.prose = append(f.prose, text)
		}
	}
}

func (f *findings) readWaits(c node) {
	const (
		firstUnixSecond, lastUnixMilli = 1e9, 1e13
		longestCamel                   = 120 // more is as likely to be in milliseconds
	)
	in := func(name string) float64 { return c.get(name).number() }
	if n := in("retry_after"); n < firstUnixSecond || n > lastUnixMilli {
		f.noteWait(n)
	}
	if n := in("retryAfter"); n <= longestCamel {
		f.noteWait(n)
	}
	f.noteWait(max(in("retry_after_ms"), in("retryAfterMs")) / 1000)
	f.noteWait(max(in("retry_in_seconds"), in("retry_after_seconds"), in("retryAfterSeconds")))
}
