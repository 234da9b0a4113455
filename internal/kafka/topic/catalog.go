package topic

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

const parallelCalls = 16

// Catalog is one broker's copy of the definitions. Each is the content of a segment, so that a restore finds those made after its backup.
type Catalog struct {
	store   *storageledger.Store
	notices coord.Setting
	changed func()
	// reading is held from a read until it is in known, so that an older one never replaces a newer.
	reading *semaphore.Weighted
	// known includes the topics that are being deleted. It is replaced, never changed.
	known  atomic.Pointer[map[string]*Topic]
	listed atomic.Bool
}

// NewCatalog does no I/O. changed must not block.
func NewCatalog(store *storageledger.Store, meta metadata.Store, changed func()) *Catalog {
	c := &Catalog{store: store, notices: coord.Setting{Store: meta, Path: "/kafka/topics-changed"}, changed: changed, reading: semaphore.NewWeighted(1)}
	c.known.Store(&map[string]*Topic{})
	return c
}

func (t *Topic) exists() bool { return t != nil && t.Partitions > 0 && !t.Deleted }

// All returns the topics as they were last read, in order of name.
func (c *Catalog) All() []*Topic {
	all := slices.DeleteFunc(slices.Collect(maps.Values(*c.known.Load())), func(t *Topic) bool { return !t.exists() })
	slices.SortFunc(all, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Known returns a topic as it was last read, or nil.
func (c *Catalog) Known(name string) *Topic {
	if t := (*c.known.Load())[name]; t.exists() {
		return t
	}
	return nil
}

// Reload returns the latest definition.
func (c *Catalog) Reload(ctx context.Context, name string) (*Topic, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	// Every commit asks, so the usual answer takes no turn.
	if t := c.Known(name); t != nil {
		if s, err := segment.Observe(ctx, c.store, definitions+name); err == nil && c.unchanged(name, s.Info) == t {
			return t, nil
		}
	}
	if err := c.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.reading.Release(1)
	t, err := c.read(ctx, name)
	if err != nil {
		return nil, err
	}
	if known := *c.known.Load(); known[name] != t {
		known = maps.Clone(known)
		if known[name] = t; t == nil {
			delete(known, name)
		}
		c.known.Store(&known)
		c.changed()
	}
	if !t.exists() {
		return nil, errUnknown(name)
	}
	return t, nil
}

func errUnknown(name string) error {
	return fmt.Errorf("%w: there is no topic %s", kerr.UnknownTopicOrPartition, name)
}

// read returns nil if there is no segment.
func (c *Catalog) read(ctx context.Context, name string) (t *Topic, err error) {
	// A change truncates what it replaces.
	for range 3 {
		var s segment.Segment
		if s, err = segment.Observe(ctx, c.store, definitions+name); err == nil {
			if t = c.unchanged(name, s.Info); t == nil {
				t, err = decode(ctx, s, name)
			}
		}
		if errors.Is(err, tier2.ErrNotFound) {
			return nil, nil
		} else if !errors.Is(err, tier2.ErrTruncated) {
			break
		}
	}
	return t, err
}

func (c *Catalog) unchanged(name string, info tier2.Info) *Topic {
	if t := (*c.known.Load())[name]; t != nil && t.incarnation == info.Incarnation && t.length == info.Length {
		return t
	}
	return nil
}

func decode(ctx context.Context, s segment.Segment, name string) (*Topic, error) {
	t, record := &Topic{&recordsv1.Topic{}, name, s.Info.Incarnation, s.Info.Length}, &recordsv1.Topic{}
	return t, s.Replay(ctx, record, func() { t.Topic = record })
}

// Refresh reads what has changed. A topic that cannot be read stays as it was.
func (c *Catalog) Refresh(ctx context.Context) error {
	if err := c.reading.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.reading.Release(1)
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(parallelCalls)
	known := map[string]*Topic{}
	err := c.each(ctx, definitions, func(info tier2.Info) {
		reads.Go(func() (err error) {
			name := strings.TrimPrefix(info.Name, definitions)
			t := c.unchanged(name, info)
			if t == nil && CheckName(name) == nil {
				if t, err = c.read(ctx, name); err != nil {
					t = (*c.known.Load())[name]
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if t != nil {
				known[name] = t
			}
			return err
		})
	})
	unread := reads.Wait()
	if err != nil {
		return err
	}
	c.known.Store(&known)
	c.listed.Store(true)
	c.changed()
	return unread
}

// IsRead reports whether a Refresh has listed the topics.
func (c *Catalog) IsRead() bool { return c.listed.Load() }

func (c *Catalog) each(ctx context.Context, prefix string, visit func(tier2.Info)) error {
	for after := ""; ; {
		page, next, err := c.store.List(ctx, prefix, after, 0)
		for _, info := range page {
			visit(info)
		}
		if after = next; err != nil || after == "" {
			return err
		}
	}
}

// Watch calls stale whenever a broker says that it has changed a topic, until it fails. A broker may die before it says so.
func (c *Catalog) Watch(ctx context.Context, stale func()) error {
	for _, err := range c.notices.Watch(ctx) {
		if err != nil {
			return err
		}
		stale()
	}
	return nil
}
