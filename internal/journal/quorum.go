package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/protocol"
)

const (
	// describeTimeout is short, since a bookie answers that from memory.
	describeTimeout = 2 * time.Second
	storeTimeout    = 5 * time.Second
	// maxUnanswered bounds what waits for a frozen member while the others answer.
	maxUnanswered = 64
)

var errLagging = errors.New("it is far behind with its answers")

// answer is one bookie's.
type answer[T any] struct {
	from  string
	value T
	err   error
}

// askEach calls bookies side by side, and yields their answers as they come. A call goes on when the caller
// has heard enough, so that a slower member gets its copy too.
func askEach[T any](ctx context.Context, s *Store, ids []string, timeout time.Duration, call func(context.Context, string) (T, error)) iter.Seq2[answer[T], error] {
	return func(yield func(answer[T], error) bool) {
		answers := make(chan answer[T], len(ids))
		for _, id := range ids {
			err := s.startCall(id, timeout, func(ctx context.Context) {
				value, err := call(ctx, id)
				answers <- answer[T]{id, value, err}
			})
			if err != nil {
				answers <- answer[T]{from: id, err: err}
			}
		}
		for range ids {
			select {
			case next := <-answers:
				if !yield(next, next.err) {
					return
				}
			case <-ctx.Done():
				yield(answer[T]{from: "the caller"}, ctx.Err())
				return
			}
		}
	}
}

func (s *Store) startCall(id string, timeout time.Duration, call func(context.Context)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	} else if s.unanswered[id] == maxUnanswered {
		return errLagging
	}
	s.unanswered[id]++
	s.calls.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, timeout)
		defer cancel()
		call(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unanswered[id]--
	})
	return nil
}

// storeOn returns once a quorum has synced the request's entries. Its result is the index
// before which every bookie of that quorum vouches for every transaction.
func (s *Store) storeOn(ctx context.Context, bookies ensemble, request *bookiev1.StoreJournalRequest) (completeBefore int64, _ error) {
	store := func(ctx context.Context, id string) (*bookiev1.StoreJournalResponse, error) {
		return s.config.Bookies.Store(ctx, id, request)
	}
	rounds := []struct {
		asked  []protocol.Member
		quorum int
	}{{bookies.members, bookies.ackQuorum()}, {bookies.standbys, bookies.standbyQuorum()}}
	acks := 0
	completeBefore = math.MaxInt64
	var failures error
	for _, round := range rounds {
		for answer, err := range askEach(ctx, s, idsOf(round.asked), storeTimeout, store) {
			switch {
			case errors.Is(err, ErrPositionTaken):
				return 0, s.halt(ctx, fmt.Sprintf("bookie %s holds other changes at the positions that it gives out", answer.from))
			case err != nil:
				failures = protocol.Blame(failures, answer.from, err)
			default:
				completeBefore = min(completeBefore, answer.value.CompleteBefore)
				if acks++; acks == round.quorum {
					return completeBefore, nil
				}
			}
		}
		if ctx.Err() != nil {
			return 0, ctx.Err()
		} else if s.ctx.Err() != nil {
			return 0, context.Cause(s.ctx)
		}
	}
	// The causes are not wrapped, or a bookie's missing record would pass for the caller's own.
	return 0, fmt.Errorf("%w: a change to the metadata needs %d of the journal's bookies, and %d took it (%s); "+
		"start the others, or if they are gone for good, name them in `ledgerctl metadata restore --force --without`",
		protocol.ErrTooFewBookies, bookies.ackQuorum(), acks, fmt.Sprint(failures))
}
