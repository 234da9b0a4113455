TOOLS := $(CURDIR)/.cache/tools

.PHONY: build test lint generate check-generated mutants bench

build: ## bin/bookie and bin/ledgerctl
	go build -o bin/ ./cmd/...

test: ## Every test, with the race detector and a real ZooKeeper (needs Java and Maven)
	go test -race -count=1 -timeout 9m ./...

lint: $(TOOLS)/golangci-lint $(TOOLS)/buf
	go vet ./...
	$(TOOLS)/golangci-lint run
	cd api/proto && $(TOOLS)/buf lint && $(TOOLS)/buf format --diff --exit-code

generate: $(TOOLS)/buf ## Go code from api/proto
	cd api/proto && PATH="$(TOOLS):$$PATH" buf generate

check-generated: generate
	git diff --exit-code -- api/proto
	go mod tidy -diff

mutants: ## Remove each protocol rule in turn, and check that its test fails
	go run ./test/mutants

bench: ## `ledgerctl bench` on ZooKeeper and three bookie processes
	go test -run '^$$' -bench . -benchtime 1x -count 3 -timeout 20m ./test/e2e

$(TOOLS)/golangci-lint: tools/lint/go.mod
	cd tools/lint && GOBIN="$(TOOLS)" go install tool
	touch $@

$(TOOLS)/buf: tools/proto/go.mod
	cd tools/proto && GOBIN="$(TOOLS)" go install tool
	touch $@
