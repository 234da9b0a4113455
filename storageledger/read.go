package storageledger

import (
	"bytes"
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/tier2"
)

// ToEnd is a length that reads all there is.
const ToEnd = lifecycle.NoLimit

// Cursor reads a range of a segment, and never disturbs the owner. It needs no
// closing, and is not safe for concurrent use.
type Cursor struct {
	cursor *lifecycle.Cursor[*recordsv1.SegmentHead]
}

// NewCursor returns a cursor over the length bytes at offset. Any handle will do.
// The cursor sees every byte that was acknowledged before the call.
func (s *Store) NewCursor(ctx context.Context, handle tier2.Handle, offset, length int64) (*Cursor, error) {
	if offset < 0 || length < 0 {
		return nil, errorf(tier2.ErrInvalidArgument, handle.Name, "cannot read %d bytes at offset %d", length, offset)
	}
	h, err := s.chains.Heads.Read(ctx, handle.Name, handle.Incarnation)
	if err != nil {
		return nil, classify.Call(ctx, failure.Segment(handle.Name), err)
	}
	limit := offset + min(length, ToEnd-offset) // the sum must not overflow
	cursor, err := s.chains.NewCursor(ctx, h, offset, limit)
	if err != nil {
		return nil, err
	}
	return &Cursor{cursor: cursor}, nil
}

// Next returns up to about 1 MiB, which the caller may keep, or io.EOF at the
// end of the range or of the segment.
func (c *Cursor) Next(ctx context.Context) ([]byte, error) {
	var data []byte
	err := c.cursor.Next(ctx, func(ledger ledgerapi.Reader, at chain.Position) (int64, error) {
		entries, err := ledger.ReadBytes(ctx, at.Offset, at.Remaining)
		if err != nil {
			return 0, err
		}
		payloads := make([][]byte, len(entries))
		for i, entry := range entries {
			payloads[i] = entry.Payload
		}
		// The ledger returns whole entries, so the first and the last may reach outside the range.
		data = bytes.Join(payloads, nil)[at.Offset-entries[0].Offset:]
		data = data[:min(int64(len(data)), at.Remaining)]
		return int64(len(data)), nil
	})
	return data, err
}

// Wait returns when Next may have more, or after some seconds without news. It
// returns io.EOF at the end of the range, or of a sealed segment.
func (c *Cursor) Wait(ctx context.Context) error { return c.cursor.Wait(ctx) }
