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

// parallelCalls bounds the segments that one call reads or deletes at the same time.
const parallelCalls = 16

// Catalog is one broker's cache of the topics' definitions. It is safe for concurrent use.
//
// A definition is the content of a segment, and not a node in the metadata store, so that a restore also
// finds the topics that were created after its backup.
type Catalog struct {
	store *storageledger.Store
	// notices is set to a random value after each change of a topic, which tells the other brokers to refresh.
	notices coord.Setting
	changed func()
	// readLock is held from reading a definition until it is in cache, so that an older version never
	// replaces a newer version.
	readLock *semaphore.Weighted
	// cache has the definitions by name, including those of deleted topics that Sweep has not removed yet.
	// The map is replaced and never changed, so readers need no lock.
	cache atomic.Pointer[map[string]*Topic]
	// loaded is set once Refresh has listed the topics.
	loaded atomic.Bool
}

// NewCatalog returns an empty Catalog, which Refresh fills. changed is called whenever the cached definitions
// may have changed, and must not block.
func NewCatalog(store *storageledger.Store, meta metadata.Store, changed func()) *Catalog {
	c := &Catalog{
		store:    store,
		notices:  coord.Setting{Store: meta, Path: "/kafka/topics-changed"},
		changed:  changed,
		readLock: semaphore.NewWeighted(1),
	}
	c.cache.Store(&map[string]*Topic{})
	return c
}

// exists reports whether clients can see the topic. It is false for nil, for a deleted topic, and for a
// segment that holds no definition yet.
func (t *Topic) exists() bool { return t != nil && t.Partitions > 0 && !t.Deleted }

// All returns the topics as they were last read, in order of name.
func (c *Catalog) All() []*Topic {
	all := slices.DeleteFunc(slices.Collect(maps.Values(*c.cache.Load())), func(t *Topic) bool { return !t.exists() })
	slices.SortFunc(all, func(a, b *Topic) int { return strings.Compare(a.Name, b.Name) })
	return all
}

// Cached returns a topic as it was last read, without I/O, or nil if it was missing or deleted then.
func (c *Catalog) Cached(name string) *Topic {
	if t := (*c.cache.Load())[name]; t.exists() {
		return t
	}
	return nil
}

// Reload returns a topic's current definition from storage, and updates the cache. For a missing or deleted
// topic, the error wraps kerr.UnknownTopicOrPartition.
func (c *Catalog) Reload(ctx context.Context, name string) (*Topic, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}

	// Every offset commit calls Reload, so the common case, an unchanged definition, takes no lock.
	if t := c.Cached(name); t != nil {
		if s, err := segment.Observe(ctx, c.store, definitionPrefix+name); err == nil && c.unchanged(name, s.Info) == t {
			return t, nil
		}
	}
	if err := c.readLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.readLock.Release(1)
	t, err := c.read(ctx, name)
	if err != nil {
		return nil, err
	}
	if known := *c.cache.Load(); known[name] != t {
		known = maps.Clone(known)
		known[name] = t
		if t == nil {
			delete(known, name)
		}
		c.cache.Store(&known)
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

// read returns a topic's definition from storage, or nil if the topic has no definition segment.
func (c *Catalog) read(ctx context.Context, name string) (t *Topic, err error) {
	// A concurrent change truncates the old definition, perhaps while it is being read. Then try again.
	for range 3 {
		var s segment.Segment
		s, err = segment.Observe(ctx, c.store, definitionPrefix+name)
		if err == nil {
			t = c.unchanged(name, s.Info)
			if t == nil {
				t, err = decode(ctx, s, name)
			}
		}
		if errors.Is(err, tier2.ErrNotFound) {
			return nil, nil
		}
		if !errors.Is(err, tier2.ErrTruncated) {
			break
		}
	}
	return t, err
}

// unchanged returns the cached definition if it was read from the segment as info describes it, and otherwise
// nil.
func (c *Catalog) unchanged(name string, info tier2.Info) *Topic {
	if t := (*c.cache.Load())[name]; t != nil && t.headID == info.Incarnation && t.length == info.Length {
		return t
	}
	return nil
}

// decode returns the last definition in a segment. An empty segment gives a Topic without partitions.
func decode(ctx context.Context, s segment.Segment, name string) (*Topic, error) {
	t := &Topic{Topic: &recordsv1.Topic{}, Name: name, headID: s.Info.Incarnation, length: s.Info.Length}
	record := &recordsv1.Topic{}
	err := s.Replay(ctx, record, func() { t.Topic = record })
	return t, err
}

// Refresh lists all definitions, and reads those that have changed. If a definition cannot be read, its
// cached version stays, the other topics are still updated, and Refresh returns the error.
func (c *Catalog) Refresh(ctx context.Context) error {
	if err := c.readLock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.readLock.Release(1)

	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(parallelCalls)
	known := map[string]*Topic{}
	err := c.eachSegment(ctx, definitionPrefix, func(info tier2.Info) {
		reads.Go(func() (err error) {
			name := strings.TrimPrefix(info.Name, definitionPrefix)
			t := c.unchanged(name, info)
			if t == nil && CheckName(name) == nil {
				t, err = c.read(ctx, name)
				if err != nil {
					t = (*c.cache.Load())[name]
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
	readErr := reads.Wait()
	if err != nil {
		return err
	}
	c.cache.Store(&known)
	c.loaded.Store(true)
	c.changed()
	return readErr
}

// IsLoaded reports whether Refresh has listed the topics at least once.
func (c *Catalog) IsLoaded() bool { return c.loaded.Load() }

// eachSegment calls visit for every segment whose name starts with prefix.
func (c *Catalog) eachSegment(ctx context.Context, prefix string, visit func(tier2.Info)) error {
	after := ""
	for {
		page, next, err := c.store.List(ctx, prefix, after, 0)
		for _, info := range page {
			visit(info)
		}
		if err != nil || next == "" {
			return err
		}
		after = next
	}
}

// Watch calls stale at once, and then whenever a broker announces that it has changed a topic, until ctx ends or the watch
// fails. A broker may die before it announces a change, so the caller must also call Refresh from time to
// time.
func (c *Catalog) Watch(ctx context.Context, stale func()) error {
	for _, err := range c.notices.Watch(ctx) {
		if err != nil {
			return err
		}
		stale()
	}
	return nil
}
