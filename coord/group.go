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

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

// memberPrefix keeps a name such as ".." from being a path.
const memberPrefix = "member-"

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

// Join fails with ErrHeld while another member has the name, which has 1 to 255 bytes.
func (g Group) Join(ctx context.Context, name string, data []byte) (*Hold, error) {
	if name == "" || len(name) > 255 {
		return nil, fmt.Errorf("%w: a member's name has 1 to 255 bytes", metadata.ErrInvalid)
	}
	h, err := directory{g.Store, g.Path}.hold(ctx, data, func(int64) (string, []metadata.Op, error) { return memberPrefix + url.QueryEscape(name), nil, nil })
	if errors.Is(err, metadata.ErrExists) {
		err = fmt.Errorf("member %q: %w", name, ErrHeld)
	}
	return h, err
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
		names, changed, err := d.watchNames(ctx)
		for i := 0; err == nil && i < len(names); i++ {
			var node *recordsv1.CoordNode
			if node, _, err = readNode(ctx, g.Store, d.child(names[i])); node != nil {
				name, _ := url.QueryUnescape(strings.TrimPrefix(names[i], memberPrefix)) // Join escaped it
				members = append(members, Member{name, node.Data})
			}
		}
		slices.SortFunc(members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
		return members, changed, err
	})
}
