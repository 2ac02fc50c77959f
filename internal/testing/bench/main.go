// Command bench times steady beside its peers against nginx, and prints the
// tables of docs/performance.md. It needs Linux and two cores.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime/pprof"
	"time"
)

var (
	only     = flag.String("only", "", "run only the rows whose name matches this regular expression")
	peers    = flag.String("peers", "", "run only the peers whose name matches this regular expression")
	rounds   = flag.Int("rounds", 9, "turns that each peer takes")
	turnTime = flag.Duration("turn", 250*time.Millisecond, "length of one turn")
	docs     = flag.String("write", "", "rewrite the figures and the chart in this docs folder")
	profile  = flag.String("cpuprofile", "", "write a CPU profile to this file")
)

func main() {
	log.SetFlags(0)
	if os.Getenv(childVariable) != "" {
		downloadAsChild(os.Args[1:])
		return
	}
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	rows, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	names, err := regexp.Compile(*peers)
	if err != nil {
		return err
	}
	if *docs != "" && *only+*peers != "" || *rounds < 1 {
		return fmt.Errorf("-write needs a whole run, and -rounds must be positive")
	}
	site, err := startSite()
	if err != nil {
		return err
	}
	defer site.close()
	if *profile != "" {
		out, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer out.Close()
		if err := pprof.StartCPUProfile(out); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	r := &report{rows: rows, peers: names}
	for _, section := range []func(*fixture) error{r.requests, r.interfaces, r.downloads} {
		if err := section(site); err != nil {
			return err
		}
	}
	if *docs != "" {
		return r.write(*docs)
	}
	return nil
}
