package tails

import (
	"context"
	"time"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
)

// Release asks a tail's holder to close the tail and move it into the chain, and waits a short
// while for that. The caller must read the head to find out whether it happened.
func (t *Table) Release(ctx context.Context, tail *recordsv1.Tail) { t.release(ctx, tail, false) }

// Truncated tells a tail's holder that about so many bytes at its start are no longer needed. Only a closed
// ledger can be trimmed, so the holder closes it: at once for many bytes, and otherwise after a delay.
func (t *Table) Truncated(ctx context.Context, tail *recordsv1.Tail, bytes int64) {
	t.release(ctx, tail, bytes < releaseBytes)
}

func (t *Table) release(ctx context.Context, tail *recordsv1.Tail, later bool) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	if h := t.find(tail); h != nil {
		h.askRelease(ctx, later)
	} else if peer, ok := t.peer(t.calls, tail); ok {
		request := &gatewayv1.ReleaseTailRequest{LedgerId: tail.LedgerId, LedgerIdentity: tail.LedgerIdentity, Later: later}
		_ = t.monitor.Run(ctx, tail.Holder, func(ctx context.Context) error {
			_, err := peer.ReleaseTail(ctx, request)
			return err
		})
	}
}

// askRelease has the tail closed and waits until it is dropped or, if later is set, starts a timer for that.
func (h *Held) askRelease(ctx context.Context, later bool) {
	if later {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.releaseTimer == nil {
			h.releaseTimer = time.AfterFunc(releaseDelay, h.release)
		}
		return
	}
	h.release()
	select {
	case <-h.dropped:
	case <-ctx.Done():
	}
}
