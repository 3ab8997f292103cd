package recipes

// These tests show how paceAWS divides the retries between the SDK and polite.

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// assertSDKTries checks which of the SDK's tries each attempt belonged to.
func assertSDKTries(t *testing.T, server *api, tries ...int) {
	t.Helper()
	var got []int
	for _, header := range server.sent("Amz-Sdk-Request") {
		var try int
		_, err := fmt.Sscanf(header, "attempt=%d", &try)
		assert.NoError(t, err)
		got = append(got, try)
	}
	assert.Equal(t, tries, got)
}

func TestS3ErrorInsideA200IsCured(t *testing.T) {
	t.Parallel()
	for _, code := range []string{"InternalError", "SlowDown"} {
		server := serveAWS(t, "s3", s3Error(http.StatusOK, code), reply(http.StatusOK, "<CompleteMultipartUploadResult><ETag>tag</ETag></CompleteMultipartUploadResult>"))
		done, err := s3At(t, server.url).CompleteMultipartUpload(t.Context(), &s3.CompleteMultipartUploadInput{
			Bucket: new("bucket"), Key: new("key"), UploadId: new("upload"),
		})
		require.NoError(t, err)
		assert.Equal(t, "tag", *done.ETag)
		assertSDKTries(t, server, 1, 2)
	}
}

func TestS3RequestTimeoutIsCured(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", s3Error(http.StatusBadRequest, "RequestTimeout"), reply(http.StatusOK, ""))
	require.NoError(t, putObject(t.Context(), s3At(t, server.url), []byte("content")))
	assertSDKTries(t, server, 1, 2)
}

// sessions issues token-1, token-2 and so on, as STS's provider would.
type sessions struct{ issued atomic.Int32 }

func (*sessions) UsesRefreshLifecycle() bool { return true }

func (s *sessions) Retrieve(context.Context) (aws.Credentials, error) {
	n := s.issued.Add(1)
	return aws.Credentials{
		AccessKeyID: fmt.Sprint("key-", n), SecretAccessKey: "test", SessionToken: fmt.Sprint("token-", n),
		CanExpire: true, Expires: time.Now().Add(time.Hour),
	}, nil
}

func TestS3ExpiredTokenIsCured(t *testing.T) {
	t.Parallel()
	server := serve(t, s3Error(http.StatusBadRequest, "ExpiredToken"), reply(http.StatusOK, ""))
	cfg := awsAt(t, server.url, polite.Config{})
	cfg.Credentials = aws.NewCredentialsCache(new(sessions))

	require.NoError(t, putObject(t.Context(), s3.NewFromConfig(cfg, pathStyle), []byte("content")))
	assert.Equal(t, []string{"token-1", "token-2"}, server.sent("X-Amz-Security-Token"))
}

func TestS3ClockSkewIsCured(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", func(w http.ResponseWriter, req *http.Request) {
		now := time.Now().Add(time.Hour)
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		if signed, _ := time.Parse("20060102T150405Z", req.Header.Get("X-Amz-Date")); now.Sub(signed).Abs() > 15*time.Minute {
			s3Error(http.StatusForbidden, "RequestTimeTooSkewed")(w, req)
		}
	})
	require.NoError(t, putObject(t.Context(), s3At(t, server.url), []byte("content")))
	assertSDKTries(t, server, 1, 2)
}

func TestS3CutOffReadIsCured(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", cutOff, reply(http.StatusOK, "<ListBucketResult/>"))
	_, err := s3At(t, server.url).ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new("bucket")})
	require.NoError(t, err)
	assertSDKTries(t, server, 1, 2)
}

// troubles are what both loops would retry.
func troubles() map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{
		"503 SlowDown":  slowDown(),
		"400 Throttled": s3Error(http.StatusBadRequest, "Throttling"),
		"408":           s3Error(http.StatusRequestTimeout, "RequestTimeout"),
		"429":           refuse(),
		"500":           s3Error(http.StatusInternalServerError, "InternalError"),
		"hang-up":       hangUp,
	}
}

func TestS3LoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	for name, trouble := range troubles() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := serveAWS(t, "s3", trouble)
			assert.Error(t, putObject(t.Context(), s3.NewFromConfig(awsAt(t, server.url, twoAttempts()), pathStyle), []byte("content")))
			assertSDKTries(t, server, 1, 1)
		})
	}
}

// The SDK hides from its HTTP client that the body can seek.
func TestS3LongUploadIsRetriedByTheSDKAlone(t *testing.T) {
	t.Parallel()
	content := bytes.Repeat([]byte("content "), 200_000)
	for name, trouble := range troubles() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := serveAWS(t, "s3", trouble)
			assert.ErrorAs(t, putObject(t.Context(), s3At(t, server.url), content), new(*retry.MaxAttemptsError))
			assertSDKTries(t, server, 1, 2, 3)
			assert.Len(t, server.attempts()[2].body, len(content))
		})
	}
}

func TestKinesisWriteIsNotRepeated(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]http.HandlerFunc{
		"500":     kinesisReply(http.StatusInternalServerError, `{"__type":"InternalFailure"}`),
		"hang-up": hangUp,
		"cut off": cutOff,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := serveAWS(t, "kinesis", fault)
			_, err := kinesisAt(t, server.url).PutRecord(t.Context(), click())
			assert.Error(t, err)
			assert.Equal(t, 1, server.count())
		})
	}
}

func TestAWSUnsentCallEndsWithPolitesError(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "kinesis", kinesisReply(http.StatusOK, "{}"))
	client := kinesis.NewFromConfig(awsAt(t, server.url, polite.Config{Default: polite.Policy{Rates: []polite.Rate{polite.PerHour(1)}}}))
	_, err := client.PutRecord(t.Context(), click())
	require.NoError(t, err)

	_, err = client.PutRecord(polite.WithoutWait(t.Context()), click())
	assert.ErrorAs(t, err, new(*polite.WaitError))
	assert.NotErrorAs(t, err, new(*retry.MaxAttemptsError))
}
