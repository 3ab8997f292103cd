package recipes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	kinesistypes "github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

// paceAWS leaves throttling, 5xx and dropped connections to polite, which after the last
// two repeats neither a POST nor a conditional write. Each try of the SDK's is paced.
func paceAWS(cfg *aws.Config, settings polite.Config) error {
	// The SDK's own client has its rules for TLS and redirects, and any CA bundle.
	own, ok := cfg.HTTPClient.(*awshttp.BuildableClient)
	if !ok {
		own = awshttp.NewBuildableClient()
	}
	client, err := polite.Wrap(own.Freeze().(*http.Client), settings)
	if err != nil {
		return err
	}
	cfg.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
		if longBody(req) {
			req = req.WithContext(polite.WithoutRetry(req.Context()))
		}
		resp, err := client.Do(req)
		if err != nil && !longUpload(req) {
			return nil, finalError{err}
		}
		return resp, err
	})
	cfg.Retryer = func() aws.Retryer {
		return retry.NewStandard(func(o *retry.StandardOptions) {
			o.Retryables = append([]retry.IsErrorRetryable{retry.IsErrorRetryableFunc(leftToPolite)}, o.Retryables...)
		})
	}
	return nil
}

// longBody reports whether only the SDK can send the body again.
func longBody(req *http.Request) bool { return req.ContentLength > 1<<20 || req.ContentLength < 0 }

// longUpload reports whether the SDK may do that even after a fault.
func longUpload(req *http.Request) bool {
	conditional := req.Header.Get("If-Match")+req.Header.Get("If-None-Match")+req.Header.Get("X-Amz-Write-Offset-Bytes") != ""
	return longBody(req) && req.Method == http.MethodPut && !conditional
}

// A finalError is one that the SDK does not retry.
type finalError struct{ error }

func (e finalError) Unwrap() error      { return e.error }
func (finalError) RetryableError() bool { return false }

// leftToPolite keeps the SDK from retrying the answers that are polite's to judge.
func leftToPolite(err error) aws.Ternary {
	failure, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || failure.Response.Request == nil || longUpload(failure.Response.Request) {
		return aws.UnknownTernary
	}
	throttled := retry.IsErrorThrottles(retry.DefaultThrottles).IsErrorThrottle(err).Bool()
	switch resp := failure.Response; {
	case throttled && polite.StatsOf(resp.Response).Attempts <= 1:
		return aws.UnknownTernary // polite could not repeat it, or does not know its shape
	case resp.StatusCode == http.StatusInternalServerError && strings.HasPrefix(resp.Status, "200"):
		return aws.UnknownTernary // the SDK found one of S3's errors inside a 200
	case resp.StatusCode >= 500,
		resp.StatusCode == http.StatusRequestTimeout,
		resp.StatusCode == http.StatusTooManyRequests,
		throttled,
		resp.StatusCode < 300 && resp.Request.Method == http.MethodPost: // it ran, and its answer was cut off
		return aws.FalseTernary
	}
	return aws.UnknownTernary
}

func dummyCredentials(context.Context) (aws.Credentials, error) {
	return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, nil
}

const region = "us-east-1"

func awsAt(t *testing.T, url string, settings polite.Config) aws.Config {
	cfg := aws.Config{Region: region, BaseEndpoint: &url, Credentials: aws.CredentialsProviderFunc(dummyCredentials)}
	require.NoError(t, paceAWS(&cfg, settings))
	return cfg
}

func pathStyle(o *s3.Options) { o.UsePathStyle = true }

func s3At(t *testing.T, url string) *s3.Client {
	return s3.NewFromConfig(awsAt(t, url, polite.Config{}), pathStyle)
}

func kinesisAt(t *testing.T, url string) *kinesis.Client {
	return kinesis.NewFromConfig(awsAt(t, url, polite.Config{}))
}

// wellSigned checks a request as AWS does, by signing what arrived.
func wellSigned(req *http.Request, service string) bool {
	names := regexp.MustCompile(`SignedHeaders=([^,]+)`).FindStringSubmatch(req.Header.Get("Authorization"))
	at, err := time.Parse("20060102T150405Z", req.Header.Get("X-Amz-Date"))
	if names == nil || err != nil {
		return false
	}
	body, _ := io.ReadAll(req.Body) // serve has it in memory
	again := req.Clone(req.Context())
	again.Header = http.Header{}
	for name := range strings.SplitSeq(names[1], ";") {
		if name != "host" && name != "content-length" { // the signer takes these from fields
			again.Header[http.CanonicalHeaderKey(name)] = req.Header.Values(name)
		}
	}
	credentials, _ := dummyCredentials(req.Context())
	err = v4.NewSigner().SignHTTP(req.Context(), credentials, again, fmt.Sprintf("%x", sha256.Sum256(body)), service, region, at)
	return err == nil && again.Header.Get("Authorization") == req.Header.Get("Authorization")
}

// serveAWS is serve for a server that checks signatures first.
func serveAWS(t *testing.T, service string, replies ...http.HandlerFunc) *api {
	for i, next := range replies {
		replies[i] = func(w http.ResponseWriter, req *http.Request) {
			if wellSigned(req, service) {
				next(w, req)
			} else {
				s3Error(http.StatusForbidden, "SignatureDoesNotMatch")(w, req)
			}
		}
	}
	return serve(t, replies...)
}

func s3Error(status int, code string) http.HandlerFunc {
	body := `<?xml version="1.0" encoding="UTF-8"?><Error><Code>` + code + `</Code><Message>No.</Message></Error>`
	return reply(status, body, "Content-Type", "application/xml")
}

func slowDown() http.HandlerFunc { return s3Error(http.StatusServiceUnavailable, "SlowDown") }

func putObject(ctx context.Context, client *s3.Client, content []byte, opts ...func(*s3.Options)) error {
	_, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: new("bucket"), Key: new("key"), Body: bytes.NewReader(content)}, opts...)
	return err
}

// The last attempt goes more than a second after it was signed.
func TestS3SignatureSurvivesTheWait(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", slowDown(), slowDown(), slowDown(), reply(http.StatusOK, ""))
	require.NoError(t, putObject(t.Context(), s3At(t, server.url), []byte("content")))

	attempts := server.attempts()
	require.Len(t, attempts, 4)
	assert.Greater(t, attempts[3].at.Sub(attempts[0].at), time.Second)
	assert.Equal(t, "content", attempts[3].body)
}

func TestS3SignatureSurvivesTheKey(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", slowDown(), reply(http.StatusOK, "<DeleteResult/>"))
	_, err := s3At(t, server.url).DeleteObjects(t.Context(), &s3.DeleteObjectsInput{
		Bucket: new("bucket"),
		Delete: &s3types.Delete{Objects: []s3types.ObjectIdentifier{{Key: new("old")}}},
	})
	require.NoError(t, err)
	server.assertRepeated(t, 2, "<Key>old</Key>")
}

func TestS3WrongSignatureIsFinal(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", reply(http.StatusOK, ""))
	err := putObject(t.Context(), s3At(t, server.url), []byte("content"), func(o *s3.Options) { o.Region = "eu-west-1" })
	assert.ErrorContains(t, err, "SignatureDoesNotMatch")
	assert.Equal(t, 1, server.count())
}

func TestAWSKeepsItsTLSSettings(t *testing.T) {
	server := httptest.NewTLSServer(reply(http.StatusOK, ""))
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	cfg := awsAt(t, server.URL, polite.Config{})
	// As config.LoadDefaultConfig leaves it for AWS_CA_BUNDLE.
	cfg.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(base *http.Transport) { base.TLSClientConfig.RootCAs = roots })
	require.NoError(t, paceAWS(&cfg, polite.Config{}))
	assert.NoError(t, putObject(t.Context(), s3.NewFromConfig(cfg, pathStyle), []byte("content")))
}

func TestS3RedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", reply(http.StatusMovedPermanently, "", "Location", "/elsewhere"))
	assert.ErrorContains(t, putObject(t.Context(), s3At(t, server.url), []byte("content")), "301")
	assert.Equal(t, 1, server.count())
}

func kinesisReply(status int, body string) http.HandlerFunc {
	return reply(status, body, "Content-Type", "application/x-amz-json-1.1")
}

func click() *kinesis.PutRecordInput {
	return &kinesis.PutRecordInput{StreamName: new("clicks"), PartitionKey: new("user"), Data: []byte("click")}
}

func TestKinesisWriteOutlastsThrottling(t *testing.T) {
	t.Parallel()
	throttled := kinesisReply(http.StatusBadRequest, `{"__type":"ProvisionedThroughputExceededException","message":"Rate exceeded for shard."}`)
	server := serveAWS(t, "kinesis", throttled, throttled, throttled, kinesisReply(http.StatusOK, `{"SequenceNumber":"7"}`))

	put, err := kinesisAt(t, server.url).PutRecord(t.Context(), click())
	require.NoError(t, err)
	assert.Equal(t, "7", *put.SequenceNumber)
	server.assertRepeated(t, 4, "clicks")
}

func TestKinesisThrottleThatPoliteDoesNotKnowIsLeftToTheSDK(t *testing.T) {
	t.Parallel()
	throttled := kinesisReply(http.StatusBadRequest, `{"__type":"LimitExceededException","message":"No."}`)
	server := serveAWS(t, "kinesis", throttled, kinesisReply(http.StatusOK, "{}"))
	_, err := kinesisAt(t, server.url).PutRecord(t.Context(), click())
	require.NoError(t, err)
	assert.Equal(t, 2, server.count())
}

func TestLongWriteThatMayHaveRunIsSentOnce(t *testing.T) {
	t.Parallel()
	bucket := serve(t, hangUp)
	object := &s3.PutObjectInput{Bucket: new("bucket"), Key: new("key"), IfNoneMatch: new("*"), Body: bytes.NewReader(make([]byte, 1<<20+1))}
	_, err := s3At(t, bucket.url).PutObject(t.Context(), object)
	require.Error(t, err)
	assert.Equal(t, 1, bucket.count())

	stream, record := serve(t, kinesisReply(http.StatusInternalServerError, `{"__type":"InternalFailure"}`)), click()
	record.Data = make([]byte, 900_000)
	_, err = kinesisAt(t, stream.url).PutRecord(t.Context(), record)
	require.ErrorContains(t, err, "InternalFailure")
	assert.Equal(t, 1, stream.count())
}

func TestKinesisOwnErrorsReachTheCaller(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "kinesis", kinesisReply(http.StatusBadRequest, `{"__type":"ResourceNotFoundException","message":"No such stream."}`))
	_, err := kinesisAt(t, server.url).ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: new("clicks")})
	assert.ErrorAs(t, err, new(*kinesistypes.ResourceNotFoundException))
	assert.Equal(t, 1, server.count())
}

// Every call to a JSON service is a POST.
func TestKinesisReadIsRetriedIfMarked(t *testing.T) {
	t.Parallel()
	failure := kinesisReply(http.StatusInternalServerError, `{"__type":"InternalFailure"}`)
	server := serveAWS(t, "kinesis", failure, failure, kinesisReply(http.StatusOK, `{"Shards":[]}`))
	client, shards := kinesisAt(t, server.url), &kinesis.ListShardsInput{StreamName: new("clicks")}

	_, err := client.ListShards(t.Context(), shards)
	require.ErrorContains(t, err, "InternalFailure")
	_, err = client.ListShards(polite.WithSafeRetry(t.Context()), shards)
	require.NoError(t, err)
	assert.Equal(t, 3, server.count())
}

func TestKinesisItemsOfABatchAreNotRead(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "kinesis", kinesisReply(http.StatusOK,
		`{"FailedRecordCount":1,"Records":[{"ErrorCode":"ProvisionedThroughputExceededException","ErrorMessage":"Rate exceeded for shard."}]}`))
	client := kinesisAt(t, server.url)
	batch := &kinesis.PutRecordsInput{
		StreamName: new("clicks"),
		Records:    []kinesistypes.PutRecordsRequestEntry{{PartitionKey: new("user"), Data: []byte("click")}},
	}
	for _, ctx := range []context.Context{t.Context(), polite.WithoutWait(t.Context())} {
		put, err := client.PutRecords(ctx, batch)
		require.NoError(t, err)
		assert.EqualValues(t, 1, *put.FailedRecordCount)
	}
	assert.Equal(t, 2, server.count())
}
