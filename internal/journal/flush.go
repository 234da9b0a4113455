package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
)

// markersKept is how many transactions pass between two deletions of markers.
const markersKept = 128

// transaction is an encoded JournalEntry.
type transaction struct {
	Position
	data []byte
}

// transactionOf adds to a marker's data which transaction it follows, so that a replay can tell it from one that
// follows a change which a rollback undid. Encodings that are joined decode as one message.
func transactionOf(m marker, data []byte) transaction {
	link := cluster.Encode(&recordsv1.JournalEntry{FormatVersion: cluster.Format2, PreviousToken: m.previous})
	return transaction{m.Position, slices.Concat(data, link)}
}

func (s *Store) firstUnstored() Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unstored
}

func (s *Store) isStored(p Position) bool { return p.Before(s.firstUnstored()) }

func (s *Store) advanceUnstored(p Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unstored.Before(p) {
		s.unstored = p
	}
}

// flushOwn returns once a quorum holds a transaction that this Store has committed, and all before it.
func (s *Store) flushOwn(ctx context.Context, own marker, data []byte) error {
	s.mu.Lock()
	if s.seen.Position == (Position{own.Generation, own.Index - 1}) {
		own.previous = s.seen.token
	}
	// Otherwise it takes a listing of the markers to find the one before.
	if own.isLinked() {
		s.committed[own.Position] = transactionOf(own, data).data
	}
	s.mu.Unlock()
	s.noteSeen(own)
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.committed, own.Position)
	}()
	if err := s.flush(ctx, own.Position); err != nil {
		return err
	}
	if own.Index%markersKept == markersKept-1 {
		// A failure is harmless, since the next deletion covers these markers too.
		_ = deleteMarkers(ctx, s.Store, own.Position)
	}
	return nil
}

// flushAll returns once a quorum holds every transaction that the metadata store has shown to this Store.
func (s *Store) flushAll(ctx context.Context) error {
	_, err := s.flushListed(ctx)
	return err
}

// flushListed is flushAll that also returns the last of those transactions.
func (s *Store) flushListed(ctx context.Context) (Position, error) {
	markers, err := listMarkers(ctx, s.Store, s.config.Era)
	if err != nil || len(markers) == 0 {
		return Position{}, err
	}
	last := markers[len(markers)-1]
	s.noteSeen(last)
	return last.Position, s.flush(ctx, last.Position)
}

// flush lets one caller at a time talk to the bookies, for all who wait.
func (s *Store) flush(ctx context.Context, target Position) error {
	if s.isStored(target) {
		return nil
	}
	err := s.flushing.do(ctx, func() error {
		err := s.storeUpTo(ctx, target)
		if ctx.Err() == nil {
			s.stalled.Store(err != nil)
		}
		return err
	})
	if s.isStored(target) {
		return nil
	}
	return err
}

// storeUpTo first sends only the newest transactions. As a rule, those who committed the earlier ones have sent
// them already, and the bookies say so.
func (s *Store) storeUpTo(ctx context.Context, target Position) error {
	if s.isStored(target) {
		return nil
	}
	// Nothing may reach the bookies from metadata that was not checked.
	if err := s.Check(ctx); err != nil {
		return err
	}
	if err := s.send(ctx, s.ownTransactions()); err != nil || s.isStored(target) {
		return err
	}

	markers, err := listMarkers(ctx, s.Store, s.config.Era)
	if err != nil {
		return err
	}
	if len(markers) > 0 {
		s.skipDeleted(markers[0])
	}
	pending := func() []marker {
		markers = slices.DeleteFunc(markers, func(m marker) bool { return s.isStored(m.Position) })
		return markers
	}
	if n := len(pending()); n > 1 && markers[n-1].Generation == s.firstUnstored().Generation {
		if err := s.sendMarkers(ctx, markers[n-1:]); err != nil {
			return err
		}
	}
	for len(pending()) > 0 && !s.isStored(target) {
		if markers[0].Generation > s.firstUnstored().Generation {
			s.skipDeleted(markers[0])
			continue
		}
		if markers[0].Position != s.firstUnstored() {
			return s.halt(ctx, fmt.Sprintf("its change %v is missing", s.firstUnstored()))
		}
		n := 1
		for n < min(len(markers), cluster.ParallelReads) && markers[n].Generation == markers[0].Generation {
			n++
		}
		if err := s.sendMarkers(ctx, markers[:n]); err != nil {
			return err
		}
	}
	if !s.isStored(target) {
		return s.halt(ctx, fmt.Sprintf("its change %v is missing", target))
	}
	return nil
}

// skipDeleted takes the first marker that is left of a generation, once all earlier generations are stored.
// Whatever precedes it is stored. If any does, so is the marker itself, since a deletion leaves the newest that is.
func (s *Store) skipDeleted(first marker) {
	if first.Index > 0 {
		first.Index++
	}
	s.advanceUnstored(first.Position)
}

// ownTransactions returns, in order, those that wait and whose earlier generations are stored.
func (s *Store) ownTransactions() (own []transaction) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range slices.SortedFunc(maps.Keys(s.committed), Position.Compare) {
		if p.Generation == s.unstored.Generation && !p.Before(s.unstored) {
			own = append(own, transaction{p, s.committed[p]})
		}
	}
	return own
}

// sendMarkers reads markers of one generation, and sends their transactions.
func (s *Store) sendMarkers(ctx context.Context, markers []marker) error {
	transactions, gone := make([]transaction, len(markers)), make([]bool, len(markers))
	var reads errgroup.Group
	for i, m := range markers {
		reads.Go(func() error {
			node, err := s.Store.Get(ctx, m.path())
			transactions[i] = transactionOf(m, node.Data)
			if gone[i] = errors.Is(err, metadata.ErrNotFound); gone[i] {
				return nil
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}
	// A marker that is gone was stored, unless a rollback took it.
	if err := s.Check(ctx); err != nil {
		return err
	}
	for i, m := range markers {
		if gone[i] {
			s.advanceUnstored(Position{m.Generation, m.Index + 1})
		}
	}
	return s.send(ctx, slices.DeleteFunc(transactions, func(t transaction) bool { return s.isStored(t.Position) }))
}

// send takes ascending transactions of the generation that the first unstored position is in.
func (s *Store) send(ctx context.Context, transactions []transaction) error {
	for len(transactions) > 0 {
		request := &bookiev1.StoreJournalRequest{Generation: transactions[0].Generation, StoredBefore: s.firstUnstored().Index}
		for size := 0; len(transactions) > 0 && size < rpc.FrameBytes; transactions = transactions[1:] {
			request.Entries = append(request.Entries, &bookiev1.IndexedEntry{Index: transactions[0].Index, Data: transactions[0].data})
			size += len(transactions[0].data)
		}
		bookies, err := s.ensembleOf(ctx, request.Generation)
		if errors.Is(err, metadata.ErrNotFound) {
			s.advanceUnstored(Position{Generation: request.Generation + 1})
			return nil
		} else if err != nil {
			return err
		}
		completeBefore, err := s.storeOn(ctx, bookies, request)
		if err != nil {
			return err
		}
		s.advanceUnstored(Position{request.Generation, completeBefore})
	}
	return nil
}

// ensembleOf fails with metadata.ErrNotFound for a generation that is stored to its end, and whose directory is deleted.
func (s *Store) ensembleOf(ctx context.Context, generation uint64) (ensemble, error) {
	record := s.state.Load().Journal
	if record.GetGeneration() == generation {
		return ensembleOf(record), nil
	}
	record = &recordsv1.Journal{}
	_, err := cluster.Get(ctx, s.Store, directoryOf(generation), record)
	// A rollback could have taken the directory too.
	if checkErr := s.Check(ctx); checkErr != nil {
		return ensemble{}, checkErr
	}
	return ensembleOf(record), err
}
