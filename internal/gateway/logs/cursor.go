package logs

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// Cursor reads a log. Each piece of its batches is one record.
type Cursor = lifecycle.Cursor[*recordsv1.LogHead]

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
	return s.chains.NewCursor(ctx, h, from, lifecycle.NoLimit)
}
