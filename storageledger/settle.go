package storageledger

import (
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/catalog"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/chain/receipts"
	"github.com/daybook-storage/daybook/internal/chain/tails"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// ending is what a closed tail ledger adds to its segment.
type ending struct {
	// State ends at the last complete write. The ledger may go on past it.
	tails.State
	writers *receipts.Table
}

// measureTail returns a head and a tail state that together cover every byte
// acknowledged before h was read. Only the holder of the ledger that h names can
// have acknowledged any past its chain; if it is silent, the ledger is recovered.
func (s *Store) measureTail(ctx context.Context, h head) (_ head, _ tails.State, err error) {
	// A later tail matters only if the start offset is in it already.
	for more := h.Tail != nil; more; more = err == nil && h.Tail != nil && h.StartOffset > h.chainEnd() {
		if state, held := s.tails.Ask(ctx, h.Tail); held {
			return h, state, nil
		}
		h, err = s.settleTail(ctx, h)
	}
	return h, tails.Empty, err
}

// closeTail moves h's tail into the chain: through its holder, or else by fencing.
func (s *Store) closeTail(ctx context.Context, h head) error {
	s.tails.Release(ctx, h.Tail)
	// A tail never comes back, so any later head without it will do, and spares a barrier.
	if later, err := s.heads.Peek(ctx, h.id); err == nil && later.Version > h.version && headOf(later).tailLedger() != h.tailLedger() {
		return nil
	}
	latest, err := s.readHead(ctx, h.Name, h.id)
	if err == nil && latest.tailLedger() == h.tailLedger() {
		_, err = s.settleTail(ctx, latest)
	}
	return err
}

// settleTail fences and closes h's tail, and returns a head whose chain has it.
func (s *Store) settleTail(ctx context.Context, h head) (head, error) {
	end, err := s.recoverTail(ctx, h)
	if err == nil {
		return s.recordTail(ctx, h, end)
	}
	// The ledger may be gone for a good reason, which only the latest head shows.
	latest, readErr := s.readHead(ctx, h.Name, h.id)
	if readErr == nil && latest.tailLedger() == h.tailLedger() {
		return h, err
	}
	return latest, readErr
}

// recoverTail closes the ledger, and replays its last entries' headers.
func (s *Store) recoverTail(ctx context.Context, h head) (ending, error) {
	end := ending{State: tails.Empty, writers: receipts.NewTable(h.Writers)}
	reader, err := s.ledgers.Recover(ctx, h.tailLedger())
	if err != nil || reader.LastConfirmed() < 0 {
		return end, err
	}
	end.LastEntry = reader.LastConfirmed()
	var replayFrom int64
	err = readHeaders(ctx, reader, end.LastEntry, func(header *recordsv1.SegmentEntryHeader) {
		end.Length, replayFrom = header.CompleteLength, header.ReplayFrom
	})
	if err != nil {
		return end, err
	}
	err = readHeaders(ctx, reader, replayFrom, func(header *recordsv1.SegmentEntryHeader) {
		if header.Writers != nil {
			end.writers = receipts.NewTable(header.Writers)
		} else if header.Receipt != nil {
			end.writers.Add(header.WriterId, header.Receipt)
		}
	})
	return end, err
}

func readHeaders(ctx context.Context, reader ledgerapi.Reader, first int64, visit func(*recordsv1.SegmentEntryHeader)) error {
	for last := reader.LastConfirmed(); first <= last; {
		entries, err := reader.Read(ctx, first, last)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			header := &recordsv1.SegmentEntryHeader{}
			if err := cluster.Decode(entry.Header, header); err != nil {
				return err
			}
			visit(header)
		}
		first += int64(len(entries))
	}
	return nil
}

// recordTail moves h's closed tail into the chain, or marks it for deletion if
// it holds no complete write. Anyone may, since all find the same ending.
func (s *Store) recordTail(ctx context.Context, h head, end ending) (head, error) {
	closed := h.tailLedger()
	return s.updateHead(ctx, h.Name, h.id, func(h head) ([]metadata.Op, error) {
		if h.tailLedger() != closed {
			return nil, catalog.ErrUnchanged
		}
		h.Tail, h.Writers = nil, end.writers.Record()
		ops, err := s.extendChain(ctx, h, chain.Extent(closed, end.Length, time.Now().UnixMilli()))
		// A salvaged tail can end before the start offset, below which new writes would be hidden.
		if h.chainEnd() < h.StartOffset {
			h.ChainOffset = h.StartOffset
		}
		return ops, err
	})
}
