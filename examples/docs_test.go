package examples

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A fragment may use these packages without importing them, and these variables without declaring them.
var packages = strings.Fields(`context errors fmt io log log/slog net net/http net/http/httptrace net/netip os strconv strings time crypto/tls
	code.dny.dev/ssrf golang.org/x/oauth2 go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp
	github.com/steady/steady github.com/steady/steady/pool github.com/steady/steady/retry
	github.com/steady/steady/redirect github.com/steady/steady/capped github.com/steady/steady/download`)

const variables = `ctx context.Context, transport *steady.Transport, client *http.Client, req *http.Request,
	resp *http.Response, err error, url, sum string, tokens oauth2.TokenSource`

var (
	goBlock      = regexp.MustCompile("(?s)```go\n(.*?)```")
	declarations = regexp.MustCompile(`(?m)^func [(\w]`) // A fragment with none is statements.
)

func asProgram(code string) string {
	if strings.HasPrefix(code, "package ") {
		return code
	}
	if !declarations.MatchString(code) {
		code = fmt.Sprintf("func _(%s) error {\n{\n%s}\nreturn nil\n}\n", variables, code)
	}
	for _, importPath := range packages {
		if regexp.MustCompile(`[^.\w]` + path.Base(importPath) + `\.[A-Z]`).MatchString(code) {
			code = fmt.Sprintf("import %q\n%s", importPath, code)
		}
	}
	return "package fragment\n" + code
}

func TestTheCodeInTheManualCompiles(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	folder, replace, command := t.TempDir(), map[string]string{}, []string{"build"}
	var blocks []string
	for _, page := range append(pages, "../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for i, block := range goBlock.FindAllStringSubmatch(string(text), -1) {
			name := fmt.Sprint(strings.TrimSuffix(filepath.Base(page), ".md"), "-block", i+1)
			replace[name+"/code.go"], blocks = filepath.Join(folder, name+".go"), append(blocks, "./"+name)
			if err := os.WriteFile(replace[name+"/code.go"], []byte(asProgram(block[1])), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	overlay, _ := json.Marshal(struct{ Replace map[string]string }{replace})
	if err := os.WriteFile(folder+"/overlay.json", overlay, 0o600); err != nil || len(blocks) < 2 {
		t.Fatal(len(blocks), "blocks;", err)
	}
	command = append(append(command, "-overlay", folder+"/overlay.json"), blocks...)
	if output, err := exec.Command("go", command...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
