package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// table is one table of the report, before it is measured.
type table struct {
	key, title string // -only matches "key: row"
	columns    []string
	labels     int // columns of text before the figures
	rows       []row
	footer     func() string // optional; called after the rows
}

// row is measured as a unit, and gives one or more lines of cells.
type row struct {
	name    string
	measure func() (lines [][]string, err error)
}

// pick returns the tables cut down to the rows that match, and those rows' full names.
func pick(all []table, pattern *regexp.Regexp) (tables []table, names []string) {
	for _, t := range all {
		var rows []row
		for _, r := range t.rows {
			if name := t.key + ": " + r.name; pattern.MatchString(name) {
				rows, names = append(rows, r), append(names, name)
			}
		}
		if rows != nil {
			t.rows = rows
			tables = append(tables, t)
		}
	}
	return tables, names
}

// report prints Markdown as the figures come, and keeps it for the docs.
type report struct {
	text strings.Builder
	bars []bar
}

func (r *report) printf(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	fmt.Print(line)
	r.text.WriteString(line)
}

// print measures t, row by row.
func (r *report) print(t table) error {
	r.printf("\n### %s\n\n| %s |\n%s%s|\n", t.title, strings.Join(t.columns, " | "),
		strings.Repeat("|---", t.labels), strings.Repeat("|--:", len(t.columns)-t.labels))
	for _, row := range t.rows {
		lines, err := row.measure()
		if err != nil {
			return fmt.Errorf("%s: %s: %w", t.key, row.name, err)
		}
		for _, cells := range lines {
			r.printf("| %s |\n", strings.Join(cells, " | "))
		}
	}
	if t.footer != nil {
		r.printf("%s", t.footer())
	}
	return nil
}

const absent = "–"

func figure(format string, value float64) string {
	if math.IsNaN(value) {
		return absent
	}
	return fmt.Sprintf(format, value)
}

func times(ratio float64) string { return figure("%.2fx", ratio) }

func bold(text string) string { return "**" + text + "**" }

// target shows a floor or a goal, and says if ratio is below it. A zero target is none.
func target(ratio, want float64) string {
	if want == 0 {
		return absent
	}
	return verdict(times(want), ratio < want)
}

func verdict(requirement string, missed bool) string {
	if missed {
		return requirement + " (missed)"
	}
	return requirement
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
