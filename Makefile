TOOLS := $(CURDIR)/.cache/tools
PYTHON := $(CURDIR)/.cache/python
BENCH := $(CURDIR)/.cache/bench
ZOOKEEPER := $(CURDIR)/.cache/pravega-zookeeper
MAVEN := mvn --batch-mode --quiet
REQUIRE := @test/require.sh
COPY_JARS := org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies

# These open a store thousands of times, which takes ten times as long under the race detector.
DISK_FAULTS := TestPowerLossAtEverySync|TestFailingDisk|TestDamagedFiles|TestDamagedManifest
# These run without the race detector too. TestLedger starts no goroutine. TestIdleSegments... measures the heap,
# where race builds of Pebble may put memtables. TestEveryMetadataStep repeats, with each fault at each step,
# operations that other tests run under the race detector.
NO_RACE := ^TestLedger$$|TestIdleSegmentsHoldNoGoroutineOrBuffer|TestEveryMetadataStep
# These start the built commands.
PROCESSES := test/e2e test/chaos

.PHONY: build dist test test-processes test-python test-browser test-dist test-kafka test-upgrade test-pravega pravega lint generate check-generated check-proto check-api check-compose mutants mutants-checkers soak soak-sim soak-disk soak-chaos soak-fuzz bench bench-wide bench-failover bench-scale bench-sizing bench-space bench-engine bench-repair bench-metadata

build: ## bin/bookie and bin/ledgerctl
	go build -o bin/ ./cmd/...

pravega: ## bindings/pravega/plugin/target/daybook-pravega.jar
	$(MAVEN) --file bindings/pravega package --projects plugin --also-make -DskipTests

dist: ## Static archives in dist/
	rm -rf dist
	set -e; for target in linux-amd64 linux-arm64 darwin-amd64 darwin-arm64; do \
	  CGO_ENABLED=0 GOOS=$${target%-*} GOARCH=$${target#*-} go build -buildvcs=auto -trimpath -ldflags '-s -w' -o dist/daybook-$$target/ ./cmd/...; \
	  cp -R README.md CHANGELOG.md docs deploy dist/daybook-$$target; \
	  tar -czf dist/daybook-$$target.tar.gz -C dist daybook-$$target; \
	  rm -r dist/daybook-$$target; \
	done
	cd dist && shasum -a 256 *.tar.gz > SHA256SUMS

test: ## The tests that have no target of their own, with a real ZooKeeper
	$(REQUIRE) go cc java mvn
	go test -race -count=1 -parallel 4 -timeout 9m -skip '$(DISK_FAULTS)|$(NO_RACE)' $(filter-out $(addprefix %/,$(PROCESSES)),$(shell go list ./...))
	go test -count=1 -parallel 4 -timeout 9m -run '$(DISK_FAULTS)|$(NO_RACE)' ./tier2 ./tier1 ./internal/engine ./test/sim
	CGO_ENABLED=0 go test -count=1 ./cmd/bookie # the archives have no cgo, and set up their threads in another way

test-processes: ## The commands as processes, from end to end and under faults
	$(REQUIRE) go cc java mvn unshare
	go test -race -count=1 -parallel 4 -timeout 15m $(addprefix ./,$(PROCESSES))

test-python: $(PYTHON)/installed ## Type-check examples/python, and run it against a server
	PATH="$(PYTHON)/bin:$$PATH" python -m grpc_tools.protoc -I api/proto api/proto/daybook/*/v1/*.proto \
	  $(foreach kind,python grpc_python mypy mypy_grpc,--$(kind)_out=examples/python)
	cd examples/python && $(PYTHON)/bin/mypy --strict --follow-imports=silent --cache-dir=$(PYTHON)/mypy segment.py
	go test -tags python -count=1 -run TestPythonExample ./test/e2e

test-browser: ## The status page in headless Chromium; SCREENSHOTS=DIR keeps its pictures
	$(REQUIRE) go java mvn chromium
	go test -tags browser -count=1 -run TestStatusPage ./test/e2e -screenshots "$(abspath $(SCREENSHOTS))"

test-kafka: ## kcat, and Apache Kafka's Java clients and tools, against a cluster
	$(REQUIRE) go java mvn kcat
	go test -tags kafka -count=1 -run OfOthers ./test/e2e

test-upgrade: ## From the last release, one server at a time under writes (needs the release's commit in this clone)
	$(REQUIRE) go java mvn git
	go test -tags upgrade -count=1 -timeout 10m ./test/upgrade

test-pravega: build $(ZOOKEEPER) ## Lint and test the Java client and the plug-in, and run Pravega on them (needs JDK 17, Maven and OpenSSL)
	$(REQUIRE) javac mvn openssl
	rm -rf bindings/pravega/*/target/logs
	$(MAVEN) --file bindings/pravega checkstyle:check verify

test-dist: dist ## The archives, an install from a clone of HEAD, and a module that imports both tiers
	go test -tags dist -count=1 -timeout 20m -run TestDist ./test/e2e

lint: $(TOOLS)/golangci-lint $(TOOLS)/buf $(BENCH)/bookkeeper/Driver.class
	go vet ./...
	$(TOOLS)/golangci-lint run
	cd bench && go vet ./... && $(TOOLS)/golangci-lint run
	cd api/proto && $(TOOLS)/buf lint && $(TOOLS)/buf format --diff --exit-code

generate: $(TOOLS)/buf ## Go code from api/proto
	cd api/proto && PATH="$(TOOLS):$$PATH" buf generate

check-generated: generate
	git diff --exit-code -- api/proto
	go mod tidy -diff
	cd bench && go mod tidy -diff

BASE ?= HEAD
check-proto: $(TOOLS)/buf ## No RPC or stored record breaks what the git revision BASE has
	cd api/proto && $(TOOLS)/buf breaking --against "$$(git rev-parse --path-format=absolute --git-common-dir)#format=git,ref=$$(git rev-parse $(BASE)),subdir=api/proto"

check-api: $(TOOLS)/apidiff ## Nor does the exported Go API
	test/compatible.sh $(BASE) $<

check-compose:
	docker compose config --quiet

mutants: ## Remove each protocol rule in turn, and check that its test fails
	go run ./test/mutants

mutants-checkers: ## The part of that in which the simulation and the disk faults must find the harm
	go run ./test/mutants ^checker:

SEED ?= 0
soak: soak-sim soak-disk soak-chaos soak-fuzz ## The long form of the fault tests; SEED moves on to other seeds

soak-sim:
	go test -v -count=1 -cpu 1 -timeout 60m ./test/sim -first-seed $(SEED)000000 -ledger-seeds 1000000 -tier-seeds 50000 -restore-seeds 4000

soak-disk:
	go test -count=1 -timeout 60m -run '$(DISK_FAULTS)' ./internal/engine -disk-seeds 2 -disk-stride 1

soak-chaos:
	go test -v -count=1 -timeout 90m -run 'TestProcessFaults|TestKillAmidBulkWork' ./test/chaos -faults 200 -seed $(SEED)

soak-fuzz:
	test/fuzz.sh 30s

bench: $(BENCH)/bookkeeper/Driver.class $(BENCH)/nats-server ## Beside Apache BookKeeper, Apache Kafka, NATS JetStream and the disk; BENCH_FLAGS narrows it
	cd bench && go build -o $(BENCH)/ ./driver && go test -run '^$$' -bench Compare -benchtime 1x -timeout 3h . $(BENCH_FLAGS)

bench-wide: ## 20,000 logs, 10,000 segments or followers, and clients that stall, each on one gateway
	go test -run '^$$' -bench Wide -benchtime 1x -timeout 30m ./test/e2e

bench-failover: ## How long appends wait when a gateway, a bookie or a Kafka leader is killed, frozen or slow
	go test -run '^$$' -bench Failover -benchtime 1x -timeout 30m ./test/e2e

bench-scale: ## 100,000 segments, 100,000 extents and over 4 GiB, each beside a tenth of that
	go test -run '^$$' -bench Scale -benchtime 1x -timeout 60m ./test/e2e

bench-sizing: ## ZooKeeper's memory for a segment and for an extent, and a bookie's files for a GiB
	go test -run '^$$' -bench Sizing -benchtime 1x -timeout 20m ./test/e2e

bench-space: ## How soon 1 GiB that is deleted or truncated leaves the disks
	go test -run '^$$' -bench Space -benchtime 1x -timeout 20m ./test/e2e

bench-repair: ## Refilling 4 GiB beside the disk's rate, and an audit of 10,000 and of 100,000 ledgers
	go test -p 1 -run '^$$' -bench 'Repair|Audit' -benchtime 1x -timeout 40m ./test/e2e ./internal/repair

bench-metadata: ## Create, seal, concat and a lone append, beside the last release; BENCH_FLAGS='-rounds 3' shortens it
	go test -tags upgrade -run '^$$' -bench Metadata -benchtime 1x -timeout 20m ./test/upgrade $(BENCH_FLAGS)

bench-engine: ## One store: bulk writes beside small ones, when empty and with the tables and index of 50 TB (needs 25 GB of disk)
	go test -run '^$$' -bench . -benchtime 1x -timeout 30m ./internal/engine

$(TOOLS)/golangci-lint: tools/lint/go.mod
	cd tools/lint && GOBIN="$(TOOLS)" go install tool
	touch $@

$(TOOLS)/buf: tools/proto/go.mod
	cd tools/proto && GOBIN="$(TOOLS)" go install tool
	touch $@

$(TOOLS)/apidiff: tools/api/go.mod
	cd tools/api && GOBIN="$(TOOLS)" go install tool
	touch $@

$(BENCH)/nats-server: bench/go.mod
	cd bench && GOBIN="$(BENCH)" go install tool
	touch $@

$(BENCH)/bookkeeper/Driver.class: bench/bookkeeper/pom.xml bench/bookkeeper/Driver.java
	$(REQUIRE) javac mvn
	rm -rf $(@D)
	$(MAVEN) --file $< $(COPY_JARS) -DoutputDirectory=$(@D)
	javac -Xlint:all,-path,-processing -Werror -cp '$(@D)/*' -d $(@D) bench/bookkeeper/Driver.java

$(ZOOKEEPER): test/harness/zookeeper/pom.xml
	$(REQUIRE) java mvn
	rm -rf $@ $@.part
	$(MAVEN) --file $< $(COPY_JARS) -DoutputDirectory=$@.part
	mv $@.part $@

$(PYTHON)/installed: tools/python/requirements.txt examples/python/requirements.txt
	$(REQUIRE) python3
	python3 -m venv $(PYTHON)
	$(PYTHON)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
