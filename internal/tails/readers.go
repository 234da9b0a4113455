package tails

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/daybook-storage/daybook/internal/ledgerapi"
)

const cachedReaders = 1024

// Readers opens the ledgers of segments or logs for reading, without a call to a bookie.
type Readers struct {
	client ledgerapi.Client
	closed *lru.Cache[uint64, ledgerapi.Reader]
}

// NewReaders returns a Readers with an empty cache.
func NewReaders(client ledgerapi.Client) *Readers {
	closed, _ := lru.New[uint64, ledgerapi.Reader](cachedReaders) // fails only for a size below 1
	return &Readers{client: client, closed: closed}
}

// Closed opens a ledger of a chain.
func (r *Readers) Closed(ctx context.Context, id uint64) (ledgerapi.Reader, error) {
	if reader, cached := r.closed.Get(id); cached {
		return reader, nil
	}
	reader, err := r.client.Open(ctx, id)
	if err == nil {
		r.closed.Add(id, reader)
	}
	return reader, err
}

// Tail opens a tail as far as state, with the reader from the last call if there was one.
func (r *Readers) Tail(ctx context.Context, reader ledgerapi.Reader, id uint64, state State) (ledgerapi.Reader, error) {
	if reader == nil {
		return r.client.OpenAt(ctx, id, state.LastEntry)
	}
	reader.Advance(state.LastEntry)
	return reader, nil
}
