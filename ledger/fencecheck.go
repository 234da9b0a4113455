package ledger

import (
	"context"
	"time"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
)

// fenceCheckTimeout is short, because a caller that gets no answer can still ask the metadata store.
const fenceCheckTimeout = time.Second

// IsUnfenced reports whether the ledger was neither fenced nor closed when the call began. An idle writer has no
// other way to know. It asks the bookies, writes nothing, and needs no metadata store.
//
// False proves nothing. It is also the answer during an ensemble change, or if too few bookies answer in time.
func (w *Writer) IsUnfenced(ctx context.Context) bool {
	unfenced, _ := w.fenceChecks.Do(ctx, w.checkFence)
	return unfenced
}

func (w *Writer) checkFence() bool {
	w.mu.Lock()
	check := w.state.CheckFence()
	w.mu.Unlock()
	if check == nil {
		return false
	}

	type answer struct {
		position int
		unfenced bool
	}
	ctx, cancel := context.WithTimeout(w.ctx, fenceCheckTimeout)
	defer cancel()
	answers := make(chan answer, len(check.Ensemble))
	for position, member := range check.Ensemble {
		request := check.Request(w.ledger, position)
		go func() {
			response, _ := call(ctx, w.client.peer(member.ID), 0, bookiev1.BookieServiceClient.CheckFence, request)
			answers <- answer{position, response.GetUnfenced()}
		}()
	}
	for {
		next := <-answers
		check.Answered(next.position, next.unfenced)
		if done, unfenced := check.Done(); done {
			return unfenced
		}
	}
}
