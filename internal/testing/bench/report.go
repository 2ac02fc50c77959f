package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// report prints Markdown as the figures come, and keeps it for the docs.
type report struct {
	rows, peers *regexp.Regexp
	text        strings.Builder
	pending     string // a table's head, printed with its first row
	bars        []bar
}

func (r *report) printf(format string, args ...any) {
	line := r.pending + fmt.Sprintf(format, args...)
	r.pending = ""
	fmt.Print(line)
	r.text.WriteString(line)
}

func (r *report) table(title string, columns ...string) {
	r.pending = fmt.Sprintf("\n### %s\n\n| %s |\n|---%s|\n", title, strings.Join(columns, " | "), strings.Repeat("|--:", len(columns)-1))
}

func (r *report) row(cells ...string) { r.printf("| %s |\n", strings.Join(cells, " | ")) }

func figure(format string, value float64) string {
	if math.IsNaN(value) {
		return "–"
	}
	return fmt.Sprintf(format, value)
}

func times(ratio float64) string { return figure("%.2fx", ratio) }

func against(ratio, floor float64) string {
	if ratio < floor {
		return times(floor) + " (missed)"
	}
	return times(floor)
}

func (r *report) race(l load, contenders ...contender) (result, error) {
	return race(l, slices.DeleteFunc(contenders, func(c contender) bool { return c.call == nil || !r.peers.MatchString(c.name) }))
}

func (r *report) requests(site *fixture) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	r.table("Requests per second, against net/http", "load", "net/http, per second", "steady", "floor",
		"retryablehttp", "resty", "fasthttp", "steady's CPU time", "allocations, steady / net/http")
	product, factors := 1.0, 0
	for i, l := range loads {
		if !r.rows.MatchString(l.name) {
			continue
		}
		if err := useCores(map[bool]int{false: 1, true: 2}[l.bothCores]); err != nil {
			return err
		}
		t := newTraffic(ctx, site, l)
		res, err := r.race(t.load, t.stock(), t.steady(), t.retryable(), t.resty(), t.fast())
		if err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
		speed := func(name string) float64 { return res.ratio(name, "net/http", rate) }
		r.row(l.name, figure("%.0f", res.of("net/http", rate)), "**"+times(speed("steady"))+"**", against(speed("steady"), l.floor),
			times(speed("retryablehttp")), times(speed("resty")), times(speed("fasthttp")), times(res.ratio("steady", "net/http", cpu)),
			figure("%.0f", res.of("steady", allocs))+" / "+figure("%.0f", res.of("net/http", allocs)))
		r.bars = append(r.bars, bar{l.name, speed("steady"), speed("fasthttp")})
		if i < headline {
			product, factors = product*speed("steady"), factors+1
		}
	}
	if mean := math.Pow(product, 1.0/headline); factors == headline {
		r.printf("\nThe geometric mean of the first %d rows is **%s**, against a floor of %s.\n", headline, times(mean), against(mean, 2))
	}
	return nil
}

// write replaces what stands between the two markers in performance.md, and the chart.
func (r *report) write(folder string) error {
	const begin, end = "<!-- make bench-docs writes from here -->\n", "<!-- to here -->"
	path := filepath.Join(folder, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, found := strings.Cut(string(page), begin)
	_, after, closed := strings.Cut(rest, end)
	if !found || !closed {
		return fmt.Errorf("%s lacks its markers", path)
	}
	if err := os.WriteFile(path, []byte(before+begin+r.text.String()+"\n"+end+after), 0o644); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "performance.svg"), chart(r.bars), 0o644)
}
