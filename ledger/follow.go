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
	longPollWait = 10 * time.Second
	// followRetry paces polls of a bookie, or of the metadata store, that fails.
	followRetry = 250 * time.Millisecond
)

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

// readLAC asks until the answers overlap every ack quorum, and settles for fewer
// only when the others have failed.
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
		if a := <-answers; a.err != nil {
			causes = protocol.Blame(causes, ensemble[a.position].ID, a.err)
		} else if heard |= fencing.Slot(a.position); cluster.QuorumOf(record.Quorum).Covered(heard) {
			break
		}
	}
	if heard == 0 {
		return fmt.Errorf("%w: no bookie of ledger %d answered: %w", ErrUnavailable, r.ledger.ID, causes)
	}
	return nil
}

// Follow returns the next batch of entries from first, waiting for the writer to
// confirm it. It returns io.EOF once the ledger is closed before first. It waits
// out failed bookies and metadata outages for as long as ctx allows.
func (r *Reader) Follow(ctx context.Context, first int64) ([]Entry, error) {
	for {
		record, confirmed := r.view()
		switch {
		case first <= confirmed:
			return r.Read(ctx, first, confirmed)
		case record.State == protocol.Closed:
			return nil, io.EOF
		}
		if err := r.awaitNews(ctx, record, confirmed); err != nil {
			return nil, err
		}
	}
}

// awaitNews returns once the LAC passes known, or the record may have changed.
func (r *Reader) awaitNews(ctx context.Context, record *recordsv1.Ledger, known int64) error {
	polls, cancel := context.WithCancel(ctx)
	defer cancel()
	ensemble := protocol.Ensemble(protocol.LastFragment(record))
	news := make(chan error, len(ensemble)+1)
	for _, member := range ensemble {
		go func() {
			for polls.Err() == nil {
				if lac, err := r.askLAC(polls, member, known, longPollWait); lac > known {
					news <- nil
					return
				} else if err != nil {
					_ = background.Pause(polls, followRetry)
				}
			}
		}()
	}
	go func() { news <- r.awaitRecordChange(polls, record) }()
	select {
	case err := <-news:
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-r.client.ctx.Done():
		return ErrClientClosed
	}
}

// awaitRecordChange keeps one watch from call to call, so that following a busy
// ledger costs the metadata store nothing.
func (r *Reader) awaitRecordChange(ctx context.Context, seen *recordsv1.Ledger) error {
	r.mu.Lock()
	changed, current := r.changed, r.record
	r.mu.Unlock()
	if current != seen {
		return nil // another call has read it since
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
