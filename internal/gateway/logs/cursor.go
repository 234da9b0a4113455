package logs

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/lifecycle"
)

// Cursor reads a log. Each piece of its batches is one record.
type Cursor = lifecycle.Cursor[*recordsv1.LogHead]

// NewCursor starts at an address or, for 0, at the first that is not truncated. It sees every record
// acknowledged before the call. An incarnation of 0 stands for whichever log has the name now.
// knownStart is as in lifecycle.Range.
func (s *Store) NewCursor(ctx context.Context, name string, incarnation uint64, from, knownStart int64) (*Cursor, error) {
	if from < 0 {
		return nil, errNegativeAddress(name, from)
	}
	if from == 0 {
		from = lifecycle.FromStart
	}
	return s.chains.NewCursor(ctx, lifecycle.Range{Name: name, ID: incarnation, From: from, Limit: lifecycle.NoLimit, KnownStart: knownStart})
}
