// Package roster is the cluster's bookies: their lasting records, and the group of those that run.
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

// Live has a member for each running bookie, named by its id, with a Registration.
func Live(store metadata.Store) coord.Group { return coord.Group{Store: store, Path: "/live"} }

// Bookie is what the metadata store knows of a bookie.
type Bookie struct {
	*recordsv1.Bookie
	// Registration is nil for a bookie without a session. Either way it lags
	// behind the truth by up to a session timeout.
	Registration *recordsv1.Registration
}

// IsLeaving reports whether no ledger should name the bookie.
func (b Bookie) IsLeaving() bool {
	return b.Mode == cluster.Draining || b.Mode == cluster.Decommissioned
}

// RegistrationIn returns nil if the bookie is not among members.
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
	err = group.Wait()
	for i := 0; err == nil && i < len(bookies); i++ {
		bookies[i].Registration, err = RegistrationIn(members, bookies[i].Id)
	}
	return bookies, err
}

// Update applies change to the latest record of a bookie, and stores it unless change returns false.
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
			return nil, reads.AwaitJournal(ctx)
		}
		return store.Commit(ctx, metadata.Set(cluster.BookiePath(id), cluster.Encode(record), version))
	})
	return err
}
