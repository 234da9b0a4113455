package tails

import (
	"context"
	"time"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// Release gives the tail's holder a short while to close and record it. Only the
// head shows whether it did.
func (t *Table) Release(ctx context.Context, tail *recordsv1.Tail) { t.release(ctx, tail, false) }

// Truncated tells the holder that about so many bytes of the tail are no longer
// needed. Only a closed ledger can be trimmed.
func (t *Table) Truncated(ctx context.Context, tail *recordsv1.Tail, bytes int64) {
	t.release(ctx, tail, bytes < releaseBytes)
}

func (t *Table) release(ctx context.Context, tail *recordsv1.Tail, later bool) {
	ctx, cancel := context.WithTimeout(ctx, holderTimeout)
	defer cancel()
	if h := t.find(tail); h != nil {
		h.askRelease(ctx, later)
	} else if peer, ok := t.peer(t.calls, tail); ok {
		_, _ = peer.ReleaseTail(ctx, &gatewayv1.ReleaseTailRequest{LedgerId: tail.LedgerId, LedgerIdentity: tail.LedgerIdentity, Later: later})
	}
}

func (h *Held) askRelease(ctx context.Context, later bool) {
	if later {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.due == nil {
			h.due = time.AfterFunc(releaseDelay, h.release)
		}
		return
	}
	h.release()
	select {
	case <-h.dropped:
	case <-ctx.Done():
	}
}
