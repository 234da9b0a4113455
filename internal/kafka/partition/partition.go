// Package partition stores and reads the record batches of one Kafka partition, for one leader epoch. The
// broker (package kafka) opens a Partition when it becomes the partition's leader.
//
// A partition has up to three segments:
//   - The data segment holds the batches as clients sent them, with their offsets filled in. One of its
//     attributes is the checkpoint: the log start offset, the high watermark and the producer state at some
//     moment. A new leader reads only the batches after the checkpoint.
//   - The index segment maps offsets and timestamps to positions in the data segment (index.go).
//   - The producers segment holds the producer state that does not fit in the checkpoint (producer_frames.go).
//
// An offset counts records, as in Kafka. A position counts bytes in a segment.
//
// Read this file first, for appends. read.go and readahead.go serve fetches, producers.go checks sequence numbers,
// maintain.go stores checkpoints and applies retention, and recover.go rebuilds the state when a leader takes
// over.
package partition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

const (
	// checkpointKey is the attribute of the data segment that holds the checkpoint.
	checkpointKey = "checkpoint"
	// IndexSuffix is added to the name of a partition's data segment to name its index segment.
	IndexSuffix = ".index"
	// indexInterval is how many bytes of batches lie between index entries. It bounds what a seek reads and
	// discards.
	indexInterval = 256 << 10
	// checkpointInterval is how many bytes of batches make a checkpoint due at once. It bounds what a new
	// leader reads.
	checkpointInterval = 32 << 20
	// minBatchCost is the least that a batch counts towards checkpointInterval, since many tiny batches are
	// slow to read.
	minBatchCost = 1 << 10
)

// Config says which partition to open, and at which leader epoch.
type Config struct {
	Store *storageledger.Store
	// Name is the name of the data segment.
	Name string
	// Options has the leader epoch, and the quorum for segments that have to be created.
	Options tier2.CreateOptions
	// Created is called for each segment that is empty when it is taken over, and so may just have been
	// created. If it returns an error, the operation that needed the segment fails.
	Created func(context.Context, segment.Segment) error
	// Format returns the cluster's format version, which decides whether a producers segment may be written.
	Format func(context.Context) (uint32, error)
	// ReadAhead comes from NewReadAheadBudget. If it is nil, nothing is read ahead.
	ReadAhead *semaphore.Weighted
}

// Partition is a partition that this broker leads. It is safe for concurrent use.
//
// The first failed write of a batch ends a Partition, because it is then unknown which of the submitted
// batches are stored. The caller opens the partition again, which finds that out.
type Partition struct {
	config Config
	data   segment.Segment
	// life ends when the Partition does, and its cause says why.
	life context.Context
	end  context.CancelCauseFunc

	// appendLock is held from checking a batch's sequence number until the batch is submitted, so that
	// batches are stored in the order of their offsets. It guards logEnd.
	appendLock *semaphore.Weighted
	appender   *storageledger.Appender
	// logEnd is the end of the batches that have been submitted, whether or not they are durable.
	logEnd boundary

	// maintainLock is held while the index, the checkpoint or logStart changes. It guards nextToExpire and
	// frames.
	maintainLock *semaphore.Weighted
	// nextToExpire is the first stored index entry past logStart, or zero if that is unknown. Until this
	// entry expires, retention need not search the index.
	nextToExpire boundary
	// frames is the range of the producers segment that the stored checkpoint refers to. If it is empty, the
	// next checkpoint stores the state of every producer.
	frames frames
	// checkpointDue is signaled when unsavedCost reaches checkpointInterval.
	checkpointDue chan struct{}

	// mu guards the fields below.
	mu sync.Mutex
	// highWatermark is the end of the durable batches. Consumers see nothing past it.
	highWatermark boundary
	// producers is the producer state as of highWatermark.
	producers producers
	// inFlight has each producer whose latest batch is submitted and not durable yet, in its state after that
	// batch.
	inFlight map[int64]*producer
	// logStart has the log start offset, and the position of the batch that contains that offset.
	logStart boundary
	index    index
	// pendingEntries are the index entries that are not stored in the index yet.
	pendingEntries []boundary
	// indexedPosition is the position of the latest index entry, whether stored or pending.
	indexedPosition int64
	// unindexedSince is when the first batch past indexedPosition became durable, or zero if there is no such
	// batch.
	unindexedSince time.Time
	// unsavedCost is the size of the batches after the checkpoint, each counted as at least minBatchCost.
	unsavedCost int64
	// appendHints has the starts of the latest batches, and readHints the ends of the latest reads.
	appendHints, readHints hints
	// ahead is the read ahead that no fetch has taken yet, or nil.
	ahead *readAhead
	// watchers are the channels that were passed to Watch.
	watchers map[chan<- struct{}]struct{}
}

// Open fences the partition's earlier leaders, and rebuilds its state from the checkpoint and the batches
// after the checkpoint. ctx bounds only the call. The Partition lasts until life ends, or until it fails.
func Open(ctx, life context.Context, config Config) (*Partition, error) {
	p := &Partition{
		config:        config,
		appendLock:    semaphore.NewWeighted(1),
		maintainLock:  semaphore.NewWeighted(1),
		checkpointDue: make(chan struct{}, 1),
		inFlight:      map[int64]*producer{},
		watchers:      map[chan<- struct{}]struct{}{},
	}
	var err error
	p.data, err = p.own(ctx, config.Name)
	if err != nil {
		return nil, err
	}
	if err := p.recover(ctx); err != nil {
		return nil, err
	}

	p.logEnd = p.highWatermark
	p.life, p.end = context.WithCancelCause(life)
	p.appender = config.Store.NewAppender(p.life, p.data.Handle)
	context.AfterFunc(p.life, func() { p.locked(p.wake) })
	return p, nil
}

// own takes over one of the partition's segments at the leader epoch, and creates the segment if it is missing.
func (p *Partition) own(ctx context.Context, name string) (segment.Segment, error) {
	s, err := segment.Own(ctx, p.config.Store, name, p.config.Options)
	if err == nil && s.Info.Length == 0 {
		err = p.config.Created(ctx, s)
	}
	return s, err
}

func (p *Partition) locked(do func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	do()
}

// advance moves the high watermark past b, which has become durable, and updates the producer state and the
// index entries. The caller holds mu, or is still opening the partition.
func (p *Partition) advance(b batch.Batch) {
	p.appendHints.add(p.highWatermark)
	p.highWatermark = p.highWatermark.after(b)
	if id, _, _ := b.Producer(); id >= 0 {
		p.producers.put(p.producers.get(id).with(b, time.Now()))
		if latest := p.inFlight[id]; latest != nil && latest.latestOffset() == b.Offset() {
			delete(p.inFlight, id)
		}
	}

	if p.unindexedSince.IsZero() && p.highWatermark.Position > p.indexedPosition {
		p.unindexedSince = time.Now()
	}
	if p.highWatermark.Position-p.indexedPosition >= indexInterval {
		p.addIndexEntry()
	}

	p.unsavedCost += max(int64(len(b)), minBatchCost)
	if p.unsavedCost >= checkpointInterval {
		background.Signal(p.checkpointDue)
	}
	p.wake()
}

// addIndexEntry makes a pending index entry at the high watermark. The caller holds mu.
//
// While the index cannot be written, entries beyond maxPendingEntries are dropped, which only makes seeks
// slower and the steps of retention larger.
func (p *Partition) addIndexEntry() {
	entry := p.highWatermark
	entry.ArrivedMs = time.Now().UnixMilli()
	if len(p.pendingEntries) < maxPendingEntries {
		p.pendingEntries = append(p.pendingEntries, entry)
	}
	p.indexedPosition = entry.Position
	p.unindexedSince = time.Time{}
}

// wake signals every watcher. The caller holds mu.
func (p *Partition) wake() {
	for watcher := range p.watchers {
		background.Signal(watcher)
	}
}

// Watch signals changed whenever the high watermark moves or the partition ends, until stop is called. The
// channel must have a capacity of one.
func (p *Partition) Watch(changed chan<- struct{}) (stop func()) {
	p.locked(func() { p.watchers[changed] = struct{}{} })
	return func() { p.locked(func() { delete(p.watchers, changed) }) }
}

// Err returns the reason why the partition has ended, or nil while it is open.
func (p *Partition) Err() error { return context.Cause(p.life) }

// LeaderEpoch converts a segment's epoch to the 32-bit leader epoch that clients see. An epoch that does not
// fit becomes -1, which clients take as unknown.
func LeaderEpoch(epoch int64) int32 {
	if epoch > math.MaxInt32 {
		return -1
	}
	return int32(epoch)
}

// Append writes the next offset and the leader epoch into b, submits b, and returns its base offset. If b is
// a retry of a batch that the partition already has, Append returns that batch's offset instead. In both
// cases the caller must call Await before it acknowledges the batch or reuses the memory of b.
//
// followsAnother says that the producer has just sent an earlier batch. If the partition has no state for the
// producer, that earlier batch has failed, and b is refused so that it cannot be stored first.
func (p *Partition) Append(ctx context.Context, b batch.Batch, followsAnother bool) (int64, error) {
	if err := p.appendLock.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer p.appendLock.Release(1)
	if err := p.Err(); err != nil {
		return 0, err
	}

	id, _, _ := b.Producer()
	var sender *producer
	p.locked(func() { sender = cmp.Or(p.inFlight[id], p.producers.get(id)) })
	if sender == nil && followsAnother {
		return 0, fmt.Errorf("%w: an earlier batch of producer %d has failed; send that again first",
			kerr.OutOfOrderSequenceNumber, id)
	}
	duplicateOffset, refusal := sender.check(b)
	if refusal != nil {
		// A replaced leader must not refuse a sequence number. Its successor may have stored the batch, and
		// the refusal would make the producer send the same records again under a new sequence number.
		if err := p.Confirm(ctx); err != nil {
			return 0, err
		}
		return 0, refusal
	}
	if duplicateOffset >= 0 {
		return duplicateOffset, nil
	}
	at := p.logEnd
	b.Assign(at.Offset, LeaderEpoch(p.config.Options.Epoch))
	p.logEnd = at.after(b)
	if id >= 0 {
		p.locked(func() { p.inFlight[id] = sender.with(b, time.Now()) })
	}

	// The write states its position. So it fails if a write from before Open, whose outcome was unknown, has
	// been stored there after all.
	err := p.appender.Submit(storageledger.Write{Data: [][]byte{b}, Offset: &at.Position}, func(_ int64, err error) {
		if err != nil {
			p.end(err)
			return
		}
		p.locked(func() { p.advance(b) })
	})
	if err != nil {
		p.end(err)
	}
	return at.Offset, err
}

// Await waits until the record at offset is durable. It fails if the partition or ctx ends first.
func (p *Partition) Await(ctx context.Context, offset int64) error {
	changed := make(chan struct{}, 1)
	stop := p.Watch(changed)
	defer stop()
	for {
		// Read the error before the high watermark, so that a record that became durable before the end is
		// acknowledged.
		err := errors.Join(p.Err(), ctx.Err())
		if _, end := p.Bounds(); end > offset {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Bounds returns the log start offset and the high watermark, which is the offset after the last durable
// record.
func (p *Partition) Bounds() (start, end int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.logStart.Offset, p.highWatermark.Offset
}

// Confirm checks that no later leader has written to the data segment, and ends the partition if one may
// have. After a successful call, the high watermark covers every record that any leader had
// acknowledged before the call.
func (p *Partition) Confirm(ctx context.Context) error {
	err := p.data.Confirm(ctx)
	if errors.Is(err, tier2.ErrNotOwner) || errors.Is(err, tier2.ErrNotFound) {
		p.end(err)
	}
	return errors.Join(err, p.Err())
}
