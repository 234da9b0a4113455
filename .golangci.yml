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
    # Imports point down the table in docs/architecture.md. Each rule lists what
    # its layer may import from this module; tests may import anything.
    depguard:
      rules:
        node:
          list-mode: lax
          files: ["${base-path}/internal/node/**", "!$test"]
          deny: &module [{ pkg: github.com/daybook-storage/daybook, desc: imports point down }]
          allow:
            - github.com/daybook-storage/daybook/internal/node
            - github.com/daybook-storage/daybook/internal/access
            - github.com/daybook-storage/daybook/internal/clusterflags
            - github.com/daybook-storage/daybook/internal/metrics
            - github.com/daybook-storage/daybook/internal/statuspage
            - github.com/daybook-storage/daybook/internal/admin
            - github.com/daybook-storage/daybook/internal/backup
            - github.com/daybook-storage/daybook/internal/bench
            - github.com/daybook-storage/daybook/internal/deletions
            - github.com/daybook-storage/daybook/internal/janitor
            - github.com/daybook-storage/daybook/internal/repair
            - github.com/daybook-storage/daybook/internal/damage
            - github.com/daybook-storage/daybook/internal/settings
            - github.com/daybook-storage/daybook/internal/cli
            - github.com/daybook-storage/daybook/stream
            - github.com/daybook-storage/daybook/tier2
            - github.com/daybook-storage/daybook/tier1
            - github.com/daybook-storage/daybook/storageledger
            - github.com/daybook-storage/daybook/internal/gateways
            - github.com/daybook-storage/daybook/internal/catalog
            - github.com/daybook-storage/daybook/internal/cut
            - github.com/daybook-storage/daybook/internal/intents
            - github.com/daybook-storage/daybook/internal/tails
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/internal/receipts
            - github.com/daybook-storage/daybook/internal/failure
            - github.com/daybook-storage/daybook/internal/ledgerapi
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/bookie
            - github.com/daybook-storage/daybook/internal/engine
            - github.com/daybook-storage/daybook/internal/admission
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/internal/pebbledir
            - github.com/daybook-storage/daybook/internal/directio
            - github.com/daybook-storage/daybook/api
        admin:
          list-mode: lax
          files: ["${base-path}/{internal/admin,internal/backup,internal/bench,internal/janitor,internal/repair,internal/damage,internal/deletions,internal/settings}/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/internal/admin
            - github.com/daybook-storage/daybook/internal/backup
            - github.com/daybook-storage/daybook/internal/bench
            - github.com/daybook-storage/daybook/internal/deletions
            - github.com/daybook-storage/daybook/internal/janitor
            - github.com/daybook-storage/daybook/internal/repair
            - github.com/daybook-storage/daybook/internal/damage
            - github.com/daybook-storage/daybook/internal/settings
            - github.com/daybook-storage/daybook/internal/cli
            - github.com/daybook-storage/daybook/stream
            - github.com/daybook-storage/daybook/tier2
            - github.com/daybook-storage/daybook/tier1
            - github.com/daybook-storage/daybook/storageledger
            - github.com/daybook-storage/daybook/internal/gateways
            - github.com/daybook-storage/daybook/internal/catalog
            - github.com/daybook-storage/daybook/internal/cut
            - github.com/daybook-storage/daybook/internal/intents
            - github.com/daybook-storage/daybook/internal/tails
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/internal/receipts
            - github.com/daybook-storage/daybook/internal/failure
            - github.com/daybook-storage/daybook/internal/ledgerapi
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        stream:
          list-mode: lax
          files: ["${base-path}/stream/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/stream
            - github.com/daybook-storage/daybook/storageledger
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        tier2:
          list-mode: lax
          files: ["${base-path}/tier2/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/tier2
            - github.com/daybook-storage/daybook/storageledger
            - github.com/daybook-storage/daybook/internal/gateways
            - github.com/daybook-storage/daybook/internal/catalog
            - github.com/daybook-storage/daybook/internal/cut
            - github.com/daybook-storage/daybook/internal/intents
            - github.com/daybook-storage/daybook/internal/tails
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/internal/receipts
            - github.com/daybook-storage/daybook/internal/failure
            - github.com/daybook-storage/daybook/internal/ledgerapi
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        tier1:
          list-mode: lax
          files: ["${base-path}/tier1/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/tier1
            - github.com/daybook-storage/daybook/internal/gateways
            - github.com/daybook-storage/daybook/internal/catalog
            - github.com/daybook-storage/daybook/internal/cut
            - github.com/daybook-storage/daybook/internal/intents
            - github.com/daybook-storage/daybook/internal/tails
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/internal/receipts
            - github.com/daybook-storage/daybook/internal/failure
            - github.com/daybook-storage/daybook/internal/ledgerapi
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        storageledger:
          list-mode: lax
          files: ["${base-path}/storageledger/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/storageledger
            - github.com/daybook-storage/daybook/internal/gateways
            - github.com/daybook-storage/daybook/internal/catalog
            - github.com/daybook-storage/daybook/internal/cut
            - github.com/daybook-storage/daybook/internal/intents
            - github.com/daybook-storage/daybook/internal/tails
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/internal/receipts
            - github.com/daybook-storage/daybook/internal/failure
            - github.com/daybook-storage/daybook/internal/ledgerapi
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        chains:
          list-mode: lax
          files: ["${base-path}/{internal/gateways,internal/catalog,internal/cut,internal/intents,internal/tails,internal/receipts,internal/failure,internal/ledgerapi}/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/internal/gateways
            - github.com/daybook-storage/daybook/internal/catalog
            - github.com/daybook-storage/daybook/internal/cut
            - github.com/daybook-storage/daybook/internal/intents
            - github.com/daybook-storage/daybook/internal/tails
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/internal/receipts
            - github.com/daybook-storage/daybook/internal/failure
            - github.com/daybook-storage/daybook/internal/ledgerapi
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        ledger:
          list-mode: lax
          files: ["${base-path}/{ledger,internal/chain,internal/nameindex,internal/protocol,internal/placement,internal/summons}/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/internal/chain
            - github.com/daybook-storage/daybook/internal/nameindex
            - github.com/daybook-storage/daybook/ledger
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/placement
            - github.com/daybook-storage/daybook/internal/summons
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        journal:
          list-mode: lax
          files: ["${base-path}/internal/journal/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/internal/protocol
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        bookie:
          list-mode: lax
          files: ["${base-path}/{bookie,internal/engine,internal/admission}/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/bookie
            - github.com/daybook-storage/daybook/internal/engine
            - github.com/daybook-storage/daybook/internal/admission
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/journal
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/internal/pebbledir
            - github.com/daybook-storage/daybook/internal/directio
            - github.com/daybook-storage/daybook/api
        cluster:
          list-mode: lax
          files: ["${base-path}/{internal/cluster,internal/ledgerref,internal/roster,internal/entry,internal/buffers,internal/rpc,internal/shortcut,coord}/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/internal/cluster
            - github.com/daybook-storage/daybook/internal/ledgerref
            - github.com/daybook-storage/daybook/internal/roster
            - github.com/daybook-storage/daybook/internal/entry
            - github.com/daybook-storage/daybook/internal/buffers
            - github.com/daybook-storage/daybook/internal/rpc
            - github.com/daybook-storage/daybook/auth
            - github.com/daybook-storage/daybook/internal/shortcut
            - github.com/daybook-storage/daybook/coord
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        fencing:
          list-mode: lax
          files: ["${base-path}/fencing/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/fencing
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/api
        metadata:
          list-mode: lax
          files: ["${base-path}/{metadata,internal/pebbledir,internal/directio}/**", "!$test", "!**/conformance/**"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/metadata
            - github.com/daybook-storage/daybook/internal/pebbledir
            - github.com/daybook-storage/daybook/internal/directio
            - github.com/daybook-storage/daybook/api
        api:
          list-mode: lax
          files: ["${base-path}/api/**", "!$test"]
          deny: *module
          allow:
            - github.com/daybook-storage/daybook/api
        no-io:
          list-mode: lax
          files:
            - "${base-path}/fencing/**"
            - "${base-path}/internal/protocol/**"
            - "${base-path}/internal/admission/**"
            - "${base-path}/internal/placement/**"
            - "!$test"
          deny:
            - { pkg: context, desc: protocol logic does no I/O }
            - { pkg: net, desc: protocol logic does no I/O }
            - { pkg: os, desc: protocol logic does no I/O }
            - { pkg: sync, desc: protocol logic does no I/O }
            - { pkg: math/rand, desc: protocol logic does no I/O }
            - { pkg: google.golang.org/grpc, desc: protocol logic does no I/O }
            - { pkg: github.com/daybook-storage/daybook/metadata, desc: protocol logic does no I/O }
            - { pkg: github.com/daybook-storage/daybook/internal/rpc, desc: protocol logic does no I/O }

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
