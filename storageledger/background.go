package storageledger

import (
	"context"
	"errors"

	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/intents"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// eachMarked visits the segments that a tree of markers names. Work that another
// change overtakes is no failure: the marker stays for the next pass.
func (s *Store) eachMarked(ctx context.Context, markers cluster.Tree, parallel int, visit func(context.Context, head) error) error {
	return markers.Each(ctx, s.config.Metadata, parallel, func(id uint64) error {
		h, err := s.heads.Peek(ctx, id)
		if errors.Is(err, metadata.ErrNotFound) {
			return nil
		} else if err == nil {
			err = visit(ctx, headOf(h))
		}
		// A chain page is missing for a good reason only if the head has changed.
		if errors.Is(err, metadata.ErrNotFound) {
			if latest, readErr := s.readHead(ctx, h.Record.Name, id); readErr != nil || latest.version != h.Version {
				err = readErr
			}
		}
		for _, overtaken := range []error{ErrNotFound, ErrTruncated, chain.ErrMisaligned, intents.ErrCollected} {
			if errors.Is(err, overtaken) {
				return nil
			}
		}
		return failure.Segment(h.Record.Name).Report(ctx, err)
	})
}
