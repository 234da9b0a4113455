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
	// describeTimeout is short, since a bookie answers Describe from memory.
	describeTimeout = 2 * time.Second
	storeTimeout    = 5 * time.Second
	// maxUnanswered limits the calls in flight to one bookie. Without it, calls to a frozen bookie would pile
	// up while the others keep making a quorum.
	maxUnanswered = 64
)

var errLagging = errors.New("it is far behind with its answers")

// answer is the result of a call to the bookie whose id is from.
type answer[T any] struct {
	from  string
	value T
	err   error
}

// askEach calls the bookies concurrently, and yields their answers as they arrive. The remaining calls keep
// running after the caller stops iterating, so that a slower member still gets its copy.
func askEach[T any](ctx context.Context, s *Store, ids []string, timeout time.Duration,
	call func(context.Context, string) (T, error),
) iter.Seq2[answer[T], error] {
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

// startCall runs call in a goroutine, under the Store's context and not the caller's. It refuses if the Store
// has stopped, or if the bookie has too many calls in flight.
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

// storeOn returns once a quorum has synced the request's entries. It asks the members first, and the standbys
// only if too few members succeed. It returns the lowest CompleteBefore in the quorum's answers: every
// transaction of the generation below that index is on a quorum. For a snapshot's entries the index means
// nothing.
func (s *Store) storeOn(ctx context.Context, bookies ensemble, request *bookiev1.StoreJournalRequest) (int64, error) {
	store := func(ctx context.Context, id string) (*bookiev1.StoreJournalResponse, error) {
		return s.config.Bookies.Store(ctx, id, request)
	}
	rounds := []struct {
		asked  []protocol.Member
		quorum int
	}{
		{bookies.members, bookies.ackQuorum()},
		{bookies.standbys, bookies.standbyQuorum()},
	}

	acks := 0 // The members' acks count in the standbys' round too.
	completeBefore := int64(math.MaxInt64)
	var failures error
	for _, round := range rounds {
		for answer, err := range askEach(ctx, s, idsOf(round.asked), storeTimeout, store) {
			switch {
			case errors.Is(err, ErrPositionTaken):
				return 0, s.halt(ctx, fmt.Sprintf("bookie %s holds other changes at the positions that it gives out", answer.from))
			case err != nil:
				failures = protocol.AddCause(failures, answer.from, err)
			default:
				completeBefore = min(completeBefore, answer.value.CompleteBefore)
				acks++
				if acks == round.quorum {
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

	// The failures are included as text and not wrapped. One may be a metadata.ErrNotFound from looking up a
	// bookie's address, which the caller would take to mean that its own record is missing.
	return 0, fmt.Errorf("%w: a change to the metadata needs %d of the journal's bookies, and %d took it (%s); "+
		"start the others, or if they are gone for good, name them in `ledgerctl metadata restore --force --without`",
		protocol.ErrTooFewBookies, bookies.ackQuorum(), acks, fmt.Sprint(failures))
}
