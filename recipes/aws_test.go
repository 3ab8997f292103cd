package recipes

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	kinesistypes "github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/polite/polite"
)

func paceAWS(cfg *aws.Config) {
	cfg.HTTPClient = &http.Client{
		Transport: new(polite.Transport),
		// A signature does not hold at another address.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	cfg.RetryMaxAttempts = 1
}

func dummyCredentials(context.Context) (aws.Credentials, error) {
	return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, nil
}

const region = "us-east-1"

func awsAt(url string) aws.Config {
	cfg := aws.Config{Region: region, BaseEndpoint: &url, Credentials: aws.CredentialsProviderFunc(dummyCredentials)}
	paceAWS(&cfg)
	return cfg
}

func s3At(url string) *s3.Client {
	return s3.NewFromConfig(awsAt(url), func(o *s3.Options) { o.UsePathStyle = true })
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
	require.NoError(t, putObject(t.Context(), s3At(server.url), []byte("content")))

	attempts := server.attempts()
	require.Len(t, attempts, 4)
	assert.Greater(t, attempts[3].at.Sub(attempts[0].at), time.Second)
	assert.Equal(t, "content", attempts[3].body)
}

func TestS3SignatureSurvivesTheKey(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", slowDown(), reply(http.StatusOK, "<DeleteResult/>"))
	_, err := s3At(server.url).DeleteObjects(t.Context(), &s3.DeleteObjectsInput{
		Bucket: new("bucket"),
		Delete: &s3types.Delete{Objects: []s3types.ObjectIdentifier{{Key: new("old")}}},
	})
	require.NoError(t, err)
	server.assertRepeated(t, 2, "<Key>old</Key>")
}

func TestS3WrongSignatureIsFinal(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", reply(http.StatusOK, ""))
	err := putObject(t.Context(), s3At(server.url), []byte("content"), func(o *s3.Options) { o.Region = "eu-west-1" })
	assert.ErrorContains(t, err, "SignatureDoesNotMatch")
	assert.Equal(t, 1, server.count())
}

// The SDK hides from its HTTP client that the body can seek.
func TestS3LongUploadNeedsTheSDKsRetries(t *testing.T) {
	t.Parallel()
	content := bytes.Repeat([]byte("content "), 200_000)
	server := serveAWS(t, "s3", slowDown(), slowDown(), reply(http.StatusOK, ""))
	client := s3At(server.url)

	require.ErrorContains(t, putObject(t.Context(), client, content), "SlowDown")
	require.NoError(t, putObject(t.Context(), client, content, func(o *s3.Options) { o.RetryMaxAttempts = 3 }))
	assert.Equal(t, 3, server.count())
}

func TestS3RedirectIsNotFollowed(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", reply(http.StatusMovedPermanently, "", "Location", "/elsewhere"))
	assert.ErrorContains(t, putObject(t.Context(), s3At(server.url), []byte("content")), "301")
	assert.Equal(t, 1, server.count())
}

func TestS3LoopsDoNotMultiply(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "s3", s3Error(http.StatusInternalServerError, "InternalError"))
	_, err := s3At(server.url).GetObject(t.Context(), &s3.GetObjectInput{Bucket: new("bucket"), Key: new("key")})
	assert.ErrorContains(t, err, "InternalError")
	assert.Equal(t, maxFaults, server.count())
}

func kinesisReply(status int, body string) http.HandlerFunc {
	return reply(status, body, "Content-Type", "application/x-amz-json-1.1")
}

func TestKinesisWriteOutlastsThrottling(t *testing.T) {
	t.Parallel()
	throttled := kinesisReply(http.StatusBadRequest, `{"__type":"ProvisionedThroughputExceededException","message":"Rate exceeded for shard."}`)
	server := serveAWS(t, "kinesis", throttled, throttled, throttled, kinesisReply(http.StatusOK, `{"SequenceNumber":"7"}`))

	put, err := kinesis.NewFromConfig(awsAt(server.url)).PutRecord(t.Context(), &kinesis.PutRecordInput{
		StreamName: new("clicks"), PartitionKey: new("user"), Data: []byte("click"),
	})
	require.NoError(t, err)
	assert.Equal(t, "7", *put.SequenceNumber)
	server.assertRepeated(t, 4, "clicks")
}

func TestKinesisOwnErrorsReachTheCaller(t *testing.T) {
	t.Parallel()
	server := serveAWS(t, "kinesis", kinesisReply(http.StatusBadRequest, `{"__type":"ResourceNotFoundException","message":"No such stream."}`))
	_, err := kinesis.NewFromConfig(awsAt(server.url)).ListShards(t.Context(), &kinesis.ListShardsInput{StreamName: new("clicks")})
	assert.ErrorAs(t, err, new(*kinesistypes.ResourceNotFoundException))
	assert.Equal(t, 1, server.count())
}

// Every call to a JSON service is a POST.
func TestKinesisReadIsRetriedIfMarked(t *testing.T) {
	t.Parallel()
	failure := kinesisReply(http.StatusInternalServerError, `{"__type":"InternalFailure"}`)
	server := serveAWS(t, "kinesis", failure, failure, kinesisReply(http.StatusOK, `{"Shards":[]}`))
	client, shards := kinesis.NewFromConfig(awsAt(server.url)), &kinesis.ListShardsInput{StreamName: new("clicks")}

	_, err := client.ListShards(t.Context(), shards)
	require.ErrorContains(t, err, "InternalFailure")
	_, err = client.ListShards(polite.WithSafeRetry(t.Context()), shards)
	require.NoError(t, err)
	assert.Equal(t, 3, server.count())
}
