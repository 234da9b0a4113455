package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/daybook-storage/daybook/metadata"
)

// Tree is the root of a set of records that are keyed by id. The id's hex digits are split over nested
// directories, so that none below the root has more than 4,096 names. The root has one name for each range of
// 2^36 ids in use.
type Tree string

// The trees of a cluster. Segments and Logs hold the heads, and IndexPages holds the pages of the name indexes.
const (
	Ledgers    Tree = "/ledgers"
	Segments   Tree = "/segments"
	ChainPages Tree = "/chain-pages"
	IndexPages Tree = "/index-pages"
	Intents    Tree = "/intents"
	Logs       Tree = "/logs"
	// DeletedLedgers has a record for each deleted ledger with an identity, until no bookie can hold a copy.
	DeletedLedgers Tree = "/deleted-ledgers"
	// Unmerged and Retained are work lists, with an empty node for each segment that has extents to merge, or
	// that has a retention policy.
	Unmerged Tree = "/unmerged"
	Retained Tree = "/retained"
)

// The roots of the indexes that map the names of segments and logs to their head ids.
const (
	SegmentNames = "/segment-names"
	LogNames     = "/log-names"
)

// Trees lists every Tree above.
var Trees = []Tree{Ledgers, Segments, ChainPages, IndexPages, Intents, Logs, Unmerged, Retained, DeletedLedgers}

const idDigits = 16

// Path returns the path of the record with an id.
func (t Tree) Path(id uint64) string {
	hex := fmt.Sprintf("%0*x", idDigits, id)
	return strings.Join([]string{string(t), hex[:7], hex[7:10], hex[10:13], hex[13:]}, "/")
}

// ID returns the id of the record at path. It reports false if path is not that of a record in t.
func (t Tree) ID(path string) (uint64, bool) {
	hex, inside := strings.CutPrefix(path, string(t)+"/")
	if !inside {
		return 0, false
	}
	id, err := strconv.ParseUint(strings.ReplaceAll(hex, "/", ""), 16, 64)
	return id, err == nil && t.Path(id) == path
}

// List returns up to limit ids above after, in order.
func (t Tree) List(ctx context.Context, store metadata.Store, after uint64, limit int) ([]uint64, error) {
	var ids []uint64
	afterHex := fmt.Sprintf("%0*x", idDigits, after)
	// walk lists dir, whose path spells the hex digits in prefix.
	var walk func(dir, prefix string) error
	walk = func(dir, prefix string) error {
		names, err := store.Children(ctx, dir)
		if errors.Is(err, metadata.ErrNotFound) {
			return nil
		}
		for i := 0; err == nil && i < len(names) && len(ids) < limit; i++ {
			hex := prefix + names[i]
			switch {
			case len(hex) < idDigits && hex >= afterHex[:len(hex)]:
				err = walk(dir+"/"+names[i], hex)
			case len(hex) == idDigits && hex > afterHex:
				var id uint64
				id, err = strconv.ParseUint(hex, 16, 64)
				ids = append(ids, id)
			}
		}
		return err
	}
	if err := walk(string(t), ""); err != nil {
		return nil, err
	}
	return ids, nil
}

// Each calls visit for every id in the tree, with up to parallel calls at once. It goes on after a visit
// fails, and returns the first such failure along with any failure to list the tree.
func (t Tree) Each(ctx context.Context, store metadata.Store, parallel int, visit func(id uint64) error) error {
	const page = 1024
	var visits errgroup.Group
	visits.SetLimit(parallel)
	var after uint64
	for {
		ids, err := t.List(ctx, store, after, page)
		for _, id := range ids {
			visits.Go(func() error { return visit(id) })
			after = id
		}
		if err != nil || len(ids) < page {
			return errors.Join(err, visits.Wait())
		}
	}
}

// Prune removes the tree's lowest directories once they are empty. Commit creates one again when it is
// needed.
func (t Tree) Prune(ctx context.Context, store metadata.Store) error {
	var prune func(dir string, depth int) error
	prune = func(dir string, depth int) error {
		names, err := store.Children(ctx, dir)
		for i := 0; err == nil && depth > 0 && i < len(names); i++ {
			err = prune(dir+"/"+names[i], depth-1)
		}
		if err == nil && len(names) == 0 && depth == 0 {
			_, err = store.Commit(ctx, metadata.Delete(dir, metadata.AnyVersion))
		}
		if errors.Is(err, metadata.ErrNotFound) || errors.Is(err, metadata.ErrNotEmpty) {
			return nil
		}
		return err
	}
	return prune(string(t), 3)
}
