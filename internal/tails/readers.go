package tails

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/daybook-storage/daybook/ledger"
)

const cachedReaders = 1024

// Readers opens the ledgers of segments or logs for reading, without a call to a bookie.
type Readers struct {
	client *ledger.Client
	closed *lru.Cache[uint64, *ledger.Reader]
}

// NewReaders returns a Readers with an empty cache.
func NewReaders(client *ledger.Client) *Readers {
	closed, _ := lru.New[uint64, *ledger.Reader](cachedReaders) // fails only for a size below 1
	return &Readers{client: client, closed: closed}
}

// Closed opens a ledger of a chain.
func (r *Readers) Closed(ctx context.Context, id uint64) (*ledger.Reader, error) {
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
func (r *Readers) Tail(ctx context.Context, reader *ledger.Reader, id uint64, state State) (*ledger.Reader, error) {
	if reader == nil {
		return r.client.OpenAt(ctx, id, state.LastEntry)
	}
	reader.Advance(state.LastEntry)
	return reader, nil
}
