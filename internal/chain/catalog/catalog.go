// Package catalog stores the heads of segments, or of logs, in the metadata store. A head lives
// under an id that is never reused, and an ordered index (package nameindex) maps names to ids.
// Users know that id as the incarnation.
//
// The catalog finds, creates, updates, deletes and lists heads, and deals with stale reads,
// conflicts and lost replies. What a head says about its ledgers is package lifecycle's business.
package catalog

import (
	"cmp"
	"context"
	"errors"

	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// Record is the stored form of a head.
type Record interface {
	cluster.Record
	GetName() string
}

// Head is a record as it was read at one version.
type Head[R Record] struct {
	Record  R
	ID      uint64
	Version int64
}

// Layout says where the heads of segments, or of logs, are stored.
type Layout[R Record] struct {
	Heads cluster.Tree
	// Names is the root of the name index.
	Names string
	// Subject is failure.Segment or failure.Log. The catalog checks names and words its errors with it.
	Subject func(name string) failure.Subject
	// WorkLists, if set, returns the work lists that a head belongs on. Background work reads
	// those lists so that it need not read every head. The catalog adds and removes a head's
	// entries in the same transactions that write the head.
	WorkLists func(R) []cluster.Tree
}

// Observer is told what a Catalog learns of heads, in no particular order.
type Observer[R Record] interface {
	// Saw is called with a head that was read behind the barrier, or committed. The caller may go on to change the
	// record, but never its list of links or its tail in place.
	Saw(Head[R])
	// Gone is called with the id of a head that was deleted.
	Gone(id uint64)
}

// Catalog is one gateway's access to the heads of a Layout. It is safe for concurrent use.
type Catalog[R Record] struct {
	layout    Layout[R]
	observer  Observer[R]
	store     metadata.Store
	committer *snapshot.Committer
	ids       *cluster.IDs
	index     nameindex.Index
	// namesLock is held while a name is added or removed. Without it, this gateway's own
	// creations and deletions would conflict with each other over the pages of the index.
	namesLock chan struct{}
	creations creations[R]
}

type noObserver[R Record] struct{}

func (noObserver[R]) Saw(Head[R]) {}
func (noObserver[R]) Gone(uint64) {}

// New returns a Catalog. It does no I/O. ids may be nil if the caller creates no head, and observer may be nil.
func New[R Record](store metadata.Store, ids *cluster.IDs, layout Layout[R], observer Observer[R]) *Catalog[R] {
	if layout.WorkLists == nil {
		layout.WorkLists = func(R) []cluster.Tree { return nil }
	}
	if observer == nil {
		observer = noObserver[R]{}
	}
	return &Catalog[R]{
		layout:    layout,
		observer:  observer,
		store:     store,
		committer: &snapshot.Committer{Store: store},
		ids:       ids,
		index:     nameindex.Index{Store: store, IDs: ids, Root: layout.Names},
		namesLock: make(chan struct{}, 1),
	}
}

// Lookup returns the id of the head that has a name. It returns 0 only if no head had the name
// at some moment during the call.
func (c *Catalog[R]) Lookup(ctx context.Context, name string) (uint64, error) {
	if err := c.layout.Subject(name).ValidateName(); err != nil {
		return 0, err
	}
	if err := c.store.Sync(ctx); err != nil {
		return 0, err
	}
	return c.index.Lookup(ctx, name)
}

// Resolve returns id unless that is 0. Otherwise it looks name up, and fails with ErrNotFound if no head has it.
func (c *Catalog[R]) Resolve(ctx context.Context, name string, id uint64) (uint64, error) {
	if id != 0 {
		return id, nil
	}
	id, err := c.Lookup(ctx, name)
	if err == nil && id == 0 {
		return 0, c.layout.Subject(name).Errorf(failure.ErrNotFound, "")
	}
	return id, err
}

// Peek reads a head without the barrier that Read has, so the head may be stale.
// If there is no head, it fails with metadata.ErrNotFound.
func (c *Catalog[R]) Peek(ctx context.Context, id uint64) (Head[R], error) {
	var none R
	record := none.ProtoReflect().New().Interface().(R)
	version, err := cluster.Get(ctx, c.store, c.layout.Heads.Path(id), record)
	return Head[R]{Record: record, ID: id, Version: version}, err
}

// Read returns the latest head. A plain ZooKeeper read can be stale, so Read first passes a barrier
// (Sync). A stale head could name a tail that has since been replaced, and so hide acknowledged data.
func (c *Catalog[R]) Read(ctx context.Context, name string, id uint64) (Head[R], error) {
	subject := c.layout.Subject(name)
	if err := subject.ValidateName(); err != nil {
		return Head[R]{}, err
	}
	if err := c.store.Sync(ctx); err != nil {
		return Head[R]{}, err
	}
	h, err := c.Peek(ctx, id)
	if err == nil {
		c.observer.Saw(h)
	} else if errors.Is(err, metadata.ErrNotFound) {
		c.observer.Gone(id)
	}
	if errors.Is(err, metadata.ErrNotFound) || (err == nil && h.Record.GetName() != name) {
		return h, subject.Errorf(failure.ErrNotFound, "its incarnation %d does not exist; it was deleted, or the handle is wrong", id)
	}
	return h, err
}

// Reread returns the latest version of h.
func (c *Catalog[R]) Reread(ctx context.Context, h Head[R]) (Head[R], error) {
	return c.Read(ctx, h.Record.GetName(), h.ID)
}

// CheckLatest fails with metadata.ErrConflict if the stored head has changed since h was read.
func (c *Catalog[R]) CheckLatest(ctx context.Context, h Head[R]) error {
	latest, err := c.Reread(ctx, h)
	if err == nil && latest.Version != h.Version {
		return metadata.ErrConflict
	}
	return err
}

// UnlessStale returns err, the outcome of an edit of h's chain. But if a page was missing and the head has changed
// since it was read, the page was unlinked and is not lost. The result is then that of CheckLatest.
func (c *Catalog[R]) UnlessStale(ctx context.Context, h Head[R], err error) error {
	if errors.Is(err, cluster.ErrPageMissing) {
		return cmp.Or(c.CheckLatest(ctx, h), err)
	}
	return err
}

// Find is like Read, but an id of 0 stands for whichever head has the name now.
func (c *Catalog[R]) Find(ctx context.Context, name string, id uint64) (Head[R], error) {
	id, err := c.Resolve(ctx, name, id)
	if err != nil {
		return Head[R]{}, err
	}
	return c.Read(ctx, name, id)
}

// Watch returns a channel that is closed when the head may have changed.
func (c *Catalog[R]) Watch(ctx context.Context, id uint64) (<-chan struct{}, error) {
	return c.store.Watch(ctx, c.layout.Heads.Path(id))
}
