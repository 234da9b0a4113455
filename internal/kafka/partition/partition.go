// Package partition is one leader's term over a partition: a segment of record batches as clients
// sent them, an index of it, and a checkpoint that bounds what the next leader reads.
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
	checkpointKey = "checkpoint"
	// IndexSuffix follows a partition's name in that of its index.
	IndexSuffix = ".index"
	// markEvery bounds what a seek reads in vain.
	markEvery = 256 << 10
	// checkpointEvery bounds what a takeover reads. A batch counts as at least leastBatchCost.
	checkpointEvery = 32 << 20
	leastBatchCost  = 1 << 10
)

// Config describes a term.
type Config struct {
	Store *storageledger.Store
	Name  string
	// Options has the term's epoch.
	Options tier2.CreateOptions
	// Created is called for each segment that may be new. Its error ends the call that made it.
	Created func(context.Context, segment.Segment) error
	// Format returns the cluster's format version.
	Format func(context.Context) (uint32, error)
}

// Partition is safe for concurrent use. Its first failed write ends it, since what it has accepted is then in doubt; open it again.
type Partition struct {
	config Config
	data   segment.Segment
	life   context.Context
	end    context.CancelCauseFunc

	// order is held from accepting a batch until it is submitted.
	order    *semaphore.Weighted
	appender *storageledger.Appender
	// accepted is the end of the batches that have been submitted.
	accepted mark

	// upkeep is held while the index, the checkpoint or the start changes.
	upkeep *semaphore.Weighted
	// nextToExpire is the first stored mark past the start, if that is known.
	nextToExpire mark
	due          chan struct{}
	// frames is what the stored checkpoint names, or empty if the next is to have the whole table of producers.
	frames frames

	mu sync.Mutex
	// durable is the end of the batches that are acknowledged, and producers their senders.
	durable   mark
	producers producers
	// submitting has the producers whose latest batches are not durable yet, as they are after those.
	submitting map[int64]*producer
	// start has the first offset that may be read, and the position of its batch.
	start mark
	index index
	// marks are not in the index yet, and marked is the position of the latest one made.
	marks  []mark
	marked int64
	// unsaved is the cost of the batches since the checkpoint, and unmarkedSince when the first after a mark arrived.
	unsaved       int64
	unmarkedSince time.Time
	stored, read  hints
	watchers      map[chan<- struct{}]struct{}
}

// Open fences earlier leaders, and reads what they have stored since their checkpoint. The partition lasts until life ends.
func Open(ctx, life context.Context, config Config) (*Partition, error) {
	p := &Partition{
		config: config, order: semaphore.NewWeighted(1), upkeep: semaphore.NewWeighted(1), due: make(chan struct{}, 1),
		watchers: map[chan<- struct{}]struct{}{}, submitting: map[int64]*producer{},
	}
	var err error
	if p.data, err = p.own(ctx, config.Name); err != nil {
		return nil, err
	}
	if err := p.recover(ctx); err != nil {
		return nil, err
	}
	p.accepted = p.durable
	p.life, p.end = context.WithCancelCause(life)
	p.appender = config.Store.NewAppender(p.life, p.data.Handle)
	context.AfterFunc(p.life, func() { p.locked(p.wake) })
	return p, nil
}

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

// advance takes a batch that is durable. It needs mu.
func (p *Partition) advance(b batch.Batch) {
	p.stored.add(p.durable)
	p.durable = p.durable.after(b)
	if id, _, _ := b.Producer(); id >= 0 {
		p.producers.put(p.producers.get(id).with(b, time.Now()))
		if latest := p.submitting[id]; latest != nil && latest.latestOffset() == b.Offset() {
			delete(p.submitting, id)
		}
	}
	if p.unmarkedSince.IsZero() && p.durable.Position > p.marked {
		p.unmarkedSince = time.Now()
	}
	if p.durable.Position-p.marked >= markEvery {
		p.markEnd()
	}
	if p.unsaved += max(int64(len(b)), leastBatchCost); p.unsaved >= checkpointEvery {
		background.Signal(p.due)
	}
	p.wake()
}

// markEnd needs mu. While the index cannot be written, marks past a bound are left out, which only slows seeks.
func (p *Partition) markEnd() {
	end := p.durable
	if end.ArrivedMs = time.Now().UnixMilli(); len(p.marks) < 4*blockMarks {
		p.marks = append(p.marks, end)
	}
	p.marked, p.unmarkedSince = end.Position, time.Time{}
}

func (p *Partition) wake() {
	for watcher := range p.watchers {
		background.Signal(watcher)
	}
}

// Watch signals, without blocking, whenever the partition grows or ends.
func (p *Partition) Watch(changed chan<- struct{}) (stop func()) {
	p.locked(func() { p.watchers[changed] = struct{}{} })
	return func() { p.locked(func() { delete(p.watchers, changed) }) }
}

// Err says why the partition has ended, or is nil.
func (p *Partition) Err() error { return context.Cause(p.life) }

// Epoch is the storage epoch as clients see it, which is -1 for one that is too large for them.
func Epoch(storage int64) int32 {
	if storage > math.MaxInt32 {
		return -1
	}
	return int32(storage)
}

// Append submits b, which it changes, and returns its offset. For a batch that it has, it returns the first
// copy's. Neither is durable, nor is b free again, before Await says so. followsAnother says that
// the producer has just sent an earlier batch, so that it cannot be unknown unless that one has failed.
func (p *Partition) Append(ctx context.Context, b batch.Batch, followsAnother bool) (int64, error) {
	if err := p.order.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer p.order.Release(1)
	if err := p.Err(); err != nil {
		return 0, err
	}
	id, _, _ := b.Producer()
	var sender *producer
	p.locked(func() { sender = cmp.Or(p.submitting[id], p.producers.get(id)) })
	if sender == nil && followsAnother {
		return 0, fmt.Errorf("%w: an earlier batch of producer %d has failed; send that again first", kerr.OutOfOrderSequenceNumber, id)
	}
	if offset, refusal := sender.check(b); refusal != nil {
		// The producer would send again, under a new sequence, what a later leader may have stored.
		return 0, cmp.Or(p.Confirm(ctx), refusal)
	} else if offset >= 0 {
		return offset, nil
	}
	at := p.accepted
	b.Place(at.Offset, Epoch(p.config.Options.Epoch))
	p.accepted = at.after(b)
	if id >= 0 {
		p.locked(func() { p.submitting[id] = sender.with(b, time.Now()) })
	}
	// With its position, a write cannot land behind one of unknown outcome from before the partition was opened.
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

// Await returns once the record at offset is durable.
func (p *Partition) Await(ctx context.Context, offset int64) error {
	changed := make(chan struct{}, 1)
	defer p.Watch(changed)()
	for {
		err := errors.Join(p.Err(), ctx.Err())
		if _, end := p.Bounds(); end > offset {
			return nil
		} else if err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// Bounds returns the first offset that may be read, and the one after the last durable record.
func (p *Partition) Bounds() (start, end int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.start.Offset, p.durable.Offset
}

// Confirm succeeds if Bounds now covers every record that any leader had acknowledged before the call.
func (p *Partition) Confirm(ctx context.Context) error {
	_, err := p.data.Confirm(ctx)
	if errors.Is(err, tier2.ErrNotOwner) || errors.Is(err, tier2.ErrNotFound) {
		p.end(err)
	}
	return errors.Join(err, p.Err())
}
