package ledger

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// longPollWait is how long a bookie may hold a request for the LAC before it answers that nothing is new.
	longPollWait = 10 * time.Second
	// followRetry is the pause before a failed long poll or metadata watch is tried again.
	followRetry = 250 * time.Millisecond
)

// askLAC asks one bookie for its LAC, and advances the reader to it. The bookie waits up to wait for its LAC to
// pass known.
func (r *Reader) askLAC(ctx context.Context, member protocol.Member, known int64, wait time.Duration) (int64, error) {
	response, err := call(ctx, r.client.peer(member.ID), wait, bookiev1.BookieServiceClient.ReadLac, &bookiev1.ReadLacRequest{
		LedgerId: r.ledger.ID, LedgerIdentity: r.ledger.Identity, Incarnation: member.Incarnation,
		KnownLac: known, WaitMs: uint32(wait.Milliseconds()),
	})
	if err != nil {
		return -1, err
	}
	r.Advance(response.Lac)
	return response.Lac, nil
}

// readLAC asks all members of the last fragment for their LAC, and advances the reader to the highest. It
// returns once the members that have answered overlap every ack quorum. If too many fail for that, one answer
// is enough, since a low LAC only makes the reader trail the writer.
func (r *Reader) readLAC(ctx context.Context, record *recordsv1.Ledger) error {
	type answer struct {
		position int
		err      error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ensemble := protocol.Ensemble(protocol.LastFragment(record))
	answers := make(chan answer, len(ensemble))
	for position, member := range ensemble {
		go func() {
			_, err := r.askLAC(ctx, member, -1, 0)
			answers <- answer{position, err}
		}()
	}

	var heard fencing.Slots
	var causes error
	for range ensemble {
		a := <-answers
		if a.err != nil {
			causes = protocol.AddCause(causes, ensemble[a.position].ID, a.err)
			continue
		}
		heard |= fencing.Slot(a.position)
		if cluster.QuorumOf(record.Quorum).Covered(heard) {
			break
		}
	}
	if heard == 0 {
		return fmt.Errorf("%w: no bookie of ledger %d answered: %w", ErrUnavailable, r.ledger.ID, causes)
	}
	return nil
}

// Follow is Read for a ledger that may still be growing: it waits until entry first is confirmed, and returns
// a batch that starts there. It returns io.EOF once the ledger is closed with its last entry before first.
// The wait outlasts failed bookies and metadata outages for as long as ctx allows, but the read that follows
// can fail as Read does.
func (r *Reader) Follow(ctx context.Context, first int64) ([]Entry, error) {
	for {
		record, confirmed := r.current()
		switch {
		case first <= confirmed:
			return r.Read(ctx, first, confirmed)
		case record.State == protocol.Closed:
			return nil, io.EOF
		}
		if err := r.awaitProgress(ctx, record, confirmed); err != nil {
			return nil, err
		}
	}
}

// awaitProgress long-polls every member of the last fragment, and watches the ledger's record. It returns once
// a bookie's LAC passes known, or the record may have changed.
func (r *Reader) awaitProgress(ctx context.Context, record *recordsv1.Ledger, known int64) error {
	polls, cancel := context.WithCancel(ctx)
	defer cancel()
	ensemble := protocol.Ensemble(protocol.LastFragment(record))
	progress := make(chan error, len(ensemble)+1)
	for _, member := range ensemble {
		go func() {
			for polls.Err() == nil {
				lac, err := r.askLAC(polls, member, known, longPollWait)
				if lac > known {
					progress <- nil
					return
				}
				if err != nil {
					_ = background.Pause(polls, followRetry)
				}
			}
		}()
	}
	go func() { progress <- r.awaitRecordChange(polls, record) }()

	select {
	case err := <-progress:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.client.ctx.Done():
		return ErrClientClosed
	}
}

// awaitRecordChange waits until the ledger's record may differ from seen, and reads it again. The reader
// keeps its watch from call to call, so following a busy ledger puts no load on the metadata store. The first
// call has no watch to wait on: it sets one, reads the record and returns.
func (r *Reader) awaitRecordChange(ctx context.Context, seen *recordsv1.Ledger) error {
	r.mu.Lock()
	changed, current := r.changed, r.record
	r.mu.Unlock()
	if current != seen {
		return nil // a concurrent call has already read the record again
	}
	if changed != nil {
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	changed, err := r.client.store.Watch(ctx, cluster.Ledgers.Path(r.ledger.ID))
	if err == nil {
		err = r.refresh(ctx)
	}
	if errors.Is(err, metadata.ErrUnavailable) {
		_ = background.Pause(ctx, followRetry)
		return nil
	}
	if err == nil {
		r.mu.Lock()
		r.changed = changed
		r.mu.Unlock()
	}
	return err
}
