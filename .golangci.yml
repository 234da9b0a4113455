version: "2"

run:
  build-tags: [python, browser, dist, kafka, upgrade]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.Sleep$
          msg: wait on a condition or a context
        - pattern: ^testing\..*\.Skip
          msg: tests set up what they need
    # Imports point down the layers in docs/architecture.md. A package here stands for all below it too.
    depguard:
      rules:
        clients:
          list-mode: lax
          files: ["${base-path}/{tier1,tier2,auth,fencing,api,internal/rpc,internal/background,internal/entry,internal/priority,internal/secret}/**", "!$test"]
          deny: [{ pkg: github.com/daybook-storage/daybook, desc: a client links nothing of the servers }]
          allow:
            - github.com/daybook-storage/daybook/api
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/internal/background
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/priority
            - github.com/daybook-storage/daybook/internal/protocol/placement
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/internal/secret
        ledgers:
          list-mode: lax
          files: ["${base-path}/{ledger,bookie,coord,metadata,internal/cluster,internal/engine,internal/journal,internal/protocol}/**", "!$test"]
          deny:
            - { pkg: github.com/daybook-storage/daybook/tier, desc: ledgers are below segments and logs }
            - { pkg: github.com/daybook-storage/daybook/storageledger, desc: ledgers are below segments and logs }
            - { pkg: github.com/daybook-storage/daybook/internal/chain/, desc: ledgers are below segments and logs }
            - { pkg: github.com/daybook-storage/daybook/internal/gateway, desc: ledgers are below segments and logs }
            - { pkg: github.com/daybook-storage/daybook/internal/kafka, desc: ledgers are below segments and logs }
          allow: [github.com/daybook-storage/daybook/internal/chain/nameindex]
        chains:
          list-mode: lax
          files: ["${base-path}/{storageledger,internal/chain,internal/gateway,internal/kafka}/**", "!$test"]
          deny:
            - { pkg: github.com/daybook-storage/daybook/internal/backup, desc: segments and logs do not depend on their upkeep }
            - { pkg: github.com/daybook-storage/daybook/internal/repair, desc: segments and logs do not depend on their upkeep }
        wiring:
          list-mode: lax
          files: ["$all", "!${base-path}/{cmd,examples,test,bench,bookie,internal/engine,internal/node}/**", "!$test"]
          deny:
            - { pkg: github.com/daybook-storage/daybook/bookie, desc: only the wiring of a server knows its bookie }
            - { pkg: github.com/daybook-storage/daybook/internal/engine, desc: only the wiring of a server knows its bookie }
            - { pkg: github.com/daybook-storage/daybook/internal/node, desc: only the wiring of a server knows its bookie }
        no-io:
          list-mode: lax
          files: ["${base-path}/{fencing,internal/protocol,internal/engine/admission}/**", "!$test"]
          deny:
            - { pkg: context, desc: protocol logic does no I/O }
            - { pkg: net, desc: protocol logic does no I/O }
            - { pkg: os, desc: protocol logic does no I/O }
            - { pkg: sync, desc: protocol logic does no I/O }
            - { pkg: math/rand, desc: protocol logic does no I/O }
            - { pkg: google.golang.org/grpc, desc: protocol logic does no I/O }
            - { pkg: github.com/daybook-storage/daybook/metadata, desc: protocol logic does no I/O }
            - { pkg: github.com/daybook-storage/daybook/internal/rpc$, desc: protocol logic does no I/O }

formatters:
  enable:
    - gofumpt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/daybook-storage/daybook

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
