package interop

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady/capped"
	"github.com/steady/steady/download"
	"github.com/steady/steady/internal/testing/nginx"
	. "github.com/steady/steady/internal/testing/testorigin"
	"github.com/steady/steady/retry"
)

const gibibyte = 1 << 30

// TestMain lets a test run a download in a process of its own, which prints where it began.
func TestMain(m *testing.M) {
	job := strings.Fields(os.Getenv("INTEROP_DOWNLOAD"))
	if len(job) == 0 {
		os.Exit(m.Run())
	}
	began := int64(-1)
	_, err := download.File(context.Background(), job[0], job[1], download.Options{SHA256: job[2], KeepPartial: true, Progress: func(done, _ int64) {
		if began < 0 {
			began = done
		}
	}})
	fmt.Print(began)
	if err != nil {
		fmt.Print(err)
		os.Exit(1)
	}
}

func wantDigest(t *testing.T, r io.Reader, sum string) {
	t.Helper()
	digest := sha256.New()
	_, err := io.Copy(digest, r)
	WantIs(t, err, nil)
	Equal(t, "SHA-256", fmt.Sprintf("%x", digest.Sum(nil)), sum)
}

func wantOnlyFile(t *testing.T, dest, sum string) {
	t.Helper()
	file, err := os.Open(dest)
	WantIs(t, err, nil)
	defer file.Close()
	wantDigest(t, file, sum)
	entries, _ := os.ReadDir(filepath.Dir(dest))
	Equal(t, "files", len(entries), 1)
}

func TestAGibibyteFromNginx(t *testing.T) {
	server := startNginx(t, nginx.Config{Locations: "location /slow/ { alias www/; limit_rate 200m; }"})
	sum, err := server.AddRandomFile("big", gibibyte)
	WantIs(t, err, nil)

	for _, connections := range []int{1, 4} {
		t.Run(fmt.Sprint("through a restart of nginx, connections=", connections), func(t *testing.T) {
			dest, restarted, last := filepath.Join(t.TempDir(), "big"), false, int64(0)
			ctx, tracker := retry.Track(t.Context())
			_, err := download.File(ctx, server.URL[Plain]+"/big", dest, download.Options{
				MaxRetries: 3, BaseDelay: 50 * time.Millisecond, Connections: connections,
				Progress: func(done, _ int64) {
					if done < last {
						t.Error("the download started again")
					}
					last = done
					if done > gibibyte/3 && !restarted {
						restarted = true
						if err := server.Restart(); err != nil {
							t.Error(err)
						}
					}
				},
			})
			WantIs(t, err, nil)
			Equal(t, "it was retried", tracker.Attempts() > 1, true)
			wantOnlyFile(t, dest, sum)
		})
	}

	t.Run("through kill -9 of the client", func(t *testing.T) {
		dest := filepath.Join(t.TempDir(), "big")
		child := func() *exec.Cmd {
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Env = append(os.Environ(), fmt.Sprintf("INTEROP_DOWNLOAD=%s/slow/big %s %s", server.URL[Plain], dest, sum))
			return cmd
		}
		first := child()
		WantIs(t, first.Start(), nil)
		Eventually(t, "a part has arrived and is on record", func() bool {
			part, err := os.Stat(dest + ".part")
			record, _ := os.ReadFile(dest + ".part.json")
			return err == nil && part.Size() > gibibyte/3 && len(record) > 0
		})
		WantIs(t, first.Process.Kill(), nil)
		_ = first.Wait()
		output, err := child().Output()
		WantIs(t, err, nil)
		began, _ := strconv.Atoi(string(output))
		t.Logf("the second process began at byte %d", began)
		Equal(t, "it resumed", began > 0 && began < gibibyte, true)
		wantOnlyFile(t, dest, sum)
	})

	t.Run("as a body that heals", func(t *testing.T) {
		transport, client := newClient(t)
		resp := Open(t)(client.Do(Get(capped.WithLimit(t.Context(), 0), server.URL[HTTP2]+"/big")))
		WantIs(t, server.Restart(), nil)
		wantDigest(t, resp.Body, sum)
		Equal(t, "resumes", transport.Retry.Stats().Resumes, 1)
	})
}
