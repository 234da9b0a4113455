// Package snapshot reads all heads and chain pages as they were at one moment, while they go on changing.
// Package backup calls Read, and all code that changes a head or a chain page goes through a Committer.
//
// It works by copy-on-write. Read opens the snapshot flag, a node at cluster.SnapshotFlagPath, and that commit is the
// snapshot's moment. Every change checks the flag's version in its transaction. While the flag is open, a
// change first saves an image of each node as it was. So a node either is unchanged since the moment, or has
// an image.
//
// Stored paths and records call a snapshot a "cut". The snapshots of package journal are a separate
// mechanism.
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

// images holds each saved image under the id of its node. Heads and chain pages draw their ids from one
// counter, so the ids cannot collide.
const images cluster.Tree = "/cut-images"

// trees hold the records that a snapshot covers.
var trees = []cluster.Tree{cluster.Segments, cluster.Logs, cluster.ChainPages}

// flag is the snapshot flag as it was read at one version. The zero value matches a flag that has just been
// created: closed, at version 0.
type flag struct {
	open    bool
	version int64
	// format is the record's format version, which every write must preserve. At format 2 it stops older
	// programs, which would not journal their changes, from changing heads.
	format uint32
}

func (f flag) check() metadata.Op { return metadata.Check(cluster.SnapshotFlagPath, f.version) }

// readFlag returns the latest flag, and creates it if it is missing.
func readFlag(ctx context.Context, store metadata.Store) (flag, error) {
	record := &recordsv1.CutMarker{}
	version, err := cluster.GetLatest(ctx, store, cluster.SnapshotFlagPath, record)
	if errors.Is(err, metadata.ErrNotFound) {
		_, err = store.Commit(ctx, cluster.CreateSnapshotFlag(cluster.Format1))
		if errors.Is(err, metadata.ErrExists) {
			err = metadata.ErrConflict
		}
	}
	return flag{record.Open, version, record.FormatVersion}, err
}

// Committer commits changes to heads and chain pages. Every such change must go through one, or a snapshot
// that is being read would be inconsistent. It is safe for concurrent use.
type Committer struct {
	Store metadata.Store
	// seen caches the flag. It may be stale: each commit checks the flag's version, and reads the flag again
	// if that check fails.
	seen atomic.Pointer[flag]
}

// Commit is like cluster.Commit, but first saves images of the nodes in ops if a snapshot is being read.
// Otherwise it costs no extra round trip.
func (c *Committer) Commit(ctx context.Context, ops ...metadata.Op) error {
	const attempts = 3
	for range attempts {
		var seen flag
		if latest := c.seen.Load(); latest != nil {
			seen = *latest
		}
		var err error
		for i := 0; seen.open && err == nil && i < len(ops); i++ {
			err = c.saveImage(ctx, seen, ops[i].Path)
		}
		if err == nil {
			err = cluster.Commit(ctx, c.Store, append(slices.Clip(ops), seen.check())...)
		}
		if failed, ok := errors.AsType[*metadata.OpError](err); !ok || failed.Path != cluster.SnapshotFlagPath {
			return err
		}

		// The flag has changed since it was cached.
		seen, err = readFlag(ctx, c.Store)
		if err != nil {
			return err
		}
		c.seen.Store(&seen)
	}
	return fmt.Errorf("backups keep starting: %w", metadata.ErrConflict)
}

// saveImage saves the node at path as it is now, unless it is no head or chain page, or already has an image.
// A plain read is enough. It cannot return a version from before the flag was opened, because this client has
// seen the open flag. And if the node has changed since then, the client that changed it has saved the image
// first.
func (c *Committer) saveImage(ctx context.Context, seen flag, path string) error {
	for _, tree := range trees {
		id, ok := tree.ID(path)
		if !ok {
			continue
		}
		node, err := c.Store.Get(ctx, path)
		absent := errors.Is(err, metadata.ErrNotFound)
		image := &recordsv1.NodeImage{FormatVersion: cluster.Format1, Path: path, Data: node.Data, Absent: absent}
		if err == nil || image.Absent {
			err = cluster.Commit(ctx, c.Store, seen.check(), metadata.Create(images.Path(id), cluster.Encode(image)))
		}
		if !errors.Is(err, metadata.ErrExists) {
			return err
		}
	}
	return nil
}
