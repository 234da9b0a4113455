package tails

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

const cachedReaders = 1024

// Readers opens the ledgers of segments or logs for reading. That needs no call to a bookie, because
// the ledger is closed or its holder has said how much is acknowledged. It caches the readers of closed ledgers.
type Readers struct {
	client ledgerapi.Client
	closed *lru.Cache[ledgerref.Ref, ledgerapi.Reader]
}

// NewReaders returns a Readers with an empty cache.
func NewReaders(client ledgerapi.Client) *Readers {
	closed, _ := lru.New[ledgerref.Ref, ledgerapi.Reader](cachedReaders) // fails only for a size below 1
	return &Readers{client: client, closed: closed}
}

// Closed opens a ledger that is in a chain.
func (r *Readers) Closed(ctx context.Context, ledger ledgerref.Ref) (ledgerapi.Reader, error) {
	if reader, cached := r.closed.Get(ledger); cached {
		return reader, nil
	}
	reader, err := r.client.Open(ctx, ledger)
	if err == nil {
		r.closed.Add(ledger, reader)
	}
	return reader, err
}

// Tail returns a reader that can read a tail as far as state. reader is the one that the last
// call for this tail returned, which is then used again, or nil.
func (r *Readers) Tail(ctx context.Context, reader ledgerapi.Reader, ledger ledgerref.Ref, state State) (ledgerapi.Reader, error) {
	if reader == nil {
		return r.client.OpenAt(ctx, ledger, state.LastEntry)
	}
	reader.Advance(state.LastEntry)
	return reader, nil
}
