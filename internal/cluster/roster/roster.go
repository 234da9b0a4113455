// Package roster lists and updates the cluster's bookies. A bookie has a permanent record, and while it runs
// also a registration in a coord group that ends with its session. Bookies write both; ledger clients,
// repair, the journal and the operators' tools read them.
package roster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// ErrUnknown means that no bookie has ever joined under an id.
var ErrUnknown = errors.New("no such bookie")

// Live returns the coord group of running bookies. Each group member is named by its bookie's id, and has a
// Registration as its data.
func Live(store metadata.Store) coord.Group { return coord.Group{Store: store, Path: "/live"} }

// Bookie is what the metadata store knows of a bookie.
type Bookie struct {
	*recordsv1.Bookie
	// Registration is nil if the bookie has no session with the metadata store. It is only a hint of whether
	// the bookie runs, and can be wrong for up to a session timeout.
	Registration *recordsv1.Registration
}

// IsLeaving reports whether the bookie is draining or decommissioned, so that no ledger should be kept on it.
func (b Bookie) IsLeaving() bool {
	return b.Mode == cluster.Draining || b.Mode == cluster.Decommissioned
}

// RegistrationIn returns a bookie's registration, or nil if it has none. members are those of the Live group,
// sorted by name.
func RegistrationIn(members []coord.Member, id string) (*recordsv1.Registration, error) {
	i, found := slices.BinarySearchFunc(members, id, func(m coord.Member, id string) int { return strings.Compare(m.Name, id) })
	if !found {
		return nil, nil
	}
	record := &recordsv1.Registration{}
	return record, cluster.Decode(members[i].Data, record)
}

// List returns every bookie that has joined, in a stable order.
func List(ctx context.Context, store metadata.Store) ([]Bookie, error) {
	names, err := store.Children(ctx, cluster.BookiesPath)
	if err != nil {
		return nil, err
	}
	bookies := make([]Bookie, len(names))
	var members []coord.Member
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cluster.ParallelReads)
	group.Go(func() (err error) {
		members, err = Live(store).Members(ctx)
		return err
	})
	for i, name := range names {
		bookies[i].Bookie = &recordsv1.Bookie{}
		group.Go(func() error {
			_, err := cluster.Get(ctx, store, cluster.BookiesPath+"/"+name, bookies[i].Bookie)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return bookies, err
	}

	for i := range bookies {
		bookies[i].Registration, err = RegistrationIn(members, bookies[i].Id)
		if err != nil {
			return bookies, err
		}
	}
	return bookies, nil
}

// Update applies change to the latest record of a bookie, and stores the result unless change returns false.
// After a conflict it calls change again on a fresh record.
func Update(ctx context.Context, store metadata.Store, id string, change func(*recordsv1.Bookie) bool) error {
	_, err := cluster.Retry(ctx, func() ([]metadata.Result, error) {
		reads := cluster.BeginReads(ctx, store)
		record := &recordsv1.Bookie{}
		version, err := cluster.GetLatest(ctx, store, cluster.BookiePath(id), record)
		if errors.Is(err, metadata.ErrNotFound) || errors.Is(err, metadata.ErrInvalid) {
			return nil, fmt.Errorf("%w: %.300q", ErrUnknown, id)
		} else if err != nil {
			return nil, err
		}
		if !change(record) {
			// The record may already have the change from a client that died before it was journalled.
			return nil, reads.AwaitJournal(ctx)
		}
		return store.Commit(ctx, metadata.Set(cluster.BookiePath(id), cluster.Encode(record), version))
	})
	return err
}
