package journal

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// ErrPositionTaken means that a bookie already holds a different entry at the same position of the journal.
// Only a rollback makes the metadata store give out a position twice.
var ErrPositionTaken = errors.New("it holds another entry at that position of the journal")

// Bookies calls the JournalService of a bookie, given the bookie's id. Remote is the real implementation, and
// the simulation tests have another.
type Bookies interface {
	Store(ctx context.Context, id string, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error)
	Describe(ctx context.Context, id string) (*Description, error)
	Read(ctx context.Context, id string, request *bookiev1.ReadJournalRequest) (*bookiev1.ReadJournalResponse, error)
}

// Remote implements Bookies over gRPC. It is safe for concurrent use.
type Remote struct {
	Pool *rpc.Pool
	// Lookup finds a bookie's address. The address is cached until a call to that bookie fails.
	Lookup func(ctx context.Context, id string) (string, error)

	addresses sync.Map
}

// AddressesIn returns a Remote.Lookup that reads addresses from the bookies' records in store.
func AddressesIn(store metadata.Store) func(context.Context, string) (string, error) {
	return func(ctx context.Context, id string) (string, error) {
		record := &recordsv1.Bookie{}
		_, err := cluster.Get(ctx, store, cluster.BookiePath(id), record)
		return record.Address, err
	}
}

// Store implements Bookies.
func (r *Remote) Store(ctx context.Context, id string, request *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
	return callRemote(ctx, r, id, bookiev1.JournalServiceClient.StoreJournal, request)
}

// Describe implements Bookies.
func (r *Remote) Describe(ctx context.Context, id string) (*Description, error) {
	return callRemote(ctx, r, id, bookiev1.JournalServiceClient.DescribeJournal, &bookiev1.DescribeJournalRequest{})
}

// Read implements Bookies.
func (r *Remote) Read(ctx context.Context, id string, request *bookiev1.ReadJournalRequest) (*bookiev1.ReadJournalResponse, error) {
	return callRemote(ctx, r, id, bookiev1.JournalServiceClient.ReadJournal, request)
}

// callRemote calls a method on a bookie, and tries once more if the bookie is unavailable. The bookie may
// have a new address, or may have restarted, which the old connection reveals only when it is used.
func callRemote[Request, Response any](ctx context.Context, r *Remote, id string,
	method func(bookiev1.JournalServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	const attempts = 2
	for attempt := 1; ; attempt++ {
		conn, err := r.Conn(ctx, id)
		if err != nil {
			return nil, err
		}
		response, err := method(bookiev1.NewJournalServiceClient(conn), rpc.ForBookie(ctx, id), request)
		if err == nil {
			return response, nil
		}
		r.addresses.Delete(id)
		if status.Code(err) == codes.AlreadyExists {
			return nil, ErrPositionTaken
		} else if status.Code(err) != codes.Unavailable || attempt == attempts {
			return nil, rpc.Plain(err)
		}
	}
}

// Conn returns the pooled connection to a bookie.
func (r *Remote) Conn(ctx context.Context, id string) (*grpc.ClientConn, error) {
	if address, known := r.addresses.Load(id); known {
		return r.Pool.GetFresh(ctx, address.(string))
	}
	address, err := r.Lookup(ctx, id)
	if err != nil {
		return nil, err
	}
	r.addresses.Store(id, address)
	return r.Pool.GetFresh(ctx, address)
}
