package interop

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/go-resty/resty/v2"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/internal/testing/daemon"
	. "github.com/steady/steady/internal/testing/testorigin"
)

func newS3(url, secret string, client *http.Client) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &url, Region: "us-east-1", UsePathStyle: true, HTTPClient: client,
		Retryer: awsretry.AddWithMaxBackoffDelay(awsretry.NewStandard(), time.Millisecond),
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "key", SecretAccessKey: secret}, nil
		}),
	})
}

func startSeaweedFS(t *testing.T) (url string) {
	program, dir := need(t, "weed", "install seaweedfs from conda-forge, or see .ci/run"), t.TempDir()
	const identities = `{"identities": [{"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin", "Read", "Write", "List"]}]}`
	WantIs(t, os.WriteFile(dir+"/s3.json", []byte(identities), 0o600), nil)
	command := []string{
		program, "server", "-s3", "-dir=" + dir, "-s3.config=" + dir + "/s3.json", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256", "-volume.max=20", "-s3.port.iceberg=0",
		"-filer.localSocket=" + dir + "/filer.sock", "-s3.localSocket=" + dir + "/s3.sock",
	}
	ports := []string{"s3.port", "s3.port.grpc", "master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc"}
	at, err := daemon.FreeAddresses(len(ports))
	WantIs(t, err, nil)
	for i, flag := range ports {
		_, port, _ := net.SplitHostPort(at[i])
		command = append(command, "-"+flag+"="+port)
	}
	startDaemon(t, at[0], command...)
	return "http://" + at[0]
}

func TestTheAWSSDKAgainstSeaweedFS(t *testing.T) {
	url, ctx := startSeaweedFS(t), t.Context()
	transport, client := newClient(t)
	api, bucket, key := newS3(url, "secret", client), aws.String("bucket"), aws.String("a folder/ü+%.bin")
	Eventually(t, "the bucket is made", func() bool {
		_, err := api.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: bucket})
		return err == nil
	})
	_, err := newS3(url, "wrong", client).ListBuckets(ctx, nil)
	WantError(t, err, "SignatureDoesNotMatch")

	data := make([]byte, 70<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	wantObject := func(ctx context.Context, want []byte) {
		object, err := api.GetObject(ctx, &s3.GetObjectInput{Bucket: bucket, Key: key})
		WantIs(t, err, nil)
		defer object.Body.Close()
		wantDigest(t, object.Body, fmt.Sprintf("%x", sha256.Sum256(want)))
	}
	for _, size := range []int{0, 100, 3 << 20} { // The SDK sends the last with Expect: 100-continue.
		_, err = api.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: key, Body: bytes.NewReader(data[:size])})
		WantIs(t, err, nil)
		wantObject(ctx, data[:size])
	}

	upload, err := transfermanager.New(api).UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: bucket, Key: key, Body: bytes.NewReader(data)})
	WantIs(t, err, nil)
	Equal(t, "it was sent in parts", len(upload.CompletedParts) > 1, true)
	object, err := api.GetObject(ctx, &s3.GetObjectInput{Bucket: bucket, Key: key})
	WantIs(t, err, nil)
	_, err = io.Copy(io.Discard, object.Body)
	WantIs(t, err, capped.ErrBodyTooLarge)
	wantObject(capped.WithLimit(ctx, 0), data)
	Equal(t, "connections were reused", transport.Pool.Stats().Reuses > 10, true)
}

func TestTheAWSSDKsThreeAttemptsStayThree(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
	_, client := newClient(t)
	_, err := newS3(server.URL, "secret", client).ListBuckets(t.Context(), nil)
	WantError(t, err, "503")
	Equal(t, "requests", server.Requests(), 3)
}

// This is the recipe for any other SDK with retries of its own.
func TestWithOurRetriesOffAnSDKsAttemptsDoNotMultiply(t *testing.T) {
	server := Start(t, Plain, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
	transport, client := newClient(t)
	transport.Retry.MaxRetries = 0
	_, err := resty.NewWithClient(client).SetRetryCount(2).SetRetryWaitTime(time.Millisecond).
		AddRetryCondition(func(r *resty.Response, _ error) bool { return r.IsError() }).R().Get(server.URL)
	WantIs(t, err, nil)
	Equal(t, "requests", server.Requests(), 3)
}
