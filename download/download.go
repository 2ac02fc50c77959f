// Package download fetches a URL into a file that is either right or untouched.
//
// The bytes go to "<dest>.part". Only when their size and checksum are right is
// that file flushed and renamed onto dest. A broken transfer continues with a
// Range request where the rest provably belongs to the same version of the file.
package download

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"

	"github.com/steady/steady/internal/origin"
)

// The errors of verification, for errors.Is.
var (
	ErrChecksum = errors.New("checksum mismatch")
	ErrSize     = errors.New("wrong size")
)

// File downloads url to dest, and returns the file's size. On any failure dest
// is as it was, and the error names the URL without its credentials or query.
// A status other than 200, 203 or a 206 that was asked for is a *retry.StatusError.
// If dest is already the file that opts.SHA256 names, no request is made.
//
// A dest that exists keeps its mode, and its owner and group where the process may
// give them; if it is a symbolic link, its target is replaced. Calls for one dest
// take turns, across processes too.
//
// Network failures, stalls, short bodies, 429 and every 5xx are retried, up to
// opts.MaxRetries times. The client's cap on bodies does not apply; one set with
// capped.WithLimit does.
func File(ctx context.Context, url, dest string, opts Options) (int64, error) {
	return fetchFile(ctx, url, dest, opts, realDisk)
}

// disk is what differs between file systems.
type disk struct {
	lock func(ctx context.Context, path string) (*fileLock, error)
	wrap func(*os.File) storage
}

var realDisk = disk{lock: lock, wrap: func(file *os.File) storage { return file }}

func fetchFile(ctx context.Context, rawURL, dest string, opts Options, disk disk) (int64, error) {
	source, err := url.Parse(rawURL)
	switch {
	case ctx == nil:
		return 0, errors.New("download: nil context")
	case err != nil:
		return 0, errors.New("download: malformed URL") // url's own error quotes it, secrets and all.
	case source.Scheme != "http" && source.Scheme != "https" || source.Host == "":
		return 0, fmt.Errorf("download %s: not an http or https URL", origin.RedactURL(source))
	}
	if opts.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, opts.Timeout)
		defer cancel()
	}
	j := &job{source: source, disk: disk}
	size, err := j.run(ctx, dest, opts)
	switch attempts := j.loop.Retries + 1; {
	case err == nil:
		return size, nil
	case opts.MaxRetries == 0 || j.part == nil:
		err = fmt.Errorf("failed: %w", err)
	case attempts == 1:
		err = fmt.Errorf("failed after 1 attempt: %w", err)
	default:
		err = fmt.Errorf("failed after %d attempts: %w", attempts, err)
	}
	return 0, fmt.Errorf("download %s %w", origin.RedactURL(source), err)
}
