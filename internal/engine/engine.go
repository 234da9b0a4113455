// Package engine is a bookie's store: it keeps entries, fences and tombstones in Pebble. Package bookie calls
// it, and it opens its directory through package pebbledir. docs/engine.md explains the design.
//
// One goroutine, the sequencer, takes all waiting requests as a group and applies them in order. The group is
// synced once, and only then answered. A ledger that gets a lot of data in one group is written by a bulk
// commit in another goroutine, and that ledger's later requests wait for it. So each ledger's adds, fences and
// deletes are serialised, which the protocol depends on.
//
// Read state.go first, for the rules of a ledger. A write then passes through request.go, sequencer.go and
// commit.go, with duplicates.go for entries that arrive twice and ingest.go for large writes. keys.go and
// runs.go define the stored layout. read.go, lac.go, list.go and inspect.go read it. blobguard.go,
// footerguard.go and staged.go wrap the file system that Pebble sees.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/objstorage/objstorageprovider"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

const (
	memTableBytes = 28 << 20
	// cacheBytes leaves 8 MiB for blocks, because Pebble charges its two memtables to the block cache.
	cacheBytes = 2*memTableBytes + 8<<20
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
	files   vfs.FS
	path    string
	log     *slog.Logger
	dir     *pebbledir.Dir
	options *pebble.Options
	staging *stagedFiles

	// dirIdentity says which cluster, bookie and incarnation the directory belongs to.
	dirIdentity *recordsv1.DirectoryIdentity
	loss        string

	budget, tier1Budget *semaphore.Weighted
	queue               chan *Request
	// Close closes stop, and the sequencer closes stopped when it has ended. stopped is nil before Start.
	stop    chan struct{}
	stopped chan struct{}
	// states caches the states of ledgers. It is updated after each commit, so unlike Pebble it never shows a
	// write that is still syncing.
	states  *lru.Cache[uint64, State]
	waiters lacWaiters
	recent  recentTables
	commitState
	sequencer
}

func pebbleOptions(files vfs.FS, log *slog.Logger) *pebble.Options {
	options := &pebble.Options{
		FS:                    footerGuard{files},
		CacheSize:             cacheBytes,
		MemTableSize:          memTableBytes,
		L0StopWritesThreshold: 64,
		FlushDelayDeleteRange: 10 * time.Second,
	}

	// Package directio does the reading ahead, so Pebble must not.
	options.Local.ReadaheadConfig = objstorageprovider.NewReadaheadConfig()
	options.Local.ReadaheadConfig.Set(objstorageprovider.NoReadahead, objstorageprovider.NoReadahead)

	// By default Pebble doubles the target size of tables at each level. That size includes a table's values
	// in blob files, and a compaction must fit into the disk reserve, so all levels get the same small target.
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = memTableBytes / 2
	}
	options.Levels[0].BlockSize = 32 << 10
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	guardBlobs(options, log)

	// A policy for the keys before the runs makes Pebble end a table where the runs begin. Otherwise each
	// flush would write one table from the ledger states to the runs, which overlaps the ingested tables in
	// between.
	options.Experimental.SpanPolicyFunc = pebble.MakeStaticSpanPolicyFunc(pebble.DefaultComparer.Compare,
		pebble.KeyRange{Start: []byte(commitKey), End: []byte{runPrefix}},
		pebble.SpanPolicy{ValueStoragePolicy: pebble.ValueStorageLowReadLatency})
	options.Experimental.IngestSplit = func() bool { return true }
	options.Experimental.EnableDeleteOnlyCompactionExcises = func() bool { return true }
	// Do not let reads trigger compactions. Reads are sequential, so that would rewrite runs for no gain.
	options.Experimental.ReadSamplingMultiplier = -1
	return options
}

// Open opens or creates the store in path. The store can be read at once; call Start before submitting
// requests. A maxOpenFiles of 0 selects Pebble's default.
func Open(path string, files vfs.FS, maxOpenFiles int, log *slog.Logger) (*Engine, error) {
	states, err := lru.New[uint64, State](cachedStates)
	if err != nil {
		return nil, err
	}
	staging := &stagedFiles{FS: directio.Wrap(files)}
	options := pebbleOptions(staging, log)
	options.MaxOpenFiles = maxOpenFiles
	dir, err := pebbledir.Open(path, options, log)
	if err != nil {
		return nil, err
	}
	options.EnsureDefaults()

	e := &Engine{
		files:       files,
		path:        path,
		log:         log,
		dir:         dir,
		options:     options,
		staging:     staging,
		states:      states,
		recent:      recentTables{byLedger: map[uint64][]*recentTable{}},
		budget:      semaphore.NewWeighted(budgetBytes),
		tier1Budget: semaphore.NewWeighted(tier1BudgetBytes),
		queue:       make(chan *Request, queuedRequests),
		stop:        make(chan struct{}),
		sequencer:   sequencer{blocked: map[uint64][]*Op{}, finished: make(chan []*change)},
	}
	if err := errors.Join(e.loadAndDetectLoss(), e.resetStaging()); err != nil {
		return nil, errors.Join(pebbledir.Explain(path, err), dir.Close())
	}
	return e, nil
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
	batch := e.dir.DB.NewBatch()
	defer func() { _ = batch.Close() }()
	if err := batch.Set([]byte(dirIdentityKey), cluster.Encode(dirIdentity), nil); err != nil {
		return err
	}
	if err := e.commitSynced(batch, cluster.Format1, true); err != nil {
		return err
	}

	e.stopped = make(chan struct{})
	go e.sequence()
	return nil
}

// SyncCommitMark makes the commit mark durable and returns a commit number that the store has synced. Call it
// about once a second, because most commits write the commit mark without syncing it.
func (e *Engine) SyncCommitMark() (uint64, error) { return e.synced.Load(), e.dir.CommitMark.Sync() }

// DiskUsage reports the free and total space of the disk that holds the store.
func (e *Engine) DiskUsage() (vfs.DiskUsage, error) { return e.files.GetDiskUsage(e.path) }

// Close waits for the commits in progress and closes the store. It must not overlap other calls. Requests that
// are still queued are never answered.
func (e *Engine) Close() error {
	close(e.stop)
	if e.stopped != nil {
		<-e.stopped
	}
	return e.dir.Close()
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
