package tails

import (
	"context"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// A gateway caches so many readers of closed ledgers, and of tails. Each active segment has a tail of its own.
const (
	cachedClosed = 16384
	cachedTails  = 32768
)

// Readers opens the ledgers of segments or logs for reading. That needs no call to a bookie, because
// the ledger is closed or its holder has said how much is acknowledged. It caches the readers.
type Readers struct {
	client        ledgerapi.Client
	closed, tails *lru.Cache[ledgerref.Ref, ledgerapi.Reader]
}

// NewReaders returns a Readers with an empty cache.
func NewReaders(client ledgerapi.Client) *Readers {
	closed, _ := lru.New[ledgerref.Ref, ledgerapi.Reader](cachedClosed) // fails only for a size below 1
	tails, _ := lru.New[ledgerref.Ref, ledgerapi.Reader](cachedTails)
	return &Readers{client: client, closed: closed, tails: tails}
}

// AddOwn keeps the reader of a ledger that this gateway writes, which then needs no metadata to read it.
func (r *Readers) AddOwn(writer ledgerapi.Writer) { r.tails.Add(writer.Ref(), writer.Reader()) }

// Closed opens a ledger that is in a chain.
func (r *Readers) Closed(ctx context.Context, ledger ledgerref.Ref) (ledgerapi.Reader, error) {
	if reader, cached := r.closed.Get(ledger); cached {
		return reader, nil
	}
	reader, wasTail := r.tails.Get(ledger)
	if !wasTail || !reader.IsClosed() {
		var err error
		reader, err = r.client.Open(ctx, ledger)
		if err != nil {
			return nil, err
		}
	}
	r.closed.Add(ledger, reader)
	r.tails.Remove(ledger)
	return reader, nil
}

// Tail returns a reader that can read a tail at least as far as state.
func (r *Readers) Tail(ctx context.Context, tail ledgerref.Ref, state State) (ledgerapi.Reader, error) {
	if reader, cached := r.tails.Get(tail); cached {
		reader.Advance(state.LastEntry)
		return reader, nil
	}
	reader, err := r.client.OpenAt(ctx, tail, state.LastEntry)
	if err == nil {
		r.tails.Add(tail, reader)
	}
	return reader, err
}
