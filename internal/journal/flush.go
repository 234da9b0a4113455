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

// markerDeletionInterval is how many transactions pass between two deletions of stored markers.
const markerDeletionInterval = 128

// transaction is an encoded JournalEntry with its position, ready to be sent to the bookies.
type transaction struct {
	Position
	data []byte
}

// transactionOf adds the token of a marker's predecessor to the marker's data. With that token, a replay can
// recognise a transaction that was built on a change which a rollback undid. The data need not be decoded,
// because concatenated protobuf messages decode as one.
func transactionOf(m marker, data []byte) transaction {
	link := cluster.Encode(&recordsv1.JournalEntry{FormatVersion: cluster.Format2, PreviousToken: m.previous})
	return transaction{m.Position, slices.Concat(data, link)}
}

func (s *Store) firstUnstored() Position {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unstored
}

// isStored reports whether a quorum of bookies is known to hold the transaction at p, and all before it.
func (s *Store) isStored(p Position) bool { return p.Before(s.firstUnstored()) }

func (s *Store) advanceUnstored(p Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unstored.Before(p) {
		s.unstored = p
	}
}

// flushOwn returns once a quorum holds a transaction that this Store has just committed, and all before it.
// data is the content of the transaction's marker.
func (s *Store) flushOwn(ctx context.Context, own marker, data []byte) error {
	s.mu.Lock()
	if s.seen.Position == (Position{own.Generation, own.Index - 1}) {
		own.previous = s.seen.token
	}
	// A transaction whose predecessor is unknown cannot be sent from memory. storeUpTo then finds the
	// predecessor by listing the markers.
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
	if own.Index%markerDeletionInterval == markerDeletionInterval-1 {
		// A failure is harmless, since the next deletion covers these markers too.
		_ = deleteMarkers(ctx, s.Store, own.Position)
	}
	return nil
}

// flushAll returns once a quorum holds every transaction that this Store can see in the metadata store.
func (s *Store) flushAll(ctx context.Context) error {
	_, err := s.flushListed(ctx)
	return err
}

// flushListed does what flushAll does, and also returns the position of the last transaction.
func (s *Store) flushListed(ctx context.Context) (Position, error) {
	markers, err := listMarkers(ctx, s.Store, s.config.Era)
	if err != nil || len(markers) == 0 {
		return Position{}, err
	}
	last := markers[len(markers)-1]
	s.noteSeen(last)
	return last.Position, s.flush(ctx, last.Position)
}

// flush returns once a quorum holds every transaction up to and including target. One caller at a time talks
// to the bookies, and sends the transactions of the waiting callers along with its own.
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

// storeUpTo copies transactions to the bookies until target is stored. It tries the newest transactions
// first, because other clients have usually sent the earlier ones already, and the bookies' answers then say
// so. It halts the Store if a transaction is neither stored nor has a marker. The caller holds s.flushing.
func (s *Store) storeUpTo(ctx context.Context, target Position) error {
	if s.isStored(target) {
		return nil
	}
	// Nothing may reach the bookies from metadata that has not been checked for a rollback. Or else new changes
	// could take the positions of lost ones, and the journal would hold two histories.
	if err := s.Check(ctx); err != nil {
		return err
	}
	if err := s.send(ctx, s.ownTransactions()); err != nil || s.isStored(target) {
		return err
	}

	// This Store's own transactions were not enough. Try the newest marker alone.
	markers, err := listMarkers(ctx, s.Store, s.config.Era)
	if err != nil {
		return err
	}
	if len(markers) > 0 {
		s.skipDeleted(markers[0])
	}
	isStored := func(m marker) bool { return s.isStored(m.Position) }
	markers = slices.DeleteFunc(markers, isStored)
	if n := len(markers); n > 1 && markers[n-1].Generation == s.firstUnstored().Generation {
		if err := s.sendMarkers(ctx, markers[n-1:]); err != nil {
			return err
		}
	}

	// Send whatever the bookies still lack, oldest first.
	for {
		markers = slices.DeleteFunc(markers, isStored)
		if len(markers) == 0 || s.isStored(target) {
			break
		}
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

// skipDeleted advances s.unstored past the markers that have been deleted, since only stored ones are. first
// is the oldest remaining marker of its generation, and all earlier generations must be stored. If its index
// is above 0, first itself is stored too, because a deletion always stops at a marker that is stored.
func (s *Store) skipDeleted(first marker) {
	if first.Index > 0 {
		first.Index++
	}
	s.advanceUnstored(first.Position)
}

// ownTransactions returns, in order, the transactions in s.committed that can be sent now: those that are not
// yet stored, and belong to the generation of s.unstored.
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
	transactions := make([]transaction, len(markers))
	gone := make([]bool, len(markers))
	var reads errgroup.Group
	for i, m := range markers {
		reads.Go(func() error {
			node, err := s.Store.Get(ctx, m.path())
			transactions[i] = transactionOf(m, node.Data)
			gone[i] = errors.Is(err, metadata.ErrNotFound)
			if gone[i] {
				return nil
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return err
	}

	// A marker that is gone was deleted after being stored, unless a rollback removed it. Rule out a
	// rollback.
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

// send stores transactions on a quorum, and advances s.unstored as far as the bookies' answers allow. The
// transactions must be in ascending order, and in the generation of s.unstored.
func (s *Store) send(ctx context.Context, transactions []transaction) error {
	for len(transactions) > 0 {
		request := &bookiev1.StoreJournalRequest{Generation: transactions[0].Generation, StoredBefore: s.firstUnstored().Index}
		size := 0
		for len(transactions) > 0 && size < rpc.FrameBytes {
			next := transactions[0]
			transactions = transactions[1:]
			request.Entries = append(request.Entries, &bookiev1.IndexedEntry{Index: next.Index, Data: next.data})
			size += len(next.data)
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

// ensembleOf returns the bookies of a generation. It fails with metadata.ErrNotFound if the generation's
// directory has been deleted, which means that all its transactions are stored.
func (s *Store) ensembleOf(ctx context.Context, generation uint64) (ensemble, error) {
	record := s.state.Load().Journal
	if record.GetGeneration() == generation {
		return ensembleOf(record), nil
	}
	record = &recordsv1.Journal{}
	_, err := cluster.Get(ctx, s.Store, directoryOf(generation), record)
	// A rollback could also have removed the directory, or changed its record.
	if checkErr := s.Check(ctx); checkErr != nil {
		return ensemble{}, checkErr
	}
	return ensembleOf(record), err
}
