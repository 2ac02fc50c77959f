// Command fetch downloads a URL to a verified file. After Ctrl-C or a failure,
// the same command continues where it stopped.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/steady/steady/download"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "fetch:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, console io.Writer) error {
	opts := download.Options{Header: http.Header{}}
	flags := flag.NewFlagSet("fetch [flags] URL", flag.ContinueOnError)
	flags.SetOutput(console)
	dest := flags.String("o", "", "the file to write (default: the URL's last name)")
	quiet := flags.Bool("q", false, "show no progress")
	flags.StringVar(&opts.SHA256, "sha256", "", "the file's SHA-256, in hex")
	flags.Int64Var(&opts.Size, "size", 0, "the file's size in bytes")
	flags.IntVar(&opts.Connections, "x", 1, "connections to use side by side")
	flags.IntVar(&opts.MaxRetries, "retries", 5, "attempts after the first")
	flags.DurationVar(&opts.Timeout, "timeout", 0, "give up after this long")
	flags.DurationVar(&opts.StallTimeout, "stall", time.Minute, "fail an attempt after this much silence")
	flags.BoolVar(&opts.KeepPartial, "continue", true, "keep a partial file, and continue one")
	flags.Func("H", "a request header, as 'Name: value'; may be repeated", func(line string) error {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return errors.New("want 'Name: value'")
		}
		opts.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return err
	}
	source, err := url.Parse(flags.Arg(0))
	if err != nil || flags.NArg() != 1 {
		return errors.New("want the flags and then one URL; see -h")
	}
	if *dest == "" {
		*dest = path.Base(source.Path)
		if strings.Trim(*dest, "./") == "" || strings.Contains(*dest, `\`) {
			return errors.New("the URL names no file; use -o")
		}
	}
	if !*quiet {
		opts.Progress = (&meter{console: console, name: *dest}).update
	}
	size, err := download.File(ctx, flags.Arg(0), *dest, opts)
	if !*quiet {
		fmt.Fprintln(console)
	}
	if err != nil {
		if _, statErr := os.Stat(*dest + ".part"); statErr == nil {
			err = fmt.Errorf("%w; run the same command to continue", err)
		}
		return err
	}
	if !*quiet {
		fmt.Fprintf(console, "saved %s, %d bytes\n", *dest, size)
	}
	return nil
}
