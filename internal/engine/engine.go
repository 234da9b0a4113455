// Package engine is a bookie's store: it keeps entries, fences and tombstones in Pebble. Package bookie calls
// it. docs/engine.md explains the design.
//
// Entries lie in large tables, in the order of their arrival (package tables). The main store, which package pebbledir
// opens, has the ledgers' states and the index. One goroutine, the sequencer, takes all waiting requests as a group,
// applies them in order, and answers them once they are synced. While it is idle, a caller may take its lock and do the
// same for one small request (TryCommit). So each ledger's adds, fences and deletes are serialised, which the protocol depends on.
//
// Read state.go first, for the rules of a ledger. Of the other files:
//
//   - A write passes through request.go, sequencer.go, change.go, lane.go if it is large, commit.go and batch.go.
//     duplicates.go handles entries that arrive twice, and revision.go those that come late or are freed. bulkwrite.go
//     and spansum.go put a large group into a table, and opentable.go follows a table from its creation to its ingestion.
//   - keys.go, runs.go, pending.go, index.go and tablerows.go define what is stored.
//   - cursor.go finds a ledger's runs, for read.go, list.go and inspect.go. lac.go serves long polls.
//   - upkeep.go runs the work in the background: indexing.go, and reclaim.go with rewrite.go, both through copier.go.
//     compact.go frees space in the main store.
//   - options.go and blobguard.go set up Pebble.
package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine/tables"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

const (
	// TablesName is the subdirectory that holds the tables.
	TablesName = "tables"
	// stagingName is a subdirectory in which programs of format 1 may have left files that nothing refers to.
	stagingName = "staging"
	// budgetBytes bounds the entries that wait for a commit. Pebble's write stalls cannot be cancelled, so
	// callers wait for this budget instead.
	budgetBytes = 64 << 20
	// tier1BudgetBytes is a separate budget for the entries of logs (tier 1) and of the journal, so that they
	// never wait for room behind segments' bulk data.
	tier1BudgetBytes = 16 << 20
	// queuedRequests is how many requests may wait for the sequencer before Submit blocks.
	queuedRequests = 4096
	// cachedStates is how many ledgers have their State kept in memory.
	cachedStates = 1 << 16
)

// Engine is an open store. It is safe for concurrent use, except where noted.
type Engine struct {
	files  vfs.FS
	path   string
	log    *slog.Logger
	dir    *pebbledir.Dir
	tables *tables.Store
	// tableBytes is the size at which a table is full.
	tableBytes int64
	onDamage   func(ledger uint64, entry int64)

	// dirIdentity says which cluster, bookie and incarnation the directory belongs to.
	dirIdentity *recordsv1.DirectoryIdentity
	loss        string

	budget, tier1Budget *semaphore.Weighted
	queue               chan *Request
	// Close closes stop, and the sequencer closes stopped when it has ended. stopped is nil before Start.
	stop    chan struct{}
	stopped chan struct{}
	// states caches the states of the ledgers that have no pending runs. See cachedState.
	states  *lru.Cache[uint64, State]
	pending pendingRuns
	waiters lacWaiters
	// synced is the number of the latest synced commit, which the bookie copies into its metadata record. format is the
	// store's format version as of that commit.
	synced atomic.Uint64
	format atomic.Uint32
	// failed holds the error of a commit that may have been stored in part. No commit starts after it.
	failed   atomic.Pointer[error]
	upkeep   upkeep
	counters counters
	sequencer
}

// Open opens or creates the store in path. The store can be read at once; call Start before submitting
// requests. A maxOpenFiles of 0 selects Pebble's default.
func Open(path string, files vfs.FS, maxOpenFiles int, log *slog.Logger) (*Engine, error) {
	states, err := lru.New[uint64, State](cachedStates)
	if err != nil {
		return nil, err
	}
	options := pebbleOptions(files, log)
	options.MaxOpenFiles = maxOpenFiles
	dir, err := pebbledir.Open(path, options, log)
	if err != nil {
		return nil, err
	}

	e := &Engine{
		files:       files,
		path:        path,
		log:         log,
		dir:         dir,
		tableBytes:  defaultTableBytes,
		onDamage:    func(uint64, int64) {},
		states:      states,
		pending:     pendingRuns{ledgers: map[uint64]*pendingLedger{}},
		budget:      semaphore.NewWeighted(budgetBytes),
		tier1Budget: semaphore.NewWeighted(tier1BudgetBytes),
		queue:       make(chan *Request, queuedRequests),
		stop:        make(chan struct{}),
		upkeep:      upkeep{wake: make(chan struct{}, 1), retired: make(chan *tables.Writer, retiredTables), failed: map[tables.ID]failedTry{}},
		sequencer:   sequencer{batch: newBatch(dir.DB), changing: map[uint64]*change{}},
	}
	e.written = make(chan *lane, len(e.lanes))
	for i := range e.lanes {
		e.lanes[i].ledgers = map[uint64]bool{}
		e.lanes[i].table.e = e
	}
	e.upkeep.table.e = e
	for _, load := range []func() error{e.loadAndDetectLoss, e.loadPending, e.openTables} {
		if err := load(); err != nil {
			return nil, errors.Join(pebbledir.Explain(path, err), dir.Close())
		}
	}
	return e, nil
}

// openTables opens the store of tables. It refuses a directory that has lost either store, since the other is of no
// use alone.
func (e *Engine) openTables() error {
	hasRows, err := hasKey(e.dir.DB, prefixRange(tablePrefix))
	if err != nil {
		return err
	}
	e.tables, err = tables.Open(tables.Config{
		Path: e.files.PathJoin(e.path, TablesName), FS: e.files, MustExist: hasRows, Log: e.log,
		FileOf: func(table tables.ID) (tables.File, error) {
			row, err := loadTableRow(e.dir.DB, table)
			return row.file, err
		},
	})
	if err == nil && e.dirIdentity == nil && e.tables.Ingested() > 0 {
		return errors.Join(fmt.Errorf("the index of its tables: %w", fs.ErrNotExist), e.tables.Close())
	}
	return err
}

// loadAndDetectLoss reads the store's commit number and directory identity, and compares them with the commit
// mark. If the store is behind the commit mark, synced writes are gone, and it sets e.loss.
func (e *Engine) loadAndDetectLoss() error {
	e.progress.format = cluster.Format1
	if err := get(e.dir.DB, []byte(commitKey), e.progress.decode); err != nil {
		return err
	}
	e.synced.Store(e.progress.commit)
	e.format.Store(e.progress.format)

	err := get(e.dir.DB, []byte(dirIdentityKey), func(value []byte) error {
		e.dirIdentity = &recordsv1.DirectoryIdentity{}
		return cluster.Decode(value, e.dirIdentity)
	})
	if err != nil {
		return err
	}

	mark := e.dir.CommitMark.Found
	switch {
	case mark == nil && e.dirIdentity != nil:
		e.log.Warn("the commit mark is missing or damaged; only its copy in the metadata store can show lost writes")
	case mark != nil && (mark.Incarnation != e.dirIdentity.GetIncarnation() || mark.Commit > e.progress.commit):
		e.loss = fmt.Sprintf("the store is behind its commit mark (commit %d of %d)", e.progress.commit, mark.Commit)
	}
	return nil
}

// DirectoryIdentity returns the cluster, bookie and incarnation that the directory belongs to, or nil if the store was
// never started.
func (e *Engine) DirectoryIdentity() *recordsv1.DirectoryIdentity { return e.dirIdentity }

// Format is the store's format version. It becomes 2 with the first ledger that has an
// identity, so that a program which would ignore identities refuses the store.
func (e *Engine) Format() uint32 { return e.format.Load() }

// Loss is empty unless Open found that synced writes are gone. It then describes the evidence.
func (e *Engine) Loss() string { return e.loss }

// Start stores the directory's identity, then overwrites the commit mark, and then begins to take requests.
// The order matters after a loss: overwriting the commit mark destroys the evidence of the loss, so the new
// incarnation must be durable first.
func (e *Engine) Start(dirIdentity *recordsv1.DirectoryIdentity) error {
	e.dirIdentity = dirIdentity
	e.batch.set([]byte(dirIdentityKey), cluster.Encode(dirIdentity))
	if err := e.writeSynced(); err != nil {
		return err
	}
	if err := errors.Join(e.dir.CommitMark.Sync(), e.files.RemoveAll(e.files.PathJoin(e.path, stagingName))); err != nil {
		return err
	}

	e.stopped = make(chan struct{})
	go e.sequence()
	e.startUpkeep()
	return nil
}

// OnDamage sets the function that is told of a damaged entry which no read has asked for. It must not block. Call
// OnDamage before Start.
func (e *Engine) OnDamage(report func(ledger uint64, entry int64)) { e.onDamage = report }

// SyncCommitMark makes the commit mark durable and returns a commit number that the store has synced. Call it
// about once a second, because most commits write the commit mark without syncing it.
func (e *Engine) SyncCommitMark() (uint64, error) { return e.synced.Load(), e.dir.CommitMark.Sync() }

// DiskUsage reports the free and total space of the disk that holds the store.
func (e *Engine) DiskUsage() (vfs.DiskUsage, error) { return e.files.GetDiskUsage(e.path) }

// Close finishes the open tables and closes the store. It must not overlap other calls. Requests that are not yet
// answered may never be.
func (e *Engine) Close() error {
	if e.stopped != nil {
		e.stopUpkeep()
		if err := e.finishTables(); err != nil {
			e.log.Warn("cannot finish the open tables; the next start rewrites them", "error", err)
		}
	}
	return e.shutDown()
}

// shutDown closes the store as it is. The upkeep must have stopped.
func (e *Engine) shutDown() error {
	if e.stopped != nil {
		close(e.stop)
		<-e.stopped
		e.abandonAllTables()
	}
	return errors.Join(e.batch.writes.Close(), e.tables.Close(), e.dir.Close())
}

// abandonAllTables closes the files of the tables that are not finished. The sequencer must have ended.
func (e *Engine) abandonAllTables() {
	for i := range e.lanes {
		if e.lanes[i].group != nil {
			<-e.written
		}
	}
	for i := range e.lanes {
		e.lanes[i].table.abandon()
	}
	e.upkeep.table.abandon()
	for range len(e.upkeep.retired) {
		(<-e.upkeep.retired).Abandon()
	}
}

// Do submits one operation and waits for its outcome.
func (e *Engine) Do(ctx context.Context, op Op) (State, error) {
	request, err := e.Submit(ctx, []Op{op})
	if err == nil {
		err = request.Wait(ctx)
	}
	if err != nil {
		return State{}, err
	}
	return request.Ops[0].State, request.Ops[0].Err
}
