package verdict

import (
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
)

// The bodies here are in the manner of real APIs. What is right is model-labelled.

func read429(contentType, body string) Verdict {
	resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Content-Type": {contentType}}}
	return Read(resp, strings.NewReader(body), false)
}

func TestOrdinary429ShowsNoWork(t *testing.T) {
	for _, body := range []string{
		``, ` `, `{}`, `[]`, `Too Many Requests`, `"slow down"`, `error code: 1015`, "请求过于频繁\n", `["Too many requests"]`,
		`<html><head><title>429</title></head><body><center>nginx</center><hr></body></html>`,
		`<!DOCTYPE html><meta charset=utf-8><p>Slow down`, `<h1>Too many requests</h1>`,
		`<?xml version="1.0"?><error code="429">Too many requests</error>`,
		`<Response><Errors><Error><Code>Busy</Code></Error></Errors><RequestID>5f1</RequestID></Response>`,
		`Only 5 posts may be created an hour`, `You have created 100 links today`, `0 rows were written`, `Error 429: not processed`,
		`100 requests sent in the last minute`, `{"error":"Slow down","no_retry_before":30,"meta":{"request":{"id":"r"}}}`,
		"\x08\x08\x12\x04busy",
		`{"message":"API rate limit exceeded","request_id":"7f3c","documentation_url":"https://example.com/v3"}`,
		`{"timestamp":"2026-03-14T12:00:00Z","status":429,"error":"Too Many Requests","path":"/v1/orders/7"}`,
		`{"statusCode":429,"message":["Slow down"],"success":false,"data":null}`,
		`{"id":"too_many_requests","message":"API Rate limit exceeded."}`,
		`{"id":"rate_limit","message":"Please wait."}`,
		`{"error":"slow down","limit":60,"remaining":0,"reset":1773489630,"retryAfter":3,"retryable":true,"max_items":100}`,
		`{"type":"ErrorResponse","error":{"id":"5e1f","status":429,"meta":{"plan":"Free","rate_current":2}},"time":1773489630}`,
		`{"success":false,"errors":[{"code":971,"message":"Please wait"}],"messages":[],"result":null}`,
		`{"errors":[{"id":"e-17","status":"429","title":"Too many requests"}],"meta":{"requestId":"a1"}}`,
		`{"code":"rest_limit","message":"Slow down","data":{"status":429}}`,
		`{"jsonrpc":"2.0","id":7,"error":{"code":-32005,"message":"Slow down","data":{"backoff_seconds":30}}}`,
		`[{"jsonrpc":"2.0","id":1,"error":{"code":429}},{"jsonrpc":"2.0","id":2,"error":{"code":429}}]`,
		`{"errorCode":"E0000047","errorSummary":"Too many","errorLink":"E0000047","errorId":"oae1","errorCauses":[]}`,
		`{"status":"error","errorType":"RATE_LIMIT","correlationId":"c0","policyName":"TEN_SECONDLY_ROLLING","groupName":"publicapi"}`,
		`{"fault":{"faultstring":"Spike arrest violation","detail":{"errorcode":"policies.ratelimit"}}}`,
		`{"status":{"message":"Rate limit exceeded","status_code":429}}`,
		`{"response":{"error":"Slow down"}}`,
		`{"result":"error","msg":"API usage exceeded rate limit","retry-after":28.7}`,
		`{"message":"You are being rate limited.","retry_after":1.5,"global":true,"code":20028}`,
		`{"object":"error","status":429,"code":"rate_limited","message":"Slow down","request_id":"a1"}`,
		`{"error":{"message":"Slow down","code":429,"metadata":{"headers":{"X-RateLimit-Limit":"20"}}},"user_id":"user_2a"}`,
		`{"error":{"root_cause":[{"type":"es_rejected_execution_exception","index":"logs-1"}],"bytes_wanted":512},"status":429}`,
		`{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","details":{"retryAfterSeconds":1},"code":429}`,
		`{"type":"about:blank","title":"Too Many Requests","status":429,"instance":"/orders/7","traceId":"00-4b"}`,
		`{"error_summary":"too_many_write_operations/..","error":{"reason":{".tag":"too_many_write_operations"}}}`,
	} {
		assert.False(t, read429("application/json", body).Begun, body)
	}
}

func TestSignOfWorkOutranksA429(t *testing.T) {
	for _, body := range []string{
		`{"took":812,"total":5000,"updated":3000,"failures":[{"status":429}]}`,
		`{"errors":true,"items":[{"index":{"status":201}},{"index":{"status":429}}]}`,
		`{"id":7,"error":"rate limited"}`, `{"id":"abc"}`, `{"orderId":"o"}`, `{"message_id":"m"}`, `{"job":"j-1"}`,
		`{"count":3}`, `{"rejected":3}`, `{"success":true}`, `{"status":"partial_success"}`, `{"charged":true}`,
		`{"data":{"a":"b"}}`, `{"data":["a"]}`, `{"names":["a"]}`, `{"user":{"name":"kim"}}`, `{"data":{"a":1},"data":null}`,
		`{"error":{"details":{"recordsProcessed":3}}}`, `{"error":{"order_id":"o"}}`, `{"error":{"data":[{"a":"b"}]}}`,
		`{"errors":[{"row":0,"message":"Slow down"}]}`, `{"errors":[{"path":["a"]}]}`, `{"errors":[{"extensions":{"path":"$.a"}}]}`,
		`[{"status":201},{"status":429}]`, `[{},{"error":"Slow down"}]`, `[[{"id":1}]]`, `[1,2]`,
		`{"responses":[{"status":429}]}`, `{"jsonrpc":"2.0","id":1,"result":"0x1"}`,
		`<DeleteResult><Deleted><Key>a</Key></Deleted><Error><Code>SlowDown</Code></Error></DeleteResult>`,
		`<Error><Code>SlowDown</Code><Imported>3</Imported></Error>`, `<import done="3"><error>Slow down</error></import>`,
		`[{"code":201,"message":"Order created"},{"code":429,"message":"Slow down"}]`, `{"error":"rate_limited","order_no":"A1234"}`,
		`{"error":"rate_limited","created_before_limit":300}`, `{"error":{"code":"rate_limited","data":{"order":{"id":"o"}}}}`,
		`{"error":"rate_limited","meta":{"order":{"id":"o"}}}`,

		// Not wholly understood.
		")]}'\n" + `{"updated":3000}`, `for (;;);{"updated":3000}`,
		`{"error":"Slow down"`, `{"error":"Slow down"}` + "\n" + `{"id":1}`, `{error}`, `<Error><Code>SlowDown</Code>`,
		`<Error/><Created>1</Created>`, `{"error":"` + strings.Repeat("a", MaxBody) + `"}`, `{}` + strings.Repeat(" ", MaxBody) + `{"id":1}`,
		`{"error":` + strings.Repeat(`{"cause":`, maxDepth) + `{}` + strings.Repeat(`}`, maxDepth+1),
		"data: {\"id\":1}\n\n", "--batch\r\nContent-Type: application/http\r\n",

		// In words.
		`{"error":"Rate limit hit: 3,000 documents updated"}`, `{"error":"Rate limit hit: 300 of 500 messages were sent"}`,
		`Rate limited: 300 of 500 rows were imported`, `{"message":"Saved 3 contacts, then met the limit"}`, `{"error":"partial write: slow down"}`,
	} {
		assert.True(t, read429("", body).Begun, "%.100s", body)
	}
	assert.True(t, read429("application/yaml", "total: 3000").Begun)
	assert.True(t, read429("application/cbor", "\xa1\x62id\x01").Begun)
	assert.True(t, read429("application/x-protobuf", "\x0a\x02\x08\x03").Begun)
}

func TestIllegibleBodyOutranksA429WhereWorkMayBeShown(t *testing.T) {
	for contentType, want := range map[string]bool{"": false, "text/plain": false, "application/json": true, "application/xml": true} {
		resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Content-Type": {contentType}}}
		stalled := iotest.ErrReader(os.ErrDeadlineExceeded)
		assert.Equal(t, want, Read(resp, stalled, false).Begun, contentType)
		assert.Equal(t, want, Read(resp, strings.NewReader("\x00\x00"), false).Begun, contentType)
		assert.True(t, Read(resp, stalled, true).Begun, "GraphQL in %q", contentType)
	}
}
