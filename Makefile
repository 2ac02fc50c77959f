MODULES := . examples internal/testing/bench internal/testing/interop internal/testing/soak
TARGETS := linux/amd64 linux/386 linux/arm darwin/arm64 windows/amd64 freebsd/amd64 js/wasm
LINTER  := .bin/golangci-lint-v2.15.0
export PATH := $(PATH):$(CURDIR)/.bin/seaweedfs/bin

# The race detector needs cgo, and so a C compiler.
RACE     ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
FUZZTIME ?= 30s
DURATION ?= 10m
CLIENTS  ?= steady net/http retryablehttp

.PHONY: help demo test interop conformance fuzz soak soak-short bench bench-docs lint cross install-check

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

demo: ## Show a stock client and steady against a dead replica and misbehaving origins
	@go -C examples run ./demo

test: ## Run the tests of the library and the examples
	go test $(RACE) ./...
	go -C examples test $(RACE) ./...

interop: ## Test against other people's servers, clients and SDKs; ARGS=-short skips a call of 80 s
	go -C internal/testing/interop test -count=1 $(ARGS) ./...

conformance: ## Send Go's own net/http tests through the pool, without and with -race
	internal/testing/conformance/run
	GOFLAGS=-race internal/testing/conformance/run

fuzz: ## Fuzz HTTP/1.1's parser and writer, and the HTTP/2 engine, FUZZTIME each
	go test ./internal/wire -run '^$$' -fuzz FuzzResponse -fuzztime $(FUZZTIME)
	go test ./internal/wire -run '^$$' -fuzz FuzzRequest -fuzztime $(FUZZTIME)
	go test ./internal/http2 -run '^$$' -fuzz FuzzServerFrames -fuzztime $(FUZZTIME)
	go test ./internal/http2 -run '^$$' -fuzz FuzzFieldBlocks -fuzztime $(FUZZTIME)

soak: ## Run both soaks for DURATION with each of CLIENTS, through nginx and toxiproxy; ARGS=-race
	set -e; for client in $(CLIENTS); do \
		go -C internal/testing/soak test -count=1 -v -timeout 0 $(ARGS) . -long -duration $(DURATION) -client $$client; done

soak-short: ## Run both soaks for 10 seconds each
	go -C internal/testing/soak test -count=1 -v $(RACE) .

bench: ## Time steady beside its peers; ARGS=-list names the rows, ARGS='-only "http1: small"' picks some
	go -C internal/testing/bench run . $(ARGS)

bench-docs: ## Run the benchmark, and rewrite the figures and the chart in docs/
	go -C internal/testing/bench run . -write ../../../docs

lint: $(LINTER) ## Build, vet and lint every module, and check that each is tidy
	set -e; for module in $(MODULES); do (cd $$module; echo "$$module"; \
		go build -o /dev/null ./...; go vet ./...; go mod tidy -diff; $(CURDIR)/$(LINTER) run); done

cross: ## Build and vet the library for other systems and for 32 bits
	set -e; for target in $(TARGETS); do echo $$target; \
		export GOOS=$${target%/*} GOARCH=$${target#*/}; go build ./...; go vet ./...; done

install-check: ## Install steady outside the checkout, and run the README's program
	internal/testing/install/run

$(LINTER):
	GOBIN=$(CURDIR)/.bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(@:.bin/golangci-lint-%=%)
	mv .bin/golangci-lint $@
