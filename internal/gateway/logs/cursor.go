package logs

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier1"
)

// Cursor reads a log, and never disturbs the owner. It needs no closing, and is not safe for concurrent use.
type Cursor struct {
	*lifecycle.Cursor[*recordsv1.LogHead]
}

// NewCursor starts at an address or, for 0, at the first that is not truncated. It sees every record
// acknowledged before the call. An incarnation of 0 stands for whichever log has the name now.
func (s *Store) NewCursor(ctx context.Context, name string, incarnation uint64, from int64) (*Cursor, error) {
	if from < 0 {
		return nil, errNegativeAddress(name, from)
	}
	if from == 0 {
		from = lifecycle.FromStart
	}
	h, err := s.chains.Heads.Find(ctx, name, incarnation)
	if err != nil {
		return nil, classify.Call(ctx, failure.Log(name), err)
	}
	cursor, err := s.chains.NewCursor(ctx, h, from, lifecycle.NoLimit)
	if err != nil {
		return nil, err
	}
	return &Cursor{cursor}, nil
}

// Next returns the next records, about 1 MiB at most unless one is larger, or io.EOF.
func (c *Cursor) Next(ctx context.Context) ([]tier1.Record, error) {
	var records []tier1.Record
	err := c.Cursor.Next(ctx, func(ledger ledgerapi.Reader, at chain.Position) (int64, error) {
		entries, err := ledger.Read(ctx, at.Offset, at.Offset+at.Remaining-1)
		if err != nil {
			return 0, err
		}
		size := 0
		for i, entry := range entries {
			records = append(records, tier1.Record{Address: c.Position() + int64(i), Data: entry.Payload})
			size += len(entry.Payload)
			if size >= rpc.FrameBytes {
				break
			}
		}
		return int64(len(records)), nil
	})
	return records, err
}
