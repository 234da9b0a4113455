package tails

import (
	"context"
	"sync"
	"time"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/internal/chain/ledgerapi"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
)

// Held is a tail that this gateway writes. It has what other gateways may ask about that tail.
type Held struct {
	table   *Table
	writer  ledgerapi.Writer
	release func()
	dropped chan struct{}

	mu    sync.Mutex
	state State
	// poll creates advanced in order to wait on it. Advance closes it and sets it to nil.
	advanced chan struct{}
	// releaseTimer is set once someone has asked for the tail to be closed after a delay.
	releaseTimer *time.Timer
}

// Hold starts to answer for a ledger. Call it before the ledger is linked, so that whoever finds the tail
// also finds its holder. release is called when someone asks for the tail to be closed. It must
// not block, and should lead to the tail being closed, moved into the chain and dropped.
func (t *Table) Hold(writer ledgerapi.Writer, release func()) *Held {
	h := &Held{table: t, writer: writer, release: release, dropped: make(chan struct{}), state: Empty}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held[writer.Ref()] = h
	return h
}

// Advance publishes how much of the tail is durable. Call it before acknowledging a write
// to its client, so that a read which follows the acknowledgement sees the write.
func (h *Held) Advance(state State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state = state
	if h.advanced != nil {
		close(h.advanced)
		h.advanced = nil
	}
}

// Drop stops answering for the ledger. Call it exactly once.
func (h *Held) Drop() {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	delete(h.table.held, h.writer.Ref())
	close(h.dropped)

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.releaseTimer != nil {
		h.releaseTimer.Stop()
	}
}

// find returns the tail if this gateway holds it, and otherwise nil.
func (t *Table) find(ledger ledgerref.Pointer) *Held {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.held[ledgerref.In(ledger)]
}

// answer answers a question about the tail, whichever gateway asks it. It reports false as poll does.
func (h *Held) answer(ctx context.Context, question *gatewayv1.TailRequest) (answer Answer, held bool) {
	answer.State, held = h.poll(ctx, question.KnownEntry)
	answer.Unfenced = held && question.CheckFence && h.writer.IsUnfenced(ctx)
	return answer, held
}

// poll returns the tail's state. If knownEntry is set, it first waits up to quietTime for
// an entry after that one. It reports false if the tail is dropped or ctx ends meanwhile.
func (h *Held) poll(ctx context.Context, knownEntry *int64) (state State, held bool) {
	h.mu.Lock()
	state = h.state
	if knownEntry == nil || state.LastEntry > *knownEntry {
		h.mu.Unlock()
		return state, true
	}
	if h.advanced == nil {
		h.advanced = make(chan struct{})
	}
	advanced := h.advanced
	h.mu.Unlock()

	select {
	case <-advanced:
	case <-time.After(quietTime):
	case <-h.dropped:
		return state, false
	case <-ctx.Done():
		return state, false
	}
	return h.poll(ctx, nil)
}
