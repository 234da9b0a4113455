// Package snapshot reads all heads and chain pages as they were at one moment, while they go on changing.
//
// That moment is the commit that opens a marker. Every change of such a node checks
// the marker's version, and while it is open, first leaves an image of the node as it
// was. So a node is either unchanged since the moment, or has an image.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// images has each under the id of its node. The trees share one counter of ids.
const images cluster.Tree = "/cut-images"

// trees are the nodes of a cut.
var trees = []cluster.Tree{cluster.Segments, cluster.Logs, cluster.ChainPages}

// marker is closed at version 0.
type marker struct {
	open    bool
	version int64
	// format keeps programs from changing heads that would not journal the change.
	format uint32
}

func (m marker) check() metadata.Op { return metadata.Check(cluster.CutPath, m.version) }

func readMarker(ctx context.Context, store metadata.Store) (marker, error) {
	record := &recordsv1.CutMarker{}
	version, err := cluster.GetLatest(ctx, store, cluster.CutPath, record)
	if errors.Is(err, metadata.ErrNotFound) {
		if _, err = store.Commit(ctx, cluster.CreateCutMarker(cluster.FormatVersion)); errors.Is(err, metadata.ErrExists) {
			err = metadata.ErrConflict
		}
	}
	return marker{record.Open, version, record.FormatVersion}, err
}

// Committer is the only way to change a head or a chain page. It is safe for concurrent use.
type Committer struct {
	Store metadata.Store
	// seen may be out of date, which a commit's check then shows.
	seen atomic.Pointer[marker]
}

// Commit is cluster.Commit. It costs no extra round trip unless a cut is being read.
func (c *Committer) Commit(ctx context.Context, ops ...metadata.Op) error {
	const attempts = 3
	for range attempts {
		var seen marker
		if latest := c.seen.Load(); latest != nil {
			seen = *latest
		}
		var err error
		for i := 0; seen.open && err == nil && i < len(ops); i++ {
			err = c.preserve(ctx, seen, ops[i].Path)
		}
		if err == nil {
			err = cluster.Commit(ctx, c.Store, append(slices.Clip(ops), seen.check())...)
		}
		if failed, ok := errors.AsType[*metadata.OpError](err); !ok || failed.Path != cluster.CutPath {
			return err
		}
		if seen, err = readMarker(ctx, c.Store); err != nil {
			return err
		}
		c.seen.Store(&seen)
	}
	return fmt.Errorf("backups keep starting: %w", metadata.ErrConflict)
}

// preserve may read a stale node, but none older than the marker that it has seen. One that is newer has an image already.
func (c *Committer) preserve(ctx context.Context, seen marker, path string) error {
	for _, tree := range trees {
		id, ok := tree.ID(path)
		if !ok {
			continue
		}
		node, err := c.Store.Get(ctx, path)
		image := &recordsv1.NodeImage{FormatVersion: cluster.FormatVersion, Path: path, Data: node.Data, Absent: errors.Is(err, metadata.ErrNotFound)}
		if err == nil || image.Absent {
			err = cluster.Commit(ctx, c.Store, seen.check(), metadata.Create(images.Path(id), cluster.Encode(image)))
		}
		if !errors.Is(err, metadata.ErrExists) {
			return err
		}
	}
	return nil
}
