package cluster

import (
	"context"
	"errors"
	"net/url"

	"golang.org/x/sync/errgroup"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	bookiesPath = "/bookies"
	livePath    = "/live"
	// ParallelReads bounds the metadata reads that one listing has in flight.
	ParallelReads = 32
)

// BookiePath holds a bookie's lasting record.
func BookiePath(id string) string { return bookiesPath + "/" + url.QueryEscape(id) }

// RegistrationPath holds a running bookie's ephemeral record.
func RegistrationPath(id string) string { return livePath + "/" + url.QueryEscape(id) }

// Bookie is what the metadata store knows of a bookie.
type Bookie struct {
	*recordsv1.Bookie
	// Registration is nil for a bookie without a session. Either way it lags
	// behind the truth by up to a session timeout.
	Registration *recordsv1.Registration
}

// Bookies lists every bookie that has joined, in a stable order.
func Bookies(ctx context.Context, store metadata.Store) ([]Bookie, error) {
	names, err := store.Children(ctx, bookiesPath)
	if err != nil {
		return nil, err
	}
	bookies := make([]Bookie, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(ParallelReads)
	for i, name := range names {
		bookies[i] = Bookie{&recordsv1.Bookie{}, &recordsv1.Registration{}}
		group.Go(func() error {
			_, err := Get(ctx, store, bookiesPath+"/"+name, bookies[i].Bookie)
			return err
		})
		group.Go(func() error {
			_, err := Get(ctx, store, livePath+"/"+name, bookies[i].Registration)
			if errors.Is(err, metadata.ErrNotFound) {
				bookies[i].Registration = nil
				return nil
			}
			return err
		})
	}
	return bookies, group.Wait()
}
