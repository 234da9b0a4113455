package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"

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

// DefaultPool is the pool of a bookie or ledger that names none.
const DefaultPool = "default"

// ErrInvalidPool refuses a pool's name.
var ErrInvalidPool = errors.New("invalid pool")

var validPool = regexp.MustCompile(`^[[:alnum:]][[:alnum:]._-]{0,62}$`)

// ValidatePool accepts the empty name, which stands for a default.
func ValidatePool(name string) error {
	if name != "" && !validPool.MatchString(name) {
		return fmt.Errorf("%w %.80q: a name has up to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit", ErrInvalidPool, name)
	}
	return nil
}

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
