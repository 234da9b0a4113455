package roster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// rereadsPerList is how many changed records one call of Cache.List reads again.
const rereadsPerList = 3

// Cache keeps the list of bookies under watches, so that the calls to the metadata store for one listing do not
// grow with the cluster. A bookie that writes changes its record every few seconds, so the Cache reads only a few
// of the changed records each time. It reads them all when a bookie has joined, started or stopped.
// It is safe for concurrent use.
type Cache struct {
	store metadata.Store

	// lock guards the fields below. It is a channel so that a caller can give up waiting for it.
	lock chan struct{}
	// joined watches the list of records, and registered that of registrations.
	joined, registered <-chan struct{}
	// bookies has the one whose record was read longest ago first.
	bookies []*cachedBookie
}

type cachedBookie struct {
	Bookie
	path    string
	changed <-chan struct{}
}

// NewCache returns an empty Cache.
func NewCache(store metadata.Store) *Cache {
	return &Cache{store: store, lock: make(chan struct{}, 1)}
}

// List returns every bookie that has joined, in no particular order. Records may be out of date, and must not be changed.
func (c *Cache) List(ctx context.Context) ([]Bookie, error) {
	rereads := 0
	return c.ListCurrent(ctx, func(string) bool {
		rereads++
		return rereads <= rereadsPerList
	})
}

// ListCurrent is like List, but the record of each bookie whose id is wanted is as current as a plain read would be.
func (c *Cache) ListCurrent(ctx context.Context, wanted func(id string) bool) ([]Bookie, error) {
	select {
	case c.lock <- struct{}{}:
		defer func() { <-c.lock }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w: %w", metadata.ErrUnavailable, ctx.Err())
	}

	var err error
	if background.IsWatching(c.joined) && background.IsWatching(c.registered) {
		err = c.reread(ctx, wanted)
	} else {
		err = c.readAll(ctx)
	}
	if errors.Is(err, metadata.ErrNotFound) {
		// A bookie was just removed, or the metadata is lost and not restored yet. A caller would take ErrNotFound
		// to mean that its own record is missing, so the error is not wrapped.
		return nil, fmt.Errorf("%w: a record of the bookies is missing: %s", metadata.ErrUnavailable, err.Error())
	}
	if err != nil {
		return nil, err
	}
	bookies := make([]Bookie, len(c.bookies))
	for i, cached := range c.bookies {
		bookies[i] = cached.Bookie
	}
	return bookies, nil
}

// reread reads the wanted ones of the changed records, and moves them to the end.
func (c *Cache) reread(ctx context.Context, wanted func(id string) bool) error {
	var kept, changed []*cachedBookie
	for _, cached := range c.bookies {
		if !background.IsWatching(cached.changed) && wanted(cached.Id) {
			changed = append(changed, cached)
		} else {
			kept = append(kept, cached)
		}
	}
	c.bookies = slices.Concat(kept, changed)
	return c.readRecords(ctx, changed)
}

func (c *Cache) readAll(ctx context.Context) error {
	joined, err := c.store.WatchChildren(ctx, cluster.BookiesPath)
	if err != nil {
		return err
	}
	live := Live(c.store)
	registered, err := c.store.WatchChildren(ctx, live.Path)
	if err != nil && !errors.Is(err, metadata.ErrNotFound) {
		return err
	}
	members, err := live.Members(ctx)
	if err != nil {
		return err
	}
	names, err := c.store.Children(ctx, cluster.BookiesPath)
	if err != nil {
		return err
	}

	bookies := make([]*cachedBookie, len(names))
	for i, name := range names {
		bookies[i] = &cachedBookie{path: cluster.BookiesPath + "/" + name}
	}
	if err := c.readRecords(ctx, bookies); err != nil {
		return err
	}
	for _, cached := range bookies {
		cached.Registration, err = RegistrationIn(members, cached.Id)
		if err != nil {
			return err
		}
	}
	c.joined, c.registered = joined, registered
	c.bookies = bookies
	return nil
}

func (c *Cache) readRecords(ctx context.Context, bookies []*cachedBookie) error {
	var reads errgroup.Group
	reads.SetLimit(cluster.ParallelReads)
	for _, cached := range bookies {
		reads.Go(func() error {
			changed, err := c.store.Watch(ctx, cached.path)
			if err != nil {
				return err
			}
			record := &recordsv1.Bookie{}
			if _, err := cluster.Get(ctx, c.store, cached.path, record); err != nil {
				return err
			}
			cached.Bookie.Bookie = record
			cached.changed = changed
			return nil
		})
	}
	return reads.Wait()
}
