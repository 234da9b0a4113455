package storageledger

import (
	"context"
	"time"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/receipts"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
)

// holderTimeout is how long a holder may take to answer before it loses the tail.
const holderTimeout = 2 * time.Second

// ending is what a closed tail ledger adds to its segment.
type ending struct {
	// TailState ends at the last complete write. The ledger may go on past it.
	TailState
	writers *receipts.Table
}

// HeldTail answers another gateway's AskHolder. It reports false unless this
// Store writes that ledger.
func (s *Store) HeldTail(segment, ledger uint64) (TailState, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.holders[segment]; h != nil && h.tail != nil && h.tail.writer.ID() == ledger {
		return h.tail.acknowledged, true
	}
	return TailState{}, false
}

func (s *Store) askHolder(ctx context.Context, h head) (TailState, bool) {
	state, held := s.HeldTail(h.id, h.Tail.LedgerId)
	if held || h.Tail.Holder == s.config.Address || s.config.AskHolder == nil {
		return state, held
	}
	ctx, cancel := context.WithTimeout(ctx, holderTimeout)
	defer cancel()
	state, err := s.config.AskHolder(ctx, h.Tail.Holder, h.id, h.Tail.LedgerId)
	return state, err == nil
}

// measureTail returns a head and a tail state that together cover every byte
// acknowledged before h was read. Only the holder of the ledger that h names can
// have acknowledged any past its chain; if it is silent, the ledger is recovered.
func (s *Store) measureTail(ctx context.Context, h head) (head, TailState, error) {
	if h.Tail == nil {
		return h, TailState{}, nil
	}
	if state, held := s.askHolder(ctx, h); held {
		return h, state, nil
	}
	h, err := s.settleTail(ctx, h)
	return h, TailState{}, err
}

// settleTail fences and closes h's tail, and returns a head whose chain has it.
func (s *Store) settleTail(ctx context.Context, h head) (head, error) {
	end, err := s.recoverTail(ctx, h)
	if err == nil {
		return s.recordTail(ctx, h, end)
	}
	if latest, readErr := s.readHead(ctx, h.Name, h.id); readErr == nil && latest.Tail.GetLedgerId() != h.Tail.LedgerId {
		return latest, nil
	}
	return h, err
}

// recoverTail closes the ledger, and replays its last entries' headers.
func (s *Store) recoverTail(ctx context.Context, h head) (ending, error) {
	end := ending{TailState: TailState{LastEntry: -1}, writers: receipts.NewTable(h.Writers)}
	reader, err := s.config.Ledgers.Recover(ctx, h.Tail.LedgerId)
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

func readHeaders(ctx context.Context, reader *ledger.Reader, first int64, visit func(*recordsv1.SegmentEntryHeader)) error {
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
	ledgerID := h.Tail.LedgerId
	return s.updateHead(ctx, h.Name, h.id, func(h head) ([]metadata.Op, error) {
		if h.Tail.GetLedgerId() != ledgerID {
			return nil, errUnchanged
		}
		h.Tail, h.Writers = nil, end.writers.Record()
		link := &recordsv1.Link{
			Length: end.Length, ClosedUnixMs: time.Now().UnixMilli(),
			Target: &recordsv1.Link_Extent{Extent: &recordsv1.Extent{LedgerId: ledgerID}},
		}
		if end.Length > 0 {
			links, ops, err := s.pages.Append(ctx, h.Chain, link)
			h.Chain = links
			return ops, err
		}
		intentID, err := s.ids.Next(ctx)
		intent := newIntent(h.id)
		intent.Kind = &recordsv1.Intent_Deletion{Deletion: &recordsv1.Deletion{Links: []*recordsv1.Link{link}}}
		return []metadata.Op{metadata.Create(cluster.Intents.Path(intentID), cluster.Encode(intent))}, err
	})
}

func newIntent(segment uint64) *recordsv1.Intent {
	return &recordsv1.Intent{FormatVersion: cluster.FormatVersion, SegmentId: segment, CreatedUnixMs: time.Now().UnixMilli()}
}
