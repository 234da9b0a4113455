// Package engine is a bookie's store: entries, fences and tombstones in Pebble.
//
// One goroutine takes all waiting requests and applies them in order. They are synced
// together, and only then answered. A ledger that gets a lot is committed apart, and its
// later requests wait for that. So each ledger's adds, fences and deletes are serialised,
// which the protocol depends on.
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
	// Pebble charges memtables to the cache: two, and 8 MiB of blocks.
	cacheBytes = 2*memTableBytes + 8<<20
	// admittedBytes bounds the entries waiting for a commit. Pebble's write
	// stalls cannot be cancelled, so callers wait here instead.
	admittedBytes = 64 << 20
	// tier1Bytes is a budget beside that one, so that a log never waits in line behind bulk data.
	tier1Bytes     = 16 << 20
	queuedRequests = 4096
	cachedStates   = 1 << 16
)

// Engine is safe for concurrent use, except where noted.
type Engine struct {
	files   vfs.FS
	path    string
	log     *slog.Logger
	dir     *pebbledir.Dir
	options *pebble.Options
	staging *stagedFiles

	identity *recordsv1.DirectoryIdentity
	loss     string

	admitted, admittedTier1 *semaphore.Weighted
	queue                   chan *Request
	stop                    chan struct{}
	stopped                 chan struct{}
	// states holds only what is committed.
	states  *lru.Cache[uint64, State]
	waiters lacWaiters
	journal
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
	// directio reads ahead by itself.
	options.Local.ReadaheadConfig = objstorageprovider.NewReadaheadConfig()
	options.Local.ReadaheadConfig.Set(objstorageprovider.NoReadahead, objstorageprovider.NoReadahead)
	// A table's size counts the values that it has in blob files. Pebble would double it
	// at each level, and a compaction must fit the disk's reserve.
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = memTableBytes / 2
	}
	options.Levels[0].BlockSize = 32 << 10
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	guardBlobs(options, log)
	// Tables end where the runs begin, or each flush would overlap them all.
	options.Experimental.SpanPolicyFunc = pebble.MakeStaticSpanPolicyFunc(pebble.DefaultComparer.Compare,
		pebble.KeyRange{Start: []byte(commitKey), End: []byte{runPrefix}},
		pebble.SpanPolicy{ValueStoragePolicy: pebble.ValueStorageLowReadLatency})
	options.Experimental.IngestSplit = func() bool { return true }
	options.Experimental.EnableDeleteOnlyCompactionExcises = func() bool { return true }
	// Reads are sequential; compacting because of them would only rewrite runs.
	options.Experimental.ReadSamplingMultiplier = -1
	return options
}

// Open opens or creates the store in path. Call Start before submitting requests. A maxOpenFiles of 0 is Pebble's default.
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
		files: files, path: path, log: log, dir: dir, options: options, staging: staging, states: states,
		admitted: semaphore.NewWeighted(admittedBytes), admittedTier1: semaphore.NewWeighted(tier1Bytes),
		queue: make(chan *Request, queuedRequests),
		stop:  make(chan struct{}), sequencer: sequencer{behind: map[uint64][]*Op{}, finished: make(chan []*change)},
	}
	if err := errors.Join(e.inspect(), e.resetStaging()); err != nil {
		return nil, errors.Join(pebbledir.Explain(path, err), dir.Close())
	}
	return e, nil
}

// inspect reads the identity and compares the store with the evidence of what it once held.
func (e *Engine) inspect() error {
	e.progress.format = cluster.FormatVersion
	if err := get(e.dir.DB, []byte(commitKey), e.progress.decode); err != nil {
		return err
	}
	e.synced.Store(e.progress.commit)
	e.format.Store(e.progress.format)
	err := get(e.dir.DB, []byte(identityKey), func(value []byte) error {
		e.identity = &recordsv1.DirectoryIdentity{}
		return cluster.Decode(value, e.identity)
	})
	if err != nil {
		return err
	}
	switch mark := e.dir.Mark.Found; {
	case mark == nil && e.identity != nil:
		e.log.Warn("the commit mark is missing or damaged; only its copy in the metadata store can show lost writes")
	case mark != nil && (mark.Incarnation != e.identity.GetIncarnation() || mark.Commit > e.progress.commit):
		e.loss = fmt.Sprintf("the store is behind its commit mark (commit %d of %d)", e.progress.commit, mark.Commit)
	}
	return nil
}

// Identity is nil for a store that was never started.
func (e *Engine) Identity() *recordsv1.DirectoryIdentity { return e.identity }

// Format is the store's format version. It becomes 2 with the first ledger that has an
// identity, so that a program which would ignore identities refuses the store.
func (e *Engine) Format() uint32 { return e.format.Load() }

// Loss says how Open found that synced writes are gone, or is empty.
func (e *Engine) Loss() string { return e.loss }

// Start stores identity, then resets the commit mark, then takes requests. In
// that order, a crash cannot leave a store that lost state looking whole.
func (e *Engine) Start(identity *recordsv1.DirectoryIdentity) error {
	e.identity = identity
	batch := e.dir.DB.NewBatch()
	defer func() { _ = batch.Close() }()
	if err := batch.Set([]byte(identityKey), cluster.Encode(identity), nil); err != nil {
		return err
	}
	if err := e.commitSynced(batch, cluster.FormatVersion, true); err != nil {
		return err
	}
	e.stopped = make(chan struct{})
	go e.sequence()
	return nil
}

// SyncMark makes the commit mark durable and returns a commit number that the
// store has synced. Call it about once a second.
func (e *Engine) SyncMark() (uint64, error) { return e.synced.Load(), e.dir.Mark.Sync() }

// DiskUsage is that of the store's disk.
func (e *Engine) DiskUsage() (vfs.DiskUsage, error) { return e.files.GetDiskUsage(e.path) }

// Close must not overlap other calls. Requests still queued are never answered.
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
