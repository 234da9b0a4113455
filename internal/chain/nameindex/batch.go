package nameindex

import (
	"context"
	"slices"

	"github.com/daybook-storage/daybook/metadata"
)

// Batch gathers insertions for one transaction. Each sees the pages as the earlier ones have left them.
// It is not safe for concurrent use.
type Batch struct {
	index Index
	pages *stagedPages
}

// stagedPages is the store as a Batch sees it. It reads each page once, and shows the writes that are not committed yet.
type stagedPages struct {
	metadata.Store
	// nodes has each page's latest data, with the version at which the page was read.
	nodes  map[string]metadata.Node
	writes []metadata.Op
}

func (s *stagedPages) Get(ctx context.Context, path string) (metadata.Node, error) {
	if node, known := s.nodes[path]; known {
		return node, nil
	}
	node, err := s.Store.Get(ctx, path)
	if err == nil {
		s.nodes[path] = node
	}
	return node, err
}

// NewBatch returns an empty Batch.
func (x Index) NewBatch() *Batch {
	pages := &stagedPages{Store: x.Store, nodes: map[string]metadata.Node{}}
	x.Store = pages
	return &Batch{index: x, pages: pages}
}

// Insert is like Index.Insert, but the operations see the batch. They join it only if they are passed to Add.
func (b *Batch) Insert(ctx context.Context, name string, id uint64) (ops []metadata.Op, taken uint64, err error) {
	return b.index.Insert(ctx, name, id)
}

// Add adds the operations that the latest Insert has returned. A page that the batch writes already is still written
// once, and on the first write's condition.
func (b *Batch) Add(ops []metadata.Op) {
	s := b.pages
	for _, op := range ops {
		s.nodes[op.Path] = metadata.Node{Data: op.Data, Version: op.Version}
		if i := slices.IndexFunc(s.writes, func(earlier metadata.Op) bool { return earlier.Path == op.Path }); i >= 0 {
			s.writes[i].Data = op.Data
		} else {
			s.writes = append(s.writes, op)
		}
	}
}

// Ops returns the operations of all that was added. They fail if the pages change before they are committed.
func (b *Batch) Ops() []metadata.Op { return b.pages.writes }
