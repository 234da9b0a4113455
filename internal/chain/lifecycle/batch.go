package lifecycle

import (
	"context"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/ledger"
)

// locate returns the ledger, and the place in it, of a position in v.
func (c *Chains[R]) locate(ctx context.Context, v view, position int64) (chain.Position, error) {
	if offset := position - v.End(); offset >= 0 {
		return chain.Position{Ledger: v.TailLedger(), Offset: offset, Remaining: c.lengthOf(v.tail) - offset}, nil
	}
	return c.Pages.Find(ctx, v.Links, position-v.Base)
}

func (c *Chains[R]) open(ctx context.Context, v view, ref ledgerref.Ref) (ledgerapi.Reader, error) {
	if ref == v.TailLedger() {
		return c.readers.Tail(ctx, ref, v.tail)
	}
	return c.readers.Closed(ctx, ref)
}

// readBatch reads about 1 MiB from a ledger of v, and returns a piece for each entry. It reads at least one position
// and at most at.Remaining, from at.Offset on. It returns io.EOF if the ledger ends before them.
func (c *Chains[R]) readBatch(ctx context.Context, v view, at chain.Position) ([][]byte, error) {
	reader, err := c.open(ctx, v, at.Ledger)
	if err != nil {
		return nil, err
	}
	var entries []ledger.Entry
	if c.kind.Unit == chain.Entries {
		entries, err = reader.Read(ctx, at.Offset, at.Offset+at.Remaining-1)
	} else {
		entries, err = reader.ReadBytes(ctx, at.Offset, at.Remaining)
	}
	if err != nil {
		return nil, err
	}

	batch := make([][]byte, len(entries))
	for i, entry := range entries {
		batch[i] = entry.Payload
	}
	// The ledger returns whole entries, so the first and the last may reach outside a range of bytes.
	if c.kind.Unit == chain.Bytes {
		batch[0] = batch[0][at.Offset-entries[0].Offset:]
	}
	return c.prefix(batch, at.Remaining), nil
}

// prefix returns up to so many positions from the start of a batch. It leaves the batch as it is.
func (c *Chains[R]) prefix(batch [][]byte, positions int64) [][]byte {
	if c.kind.Unit == chain.Entries {
		return batch[:min(int64(len(batch)), positions)]
	}
	for i, piece := range batch {
		if int64(len(piece)) >= positions {
			return append(batch[:i:i], piece[:positions])
		}
		positions -= int64(len(piece))
	}
	return batch
}
