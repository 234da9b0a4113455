// Package ledgerapi is the interface through which segments and logs use ledgers. Apart from asking other
// gateways about tails, they do all their I/O through it and the metadata store, so the simulation can run
// their real code on simulated ledgers.
package ledgerapi

import (
	"context"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
)

// Client has the methods of a ledger.Client, with two differences. They name a ledger by its id and its
// identity, and fail with ledger.ErrNotFound if another ledger has the id. And Delete and Trim accept
// the ledgers of segments and logs, which ledger.Client refuses to its other callers.
type Client interface {
	ClusterID() string
	DefaultQuorum() fencing.Quorum
	CheckPlacement(ctx context.Context, quorum fencing.Quorum, pool string) error
	Create(ctx context.Context, options ledger.CreateOptions) (Writer, error)
	Info(ctx context.Context, ref ledgerref.Ref) (ledger.Info, error)
	Open(ctx context.Context, ref ledgerref.Ref) (Reader, error)
	OpenAt(ctx context.Context, ref ledgerref.Ref, confirmed int64) (Reader, error)
	Recover(ctx context.Context, ref ledgerref.Ref) (Reader, error)
	Salvage(ctx context.Context, ref ledgerref.Ref, gone []string) (ledger.Loss, error)
	Fence(ctx context.Context, ref ledgerref.Ref) error
	Trim(ctx context.Context, ref ledgerref.Ref, first int64) error
	Delete(ctx context.Context, ref ledgerref.Ref) error
}

// Writer has the methods of a ledger.Writer.
type Writer interface {
	Ref() ledgerref.Ref
	AppendAsync(ctx context.Context, header, payload []byte, done func(id int64, err error)) error
	IsUnfenced(ctx context.Context) bool
	Reader() Reader
	Close(ctx context.Context) error
}

// Reader has the methods of a ledger.Reader.
type Reader interface {
	Advance(confirmed int64)
	LastConfirmed() int64
	IsClosed() bool
	Read(ctx context.Context, first, last int64) ([]ledger.Entry, error)
	ReadBytes(ctx context.Context, offset, length int64) ([]ledger.Entry, error)
}

// Of returns the Client that a real ledger.Client makes.
func Of(client *ledger.Client) Client { return adapter{client} }

type adapter struct{ *ledger.Client }

func (a adapter) Create(ctx context.Context, options ledger.CreateOptions) (Writer, error) {
	writer, err := a.Client.Create(ctx, options)
	if err != nil {
		return nil, err
	}
	return writerAdapter{writer}, nil
}

type writerAdapter struct{ *ledger.Writer }

func (w writerAdapter) Ref() ledgerref.Ref { return ledgerref.Ref{ID: w.ID(), Identity: w.Identity()} }

func (w writerAdapter) Reader() Reader { return w.Writer.Reader() }

// opened converts a result to the interface. On failure it returns a nil Reader, and not one that holds a nil pointer.
func opened(reader *ledger.Reader, err error) (Reader, error) {
	if err != nil {
		return nil, err
	}
	return reader, nil
}

func (a adapter) Open(ctx context.Context, ref ledgerref.Ref) (Reader, error) {
	return opened(a.Client.Open(ref.Pin(ctx), ref.ID))
}

func (a adapter) OpenAt(ctx context.Context, ref ledgerref.Ref, confirmed int64) (Reader, error) {
	return opened(a.Client.OpenAt(ref.Pin(ctx), ref.ID, confirmed))
}

func (a adapter) Recover(ctx context.Context, ref ledgerref.Ref) (Reader, error) {
	return opened(a.Client.Recover(ref.Pin(ctx), ref.ID))
}

func (a adapter) Salvage(ctx context.Context, ref ledgerref.Ref, gone []string) (ledger.Loss, error) {
	return a.Client.Salvage(ref.Pin(ctx), ref.ID, gone)
}

func (a adapter) Info(ctx context.Context, ref ledgerref.Ref) (ledger.Info, error) {
	return a.Client.Info(ref.Pin(ctx), ref.ID)
}

func (a adapter) Fence(ctx context.Context, ref ledgerref.Ref) error {
	return a.Client.Fence(ref.Pin(ctx), ref.ID)
}

func (a adapter) Trim(ctx context.Context, ref ledgerref.Ref, first int64) error {
	return a.Client.Trim(ref.Pin(ctx), ref.ID, first)
}

func (a adapter) Delete(ctx context.Context, ref ledgerref.Ref) error {
	return a.Client.Delete(ref.Pin(ctx), ref.ID)
}
