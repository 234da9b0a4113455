package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc/local"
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
	answers := make(chan answer, len(check.Ensemble))
	var asked fencing.Slots
	unasked := w.client.cheapestFirst(check.Ensemble)
	askNext := func() {
		position := unasked[0]
		unasked = unasked[1:]
		asked |= fencing.Slot(position)
		w.client.peer(check.Ensemble[position].ID).askFence(check.Question(w.ledger, position), func(unfenced bool) {
			answers <- answer{position, unfenced}
		})
	}
	// Only as many are asked as are needed, unless one of those is slow or does not say "not fenced".
	for !check.Suffices(asked) {
		askNext()
	}
	hedge, timeout := time.After(w.client.options.HedgeDelay), time.After(fenceCheckTimeout)
	for {
		select {
		case next := <-answers:
			check.Answered(next.position, next.unfenced)
			if done, unfenced := check.Done(); done {
				return unfenced
			}
			if next.unfenced {
				continue
			}
		case <-timeout:
			return false
		case <-hedge:
		}
		for len(unasked) > 0 {
			askNext()
		}
	}
}

// cheapestFirst returns an ensemble's slots, with that of a bookie in this process first and those of suspected ones last.
func (c *Client) cheapestFirst(ensemble []protocol.Member) []int {
	var likely, unlikely []int
	for position, member := range ensemble {
		switch {
		case c.peer(member.ID).suspected():
			unlikely = append(unlikely, position)
		case local.Reaches(c.clusterID, member.ID):
			likely = slices.Insert(likely, 0, position)
		default:
			likely = append(likely, position)
		}
	}
	return append(likely, unlikely...)
}
