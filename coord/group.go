package coord

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Group is a set of named members, each of which stays in the group as long as its Hold lasts.
type Group struct {
	Store metadata.Store
	Path  string
}

// Member is one member of a Group, with the name and data that it gave to Join.
type Member struct {
	Name string
	Data []byte
}

// Join adds a member, whose name must have 1 to 255 bytes. It fails with ErrHeld if another member has that
// name, and with ErrLost if the session ends during the call.
func (g Group) Join(ctx context.Context, name string, data []byte) (*Hold, error) {
	if name == "" || len(name) > 255 {
		return nil, fmt.Errorf("%w: a member's name has 1 to 255 bytes", metadata.ErrInvalid)
	}
	d := directory{g.Store, g.Path}
	h, err := d.newHold(ctx, data, d.uniqueLabel(ctx, url.QueryEscape(name)))
	if err != nil {
		return nil, fmt.Errorf("member %q: %w", name, err)
	}
	return h, nil
}

// Evict removes the member with this name, if there is one, without waiting for its session to expire. Use it
// when that member is known to be dead, as when a restarted process evicts its former self, or when it is fenced in some
// other way. A live member would learn of its eviction late, perhaps after another has taken its name.
func (g Group) Evict(ctx context.Context, name string) error {
	d := directory{g.Store, g.Path}
	nodes, err := d.names(ctx)
	for _, node := range nodes {
		if labelOf(node) == url.QueryEscape(name) {
			err = (&Hold{dir: d, path: d.child(node)}).remove(ctx)
		}
	}
	if errors.Is(err, metadata.ErrNotFound) {
		return nil
	}
	return err
}

// Members returns the members in order of name. The list may lag behind other clients' changes.
func (g Group) Members(ctx context.Context) ([]Member, error) {
	d := directory{g.Store, g.Path}
	names, err := d.names(ctx)
	members := make([]Member, len(names))
	var reads errgroup.Group
	reads.SetLimit(cluster.ParallelReads)
	for i, name := range names {
		reads.Go(func() error {
			node, _, err := readNode(ctx, g.Store, d.child(name))
			if node != nil {
				members[i].Name, _ = url.QueryUnescape(labelOf(name)) // Join escaped it
				members[i].Data = node.Data
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	if err != nil {
		return nil, err
	}

	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	// A member that left between the listing and its read has no name.
	return slices.DeleteFunc(members, func(m Member) bool { return m.Name == "" }), nil
}

// Watch yields the members in order of name, now and after each change. Changes in quick succession may be
// yielded as one. Unless the caller stops first, the sequence ends by yielding an error, such as that of ctx.
func (g Group) Watch(ctx context.Context) iter.Seq2[[]Member, error] {
	d := directory{g.Store, g.Path}
	same := func(a, b []Member) bool {
		return slices.EqualFunc(a, b, func(a, b Member) bool { return a.Name == b.Name && bytes.Equal(a.Data, b.Data) })
	}
	return watchValue(ctx, same, func() ([]Member, <-chan struct{}, error) {
		if err := g.Store.Sync(ctx); err != nil {
			return nil, nil, err
		}
		_, changed, err := d.watchNames(ctx)
		if err != nil {
			return nil, changed, err
		}
		members, err := g.Members(ctx)
		return members, changed, err
	})
}
