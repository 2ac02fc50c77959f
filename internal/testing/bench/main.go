// Command bench times steady beside its peers, and prints the tables of
// docs/performance.md. It needs Linux, two cores and nginx.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"time"

	"github.com/steady/steady/internal/testing/testorigin"
)

var (
	only     = flag.String("only", "", "run only the rows whose name, as -list prints it, matches this regular expression")
	peers    = flag.String("peers", "", "run only the peers whose name matches this regular expression")
	list     = flag.Bool("list", false, "print the names of the rows, and run none")
	rounds   = flag.Int("rounds", 9, "turns that each peer takes")
	turnTime = flag.Duration("turn", 200*time.Millisecond, "length of one turn")
	docs     = flag.String("write", "", "rewrite the figures and the chart in this docs folder")
	profile  = flag.String("cpuprofile", "", "run steady alone on the one row that -only picks, and write a CPU profile to this file")
)

// roleVariable names the job of a child process, which runs this same program.
const roleVariable = "STEADY_BENCH_ROLE"

func main() {
	log.SetFlags(0)
	flag.Parse()
	var err error
	switch os.Getenv(roleVariable) {
	case "download":
		err = runDownload(flag.Args())
	case "servers":
		err = runServers(flag.Arg(0), flag.Arg(1))
	case "replicas":
		err = runReplicas(testorigin.Protocol(flag.Arg(0)), behaviour(flag.Arg(1)), behaviour(flag.Arg(2)))
	default:
		err = run()
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run() error {
	if *docs != "" && *only+*peers+*profile != "" || *rounds < 1 {
		return errors.New("-write needs a whole run, and -rounds must be positive")
	}
	if *profile != "" {
		*peers = "^steady$"
	}
	rowPattern, rowErr := regexp.Compile(*only)
	peerPattern, peerErr := regexp.Compile(*peers)
	if err := cmp.Or(rowErr, peerErr); err != nil {
		return err
	}
	b := &bench{peers: peerPattern}
	tables, names := pick(b.tables(), rowPattern)
	switch {
	case len(names) == 0:
		return fmt.Errorf("no row matches %q; -list prints their names", *only)
	case *list:
		for _, name := range names {
			fmt.Println(name)
		}
		return nil
	case *profile != "" && len(names) > 1:
		return fmt.Errorf("-cpuprofile needs one row, and -only picks %q", names)
	}

	var err error
	if b.fixture, err = startFixture(); err != nil {
		return err
	}
	defer b.close()
	for _, t := range tables {
		if err := b.print(t); err != nil {
			return err
		}
	}
	if *docs != "" {
		return b.write(*docs)
	}
	return nil
}

// bench is one run: its servers, the peers that take part, and what it has found.
type bench struct {
	*fixture
	report
	peers *regexp.Regexp
}

func (b *bench) tables() []table {
	return []table{
		b.replicaTable("http1", "HTTP/1.1 with TLS", testorigin.TLS), b.replicaTable("http2", "HTTP/2", testorigin.HTTP2),
		b.http2Table(nginxServer), b.http2Table(goServer),
		b.http1Table(), b.interfaceTable(), b.downloadTable(),
	}
}
