package coord

import (
	"bytes"
	"cmp"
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

// Group is the members whose sessions are alive.
type Group struct {
	Store metadata.Store
	Path  string
}

// Member is one of a Group.
type Member struct {
	Name string
	Data []byte
}

// Join fails with ErrHeld while another member has the name, which has 1 to 255 bytes,
// and with ErrLost if the session ends meanwhile.
func (g Group) Join(ctx context.Context, name string, data []byte) (*Hold, error) {
	if name == "" || len(name) > 255 {
		return nil, fmt.Errorf("%w: a member's name has 1 to 255 bytes", metadata.ErrInvalid)
	}
	d := directory{g.Store, g.Path}
	h, err := d.hold(ctx, data, d.unlessTaken(ctx, url.QueryEscape(name)))
	if err != nil {
		return nil, fmt.Errorf("member %q: %w", name, err)
	}
	return h, nil
}

// Evict ends the membership under a name, if any, without waiting for its session.
// It is for a successor who knows that the member is dead: a live one hears of it late.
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

// Members returns them in order of name. It may lag behind other clients' changes.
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
	if err = cmp.Or(reads.Wait(), err); err != nil {
		return nil, err
	}
	slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(members, func(m Member) bool { return m.Name == "" }), nil
}

// Watch yields the members in order of name, now and after each change. Changes
// in quick succession may come as one. It ends with an error.
func (g Group) Watch(ctx context.Context) iter.Seq2[[]Member, error] {
	d := directory{g.Store, g.Path}
	same := func(a, b []Member) bool {
		return slices.EqualFunc(a, b, func(a, b Member) bool { return a.Name == b.Name && bytes.Equal(a.Data, b.Data) })
	}
	return follow(ctx, same, func() (members []Member, _ <-chan struct{}, _ error) {
		if err := g.Store.Sync(ctx); err != nil {
			return nil, nil, err
		}
		_, changed, err := d.watchNames(ctx)
		if err == nil {
			members, err = g.Members(ctx)
		}
		return members, changed, err
	})
}
