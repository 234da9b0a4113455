// Package ledgerapi is what segments and logs need of package ledger. With the
// metadata store it is all their I/O, so the simulation runs them as they are.
package ledgerapi

import (
	"context"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/ledger"
)

// Client has the methods of a ledger.Client.
type Client interface {
	ClusterID() string
	DefaultQuorum() fencing.Quorum
	CheckPlacement(ctx context.Context, quorum fencing.Quorum, pool string) error
	Create(ctx context.Context, options ledger.CreateOptions) (Writer, error)
	Info(ctx context.Context, id uint64) (ledger.Info, error)
	Open(ctx context.Context, id uint64) (Reader, error)
	OpenAt(ctx context.Context, id uint64, confirmed int64) (Reader, error)
	Recover(ctx context.Context, id uint64) (Reader, error)
	Fence(ctx context.Context, id uint64) error
	Trim(ctx context.Context, id uint64, first int64) error
	Delete(ctx context.Context, id uint64) error
}

// Writer has the methods of a ledger.Writer.
type Writer interface {
	ID() uint64
	AppendAsync(ctx context.Context, header, payload []byte, done func(id int64, err error)) error
	Close(ctx context.Context) error
}

// Reader has the methods of a ledger.Reader.
type Reader interface {
	Advance(confirmed int64)
	LastConfirmed() int64
	Read(ctx context.Context, first, last int64) ([]ledger.Entry, error)
	ReadBytes(ctx context.Context, offset, length int64) ([]ledger.Entry, error)
}

// Of adapts the real client.
func Of(client *ledger.Client) Client { return adapter{client} }

type adapter struct{ *ledger.Client }

func (a adapter) Create(ctx context.Context, options ledger.CreateOptions) (Writer, error) {
	writer, err := a.Client.Create(ctx, options)
	if err != nil {
		return nil, err
	}
	return writer, nil
}

// opened keeps a nil pointer from becoming a Reader that is not nil.
func opened(reader *ledger.Reader, err error) (Reader, error) {
	if err != nil {
		return nil, err
	}
	return reader, nil
}

func (a adapter) Open(ctx context.Context, id uint64) (Reader, error) {
	return opened(a.Client.Open(ctx, id))
}

func (a adapter) OpenAt(ctx context.Context, id uint64, confirmed int64) (Reader, error) {
	return opened(a.Client.OpenAt(ctx, id, confirmed))
}

func (a adapter) Recover(ctx context.Context, id uint64) (Reader, error) {
	return opened(a.Client.Recover(ctx, id))
}
