package tails

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// cachedReaders is how many readers a gateway keeps. Each active segment or log needs one or two.
const cachedReaders = 65536

// Readers opens the ledgers of segments or logs for reading. That needs no call to a bookie, because
// the ledger is closed or its holder has said how much is acknowledged. It caches the readers.
type Readers struct {
	client ledgerapi.Client
	cache  *lru.Cache[ledgerref.Ref, ledgerapi.Reader]
}

// NewReaders returns a Readers with an empty cache.
func NewReaders(client ledgerapi.Client) *Readers {
	cache, _ := lru.New[ledgerref.Ref, ledgerapi.Reader](cachedReaders) // fails only for a size below 1
	return &Readers{client: client, cache: cache}
}

// AddOwn keeps the reader of a ledger that this gateway writes, which then needs no metadata to read it.
func (r *Readers) AddOwn(writer ledgerapi.Writer) { r.cache.Add(writer.Ref(), writer.Reader()) }

// Closed opens a ledger that is in a chain.
func (r *Readers) Closed(ctx context.Context, ledger ledgerref.Ref) (ledgerapi.Reader, error) {
	if reader, cached := r.cache.Get(ledger); cached && reader.IsClosed() {
		return reader, nil
	}
	reader, err := r.client.Open(ctx, ledger)
	if err == nil {
		r.cache.Add(ledger, reader)
	}
	return reader, err
}

// Tail returns a reader that can read a tail at least as far as state.
func (r *Readers) Tail(ctx context.Context, tail ledgerref.Ref, state State) (ledgerapi.Reader, error) {
	if reader, cached := r.cache.Get(tail); cached {
		reader.Advance(state.LastEntry)
		return reader, nil
	}
	reader, err := r.client.OpenAt(ctx, tail, state.LastEntry)
	if err == nil {
		r.cache.Add(tail, reader)
	}
	return reader, err
}
