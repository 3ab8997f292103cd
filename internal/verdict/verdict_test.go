package verdict

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
)

func read(status int, body string) Verdict {
	return Read(&http.Response{StatusCode: status}, strings.NewReader(body), true)
}

func google(reason, message string) string {
	return fmt.Sprintf(`{"error":{"errors":[{"domain":"usageLimits","reason":%q,"message":%q}],"code":403}}`, reason, message)
}

func rpc(details ...string) string {
	return `{"error":{"code":429,"message":"You exceeded your current quota.","status":"RESOURCE_EXHAUSTED",` +
		`"details":[{"@type":"type.googleapis.com/google.rpc.` + strings.Join(details, `},{"@type":"type.googleapis.com/google.rpc.`) + `}]}}`
}

func shopify(result string, requested, available int) string {
	return fmt.Sprintf(`{%s,"extensions":{"cost":{"requestedQueryCost":%d,"actualQueryCost":null,`+
		`"throttleStatus":{"maximumAvailable":1000.0,"currentlyAvailable":%d,"restoreRate":50.0}}}}`, result, requested, available)
}

const begun, clean = true, false

const throttled = `"errors":[{"message":"Throttled","extensions":{"code":"THROTTLED"}}]`

// The bodies are in the manner of the APIs named. Their kinds are model-labelled.
var bodies = map[string]struct {
	status int
	body   string
	kind   Kind
	begun  bool // checked where it matters: beside a kind, or a status that may refuse
	wait   time.Duration
}{
	"Google, per user":       {403, google("userRateLimitExceeded", "User Rate Limit Exceeded"), Throttled, clean, 0},
	"Google, in a list":      {403, "[" + google("rateLimitExceeded", "") + "]", Throttled, clean, 0},
	"Google, concurrency":    {403, google("quotaExceeded", "Too many concurrent connections."), Throttled, clean, 0},
	"Google, daily":          {403, google("dailyLimitExceeded", ""), Spent, clean, 0},
	"Google, daily in words": {403, google("rateLimitExceeded", "Quota exceeded for limit 'Queries per day'"), Spent, clean, 0},
	"YouTube":                {403, google("quotaExceeded", "You have exceeded your quota."), Spent, clean, 0},
	"Google, storage":        {403, google("storageQuotaExceeded", ""), None, clean, 0},
	"Google, ErrorInfo":      {403, rpc(`ErrorInfo","reason":"RATE_LIMIT_EXCEEDED","metadata":{"quota_limit":"ReadsPerMinute"}`), Throttled, clean, 0},
	"Google, no quota":       {429, rpc(`ErrorInfo","reason":"RATE_LIMIT_EXCEEDED","metadata":{"quota_limit_value":"0"}`), Incurable, clean, 0},
	"Gemini, a minute's":     {429, rpc(`QuotaFailure","violations":[{"quotaId":"RequestsPerMinute"}]`, `RetryInfo","retryDelay":"1.5s"`), None, clean, 1500 * time.Millisecond},
	"Gemini, a day's":        {429, "[" + rpc(`QuotaFailure","violations":[{"quotaId":"GenerateRequestsPerDayPerProject"}]`) + "]", Spent, clean, 0},

	"AWS, too many things":  {400, `{"__type":"LimitExceededException","message":"Cannot exceed quota for PoliciesPerRole: 10"}`, Spent, clean, 0},
	"AWS, an unclear limit": {400, `{"__type":"LimitExceededException","message":"Stream \"Rate exceeded\" has 500 shards"}`, Spent, clean, 0},
	"IAM, too many things":  {400, `<ErrorResponse><Error><Code>LimitExceeded</Code></Error></ErrorResponse>`, None, clean, 0},
	"Kinesis":               {400, `{"__type":"LimitExceededException","message":"Rate exceeded for stream a."}`, Throttled, clean, 0},
	"Bedrock, daily":        {429, `{"message":"Too many tokens per day, please wait before trying again."}`, Spent, clean, 0},
	"Azure Storage":         {503, "\ufeff" + `<?xml version="1.0" encoding="utf-8"?><Error><Code>ServerBusy</Code></Error>`, Throttled, begun, 0},
	"a limit met upstream":  {502, `{"__type":"ThrottlingException"}`, Throttled, begun, 0},

	"GitHub":                 {200, `{"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded"}]}`, Throttled, clean, 0},
	"GitHub, newer":          {200, `{"errors":[{"type":"RATE_LIMIT","code":"graphql_rate_limit"}]}`, Throttled, clean, 0},
	"Linear":                 {400, `{"errors":[{"extensions":{"type":"ratelimited","code":"RATELIMITED"}}]}`, Throttled, clean, 0},
	"monday":                 {200, `{"errors":[{"extensions":{"code":"COMPLEXITY_BUDGET_EXHAUSTED","retry_in_seconds":7}}],"account_id":1}`, Throttled, clean, 7 * time.Second},
	"Shopify":                {200, shopify(throttled, 150, 50), Throttled, clean, 2 * time.Second},
	"Shopify, too large":     {200, shopify(throttled, 1001, 1000), Incurable, clean, 0},
	"Shopify, served":        {200, shopify(`"data":{"a":1}`, 150, 50), None, clean, 0},
	"GraphQL, null data":     {200, `{"data":null,` + throttled + `}`, Throttled, begun, 0},
	"GraphQL, in a field":    {200, `{"errors":[{"path":["notify",0],"type":"RATE_LIMITED"}]}`, Throttled, begun, 0},
	"GraphQL, with data":     {429, `{"data":{"pay":1,"notify":null},` + throttled + `}`, Served, begun, 0},
	"GraphQL, a whole batch": {200, `[{` + throttled + `},{` + throttled + `}]`, Throttled, clean, 0},
	"GraphQL, half a batch":  {200, `[{"data":{"pay":1}},{` + throttled + `}]`, Served, begun, 0},
	"GraphQL, another error": {200, `{"errors":[{"type":"NOT_FOUND","message":"RATE_LIMITED"}]}`, None, clean, 0},
	"GraphQL, a field's 429": {429, `{"data":null,"errors":[{"path":["notify"],"type":"RATE_LIMITED"}]}`, Throttled, begun, 0},
	"a bare code on a 429":   {429, `{"data":null,"errors":[{"code":"RATE_LIMITED"}]}`, Throttled, begun, 0},
	"GraphQL, errors unread": {200, `{"errors":[` + strings.Repeat(`{"type":"RATE_LIMITED"},`, 64) + `{"path":["a"]}]}`, Throttled, begun, 0},
	"GraphQL, a long batch":  {200, `[` + strings.Repeat(`{`+throttled+`},`, 64) + `{"data":{"pay":1}}]`, Served, begun, 0},
	"GraphQL, a status":      {200, `{"errors":[{"extensions":{"statusCode":429}}]}`, Throttled, begun, 0},
	"AppSync":                {200, `{"errors":[{"errorType":"TooManyRequestsException"}]}`, Throttled, begun, 0},
	"Shopify, no code":       {200, `{"errors":[{"message":"Throttled"}]}`, Throttled, clean, 0},
	"one item of many":       {400, `{"created":[1],"errors":[{"code":"rate_limited"}]}`, Throttled, begun, 0},

	"Slack":                  {200, `{"ok":false,"error":"ratelimited"}`, Throttled, clean, 0},
	"Slack, another error":   {200, `{"ok":false,"error":"channel_not_found"}`, None, clean, 0},
	"Salesforce, concurrent": {403, `[{"message":"ConcurrentPerOrgLongTxn Limit exceeded","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, Throttled, clean, 0},
	"Salesforce, daily":      {403, `[{"message":"TotalRequests Limit exceeded.","errorCode":"REQUEST_LIMIT_EXCEEDED"}]`, Spent, clean, 0},
	"IETF":                   {503, `{"type":"https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"}`, Throttled, clean, 0},
	"another problem":        {403, `{"type":"https://example.com/problems#quota-exceeded"}`, None, clean, 0},
	"Meta":                   {400, `{"error":{"type":"OAuthException","code":17}}`, Throttled, begun, 0},
	"Meta, ads":              {400, `{"error":{"type":"OAuthException","code":80004}}`, Throttled, begun, 0},
	"a named limit":          {403, `{"code":"ACCOUNT_RATE_LIMIT_EXCEEDED"}`, Throttled, begun, 0},
	"camel case":             {429, `{"retryAfter":7}`, None, clean, 7 * time.Second},
	"camel case, seconds":    {429, `{"error":{"retryAfterSeconds":600}}`, None, clean, 10 * time.Minute},
	"camel case, ms":         {429, `{"retryAfterMs":1500}`, None, clean, 1500 * time.Millisecond},
	"Meta, a bad token":      {400, `{"error":{"type":"OAuthException","code":190}}`, None, clean, 0},
	"Telegram":               {429, `{"ok":false,"error_code":429,"parameters":{"retry_after":35}}`, None, clean, 35 * time.Second},
	"Discord":                {429, `{"message":"You are being rate limited.","retry_after":0.25,"global":false}`, None, clean, 250 * time.Millisecond},
	"Dropbox":                {429, `{"error":{"reason":{".tag":"too_many_requests"},"retry_after":"3"}}`, None, clean, 3 * time.Second},
	"Matrix":                 {429, `{"errcode":"M_LIMIT_EXCEEDED","retry_after_ms":2000}`, None, clean, 2 * time.Second},
	"HubSpot, daily":         {429, `{"message":"You have reached your daily limit.","policyName":"DAILY"}`, Spent, clean, 0},
	"two periods":            {429, `{"message":"The limits are 5 per second and 1000 per day."}`, None, clean, 0},

	"OpenAI, out of credit":  {429, `{"error":{"type":"insufficient_quota","code":null}}`, Incurable, clean, 0},
	"OpenAI, too large":      {429, `{"error":{"message":"Request too large for m on tokens per min (TPM): Limit 30, Requested 45.","code":"rate_limit_exceeded"}}`, Incurable, clean, 0},
	"OpenAI, by the figures": {429, `{"error":{"message":"Rate limit reached (TPM): Limit 90, Used 0, Requested 100."}}`, Incurable, clean, 0},
	"OpenAI, within them":    {429, `{"error":{"message":"Rate limit reached (TPM): Limit 100, Used 50, Requested 90."}}`, None, clean, 0},
	"OpenAI, a rate":         {429, `{"error":{"message":"Rate limit reached for m on tokens per min (TPM).","code":"rate_limit_exceeded"}}`, Throttled, clean, 0},
	"Anthropic, spend cap":   {429, `{"type":"error","error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, Incurable, clean, 0},
	"Moonshot, overloaded":   {429, `{"error":{"type":"engine_overloaded_error"}}`, Overloaded, clean, 0},
	"Zhipu, out of credit":   {429, `{"error":{"code":"1113","message":"Insufficient balance or no resource package."}}`, Incurable, clean, 0},

	"Alibaba, a minute's":         {429, `{"error":{"message":"See https://example.com/error-code#token-limit","type":"insufficient_quota","code":"insufficient_quota"}}`, Throttled, clean, 0},
	"OpenAI, overloaded":          {503, `{"error":{"type":"service_unavailable_error","code":"server_is_overloaded"}}`, Overloaded, clean, 0},
	"Lambda, not started":         {502, `{"__type":"EC2ThrottledException"}`, Throttled, clean, 0},
	"DynamoDB, too many at once":  {400, `{"__type":"a#LimitExceededException","message":"Only 500 table operations may run simultaneously"}`, Throttled, clean, 0},
	"Stripe, a lock":              {429, `{"error":{"code":"lock_timeout","type":"invalid_request_error"}}`, Locked, clean, 0},
	"Kubernetes, an eviction":     {429, `{"kind":"Status","details":{"causes":[{"reason":"DisruptionBudget"}]},"code":429}`, Incurable, clean, 0},
	"Kubernetes, in protobuf":     {429, "k8s\x00\n\x0c\n\x02v1\x12\x06Status\x12\x14\n\x10DisruptionBudget", Incurable, clean, 0},
	"S3":                          {503, `<Error><Code>SlowDown</Code><RequestId>4442587F</RequestId><HostId>a1</HostId></Error>`, Throttled, clean, 0},
	"S3's code, relayed":          {503, `{"code":"SlowDown"}`, Throttled, begun, 0},
	"a common code on a 503":      {503, `{"code":"too_many_requests"}`, Throttled, begun, 0},
	"a common code on a 200":      {200, `{"errors":[{"extensions":{"code":"rate-limited"}}]}`, Throttled, begun, 0},
	"GraphQL, unlike errors":      {200, `{"errors":[{"type":"RATE_LIMITED"},{"type":"NOT_FOUND"}]}`, Throttled, begun, 0},
	"GraphQL, and something else": {200, `{"errors":[{"type":"RATE_LIMITED"}],"owner":"kim"}`, Throttled, begun, 0},

	"an echoed message":     {400, `{"error":{"code":"invalid","message":"\"Throttling\" and rateLimitExceeded are reserved"}}`, None, clean, 0},
	"an echoed object":      {400, `{"type":"throttled","input":{"error":{"code":"Throttling"},"retry_after":5}}`, None, clean, 0},
	"an echoed element":     {400, `<Error><Code>InvalidArgument</Code><Value><Code>SlowDown</Code></Value></Error>`, None, clean, 0},
	"an echoed path":        {429, `{"message":"Too many requests to /reports/daily"}`, None, clean, 0},
	"an echoed label":       {403, `{"message":"No access to \"secondary rate limit\""}`, None, clean, 0},
	"another document":      {400, `<Coupon><Code>SlowDown</Code></Coupon>`, None, clean, 0},
	"a stored document":     {200, `{"data":{"note":{` + throttled + `,"retry_after":9}}}`, None, clean, 0},
	"a stored error":        {200, `{"error":"ratelimited","code":"Throttling","retry_after":9}`, None, clean, 0},
	"OAuth's device flow":   {400, `{"error":"slow_down"}`, None, clean, 0},
	"plain words":           {400, `Throttling`, None, clean, 0},
	"cut short":             {400, `{"__type":"ThrottlingException"`, None, begun, 0},
	"XML cut short":         {503, `<Error><Code>SlowDown</Code>`, None, begun, 0},
	"too long":              {400, `{"__type":"ThrottlingException"` + strings.Repeat(" ", MaxBody) + `}`, None, begun, 0},
	"two documents":         {200, `{` + throttled + `}{"data":{"pay":1}}`, Throttled, begun, 0},
	"members of other type": {400, `{"message":{},"errors":"none","error":7,"__type":"ThrottlingException"}`, Throttled, clean, 0},
	"waits that are none":   {429, `{"retry_after":-1,"retry_after_ms":"NaN","retry_in_seconds":true}`, None, clean, 0},
	"an absurd wait":        {429, `{"retry_after":1e999}`, None, clean, 100 * 365 * 24 * time.Hour},
}

func TestRead(t *testing.T) {
	for name, b := range bodies {
		v := read(b.status, b.body)
		assert.Equal(t, b.kind, v.Kind, name)
		assert.Equal(t, b.wait, v.Wait, name)
		if b.kind != None || b.status == http.StatusTooManyRequests || b.begun {
			assert.Equal(t, b.begun, v.Begun, name)
		}
	}
}

func TestAWSCodesInEveryFormat(t *testing.T) {
	for code := range strings.FieldsSeq(`Throttling ThrottlingException ThrottledException RequestThrottledException
		TooManyRequestsException ProvisionedThroughputExceededException TransactionInProgressException RequestLimitExceeded
		BandwidthLimitExceeded RequestThrottled SlowDown PriorRequestNotComplete EC2ThrottledException`) {
		for _, format := range []string{
			`{"__type":"com.amazonaws.dynamodb.v20120810#%s"}`,
			`{"code":"%s"}`,
			`{"Error":{"Code":"%s"}}`,
			`<?xml version="1.0" encoding="ISO-8859-1"?><Error><Code>%s</Code></Error>`,
			`<ErrorResponse xmlns="https://example.com/doc"><Error><Code> %s </Code></Error></ErrorResponse>`,
			`<Response><Errors><Error><Code>%s</Code></Error></Errors></Response>`,
		} {
			assert.Equal(t, Throttled, read(400, fmt.Sprintf(format, code)).Kind, format, code)
		}
		resp := &http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{}}
		resp.Header.Set("X-Amzn-ErrorType", code+":http://example.com/#a")
		assert.Equal(t, Throttled, OfHeader(resp).Kind, code)
		resp.StatusCode = 200
		assert.Equal(t, None, OfHeader(resp).Kind, code)
	}
}

func TestAWSCodeInAHeaderIsReadWithItsMessage(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{"x-amzn-errortype": {"LimitExceededException"}}}
	assert.Equal(t, None, OfHeader(resp).Kind)
	assert.Equal(t, Throttled, Read(resp, strings.NewReader(`{"message":"Rate exceeded"}`), true).Kind)
	assert.Equal(t, Spent, Read(resp, strings.NewReader(`{"message":"You already have 10 keys"}`), true).Kind)
}

func TestSecondaryLimit(t *testing.T) {
	for _, body := range []string{
		`{"message":"You have exceeded a secondary rate limit. Please wait."}`,
		`{"message":"You have triggered an abuse detection mechanism."}`,
		`{"documentation_url":"https://example.com/rest#about-secondary-rate-limits"}`,
		`{"documentation_url":"https://example.com/v3#abuse-rate-limits"}`,
		`{"errors":[{"message":"You have exceeded a secondary rate limit."}]}`,
	} {
		v := read(403, body)
		assert.True(t, v.Secondary && v.Kind == Throttled, body)
	}
}

func TestTopicOfA403(t *testing.T) {
	for body, want := range map[string]Topic{
		``: Silent,
		`{"message":"API rate limit exceeded for user ID 1."}`:               Limits,
		`<html><body><h1>Too many requests<br></body></html>`:                Limits,
		`{"message":"Missing Permissions","code":50013}`:                     Access,
		`{"errors":[{"reason":"Unauthorized"}]}`:                             Access,
		`{"errorMessages":["You do not have the permission"]}`:               Access,
		`{"message":"No permission to read \"rate limits\""}`:                Access,
		`{"message":"No permission to read rate limits"}`:                    Other,
		`{"message":"You've exceeded the number of requests, haven't you?"}`: Limits,
		`{"error":"Quota exceeded"}`:                                         Limits,
		`{"input":"rate limit"}`:                                             Other,
		`Forbidden`:                                                          Other,
	} {
		assert.Equal(t, want, read(403, body).Topic, body)
	}
}

func TestBucket(t *testing.T) {
	assert.Equal(t, Bucket{Size: 1000, Available: 50, FullIn: 19 * time.Second}, read(200, shopify(`"data":{"a":1}`, 150, 50)).Bucket)
}

func TestLongListCostsLittle(t *testing.T) {
	items := `[` + strings.Repeat(`{},`, MaxBody/4) + `{}]`
	for _, format := range []string{`%s`, `{"errors":%s}`, `{"error":{"errors":%s}}`, `{"error":{"details":%s}}`} {
		body := fmt.Sprintf(format, items)
		assert.Less(t, testing.AllocsPerRun(1, func() { read(400, body) }), 5000.0, format)
	}
}

func TestEncodings(t *testing.T) {
	const body = `{"__type":"ThrottlingException"}`
	pack := func(text string, with func(io.Writer) io.WriteCloser) io.Reader {
		var packed bytes.Buffer
		w := with(&packed)
		_, err := io.WriteString(w, text)
		assert.NoError(t, err)
		assert.NoError(t, w.Close())
		return &packed
	}
	gz := func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }
	kind := func(encoding string, r io.Reader) Kind {
		return Read(&http.Response{StatusCode: http.StatusBadRequest, Header: http.Header{"Content-Encoding": {encoding}}}, r, true).Kind
	}
	assert.Equal(t, Throttled, kind("GZIP", pack(body, gz)))
	assert.Equal(t, Throttled, kind("deflate", pack(body, func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) })))
	assert.Equal(t, None, kind("gzip", pack(strings.Repeat(" ", 1<<20)+body, gz)))
	assert.Equal(t, None, kind("gzip", strings.NewReader(body)))
	assert.Equal(t, None, kind("br", strings.NewReader(body)))
	assert.Equal(t, None, kind("", io.MultiReader(strings.NewReader(body[:10]), iotest.ErrReader(io.ErrUnexpectedEOF))))
}

func TestExpected(t *testing.T) {
	for _, c := range []struct {
		path        string
		status      int
		contentType string
		want        bool
	}{
		{"/items", 200, "application/json", false},
		{"/api/items.json", 200, "application/json", false},
		{"/api/chat.postMessage", 200, "application/json", true},
		{"/api/v1.0", 200, "application/json", false},
		{"/logo.png", 200, "image/png", false},
		{"/graphql", 200, "application/json", true},
		{"/graphql", 200, "multipart/mixed; boundary=-", false},
		{"/graphql", 200, "Text/Event-Stream", false},
		{"/graphql", 294, "application/json", true},
		{"/items", 529, "application/json", true},
		{"/items", 413, "application/json", false},
		{"/graphql", 502, "application/json", true},
		{"/items", 502, "application/json", false},
		{"/items", 404, "application/json", false},
		{"/items", 400, "", true},
		{"/items", 503, "application/x-ndjson", false},
		{"/items", 429, "text/event-stream", true},
	} {
		resp := &http.Response{StatusCode: c.status, Header: http.Header{"Content-Type": {c.contentType}}, Body: io.NopCloser(nil)}
		got := Expected(httptest.NewRequest(http.MethodPost, c.path, nil), resp, OfHeader(resp), func() bool { return c.path == "/graphql" })
		assert.Equal(t, c.want, got, "%+v", c)
	}
}

func FuzzRead(f *testing.F) {
	for _, b := range bodies {
		if len(b.body) < MaxBody {
			f.Add(b.status, b.body)
		}
	}
	f.Fuzz(func(t *testing.T, status int, body string) {
		v := read(status, body)
		assert.GreaterOrEqual(t, v.Wait, time.Duration(0))
		assert.GreaterOrEqual(t, v.Bucket.FullIn, time.Duration(0))
		assert.True(t, 0 <= v.Bucket.Available && v.Bucket.Available <= v.Bucket.Size)
		if status == http.StatusInternalServerError && v.Kind != None {
			assert.True(t, v.Begun, "no family refuses so")
		}
		assert.Zero(t, read(200, fmt.Sprintf(`{"data":{"stored":%q}}`, body)).Kind)
		assert.True(t, read(429, `{"updated":3,"error":`+body).Begun)
		Read(&http.Response{StatusCode: status, Header: http.Header{"Content-Encoding": {"gzip"}}}, strings.NewReader(body), false)
	})
}
