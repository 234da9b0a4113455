package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	counterPath = "/ids"
	idBlock     = 32
)

// IDs hands out 64-bit ids that the cluster never hands out again.
type IDs struct {
	store     metadata.Store
	turn      chan struct{}
	next, end uint64
}

// NewIDs returns an allocator on an initialised cluster.
func NewIDs(store metadata.Store) *IDs {
	return &IDs{store: store, turn: make(chan struct{}, 1)}
}

// Next returns a fresh, positive id.
func (a *IDs) Next(ctx context.Context) (uint64, error) {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if a.next == a.end {
		// A block whose reply is lost is abandoned: it may be someone else's.
		first, err := Retry(ctx, func() (uint64, error) { return a.reserve(ctx) })
		if err != nil {
			return 0, fmt.Errorf("reserve ids: %w", err)
		}
		a.next, a.end = first, first+idBlock
	}
	a.next++
	return a.next - 1, nil
}

func (a *IDs) reserve(ctx context.Context) (uint64, error) {
	counter := &recordsv1.IdCounter{}
	version, err := Get(ctx, a.store, counterPath, counter)
	if err != nil {
		return 0, err
	}
	first := counter.Next
	counter.Next += idBlock
	_, err = a.store.Commit(ctx, metadata.Set(counterPath, Encode(counter), version))
	return first, err
}

// Tree is a directory of records by id, nested so that no listing passes 4,096 names.
type Tree string

// The trees of a cluster.
const (
	Ledgers    Tree = "/ledgers"
	Segments   Tree = "/segments"
	ChainPages Tree = "/chain-pages"
	IndexPages Tree = "/index-pages"
	Intents    Tree = "/intents"
)

const idDigits = 16

// Path is where the record of id lives.
func (t Tree) Path(id uint64) string {
	hex := fmt.Sprintf("%0*x", idDigits, id)
	return strings.Join([]string{string(t), hex[:7], hex[7:10], hex[10:13], hex[13:]}, "/")
}

// List returns up to limit ids above after, in order.
func (t Tree) List(ctx context.Context, store metadata.Store, after uint64, limit int) ([]uint64, error) {
	var ids []uint64
	afterHex := fmt.Sprintf("%0*x", idDigits, after)
	var walk func(dir, prefix string) error
	walk = func(dir, prefix string) error {
		names, err := store.Children(ctx, dir)
		if errors.Is(err, metadata.ErrNotFound) {
			return nil
		}
		for i := 0; err == nil && i < len(names) && len(ids) < limit; i++ {
			switch hex := prefix + names[i]; {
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
