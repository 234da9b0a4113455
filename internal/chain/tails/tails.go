// Package tails lets any gateway deal with the open ledger of a segment or log
// through the gateway that writes it, which costs far less than a recovery.
// No answer is needed for safety: the ledger of a silent holder is fenced.
package tails

import (
	"context"
	"sync"
	"time"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// holderTimeout is how long a holder may take to answer before it loses the tail.
	holderTimeout = 2 * time.Second
	// quietTime is how long Await waits for news.
	quietTime = 10 * time.Second
	// A tail is closed, to free what is truncated of it, after releaseDelay or at releaseBytes.
	releaseDelay = 20 * time.Second
	releaseBytes = 32 << 20
)

// State is how much of a ledger is acknowledged.
type State struct {
	Length    int64
	LastEntry int64
}

// Empty is the State of a ledger without entries, and of no ledger.
var Empty = State{LastEntry: -1}

// Table is the ledgers that one gateway holds, and its way to the other gateways.
type Table struct {
	address string
	// Long polls have their own connections, whose streams they may use up.
	calls, polls *rpc.Pool

	mu   sync.Mutex
	held map[ledgerref.Ref]*Held
}

// NewTable is for the gateway at address. One without an address cannot be asked.
func NewTable(clusterID, address string, own auth.Credentials) *Table {
	return &Table{address: address, calls: rpc.NewPool(clusterID, own), polls: rpc.NewPool(clusterID, own), held: map[ledgerref.Ref]*Held{}}
}

// NewPrivateTable returns the Table of a program that is not a server, and closes it when ctx ends. It has no
// address, so no one can ask it. It has no credentials either, so to it the gateways of a secured cluster are silent.
func NewPrivateTable(ctx context.Context, clusterID string) *Table {
	t := NewTable(clusterID, "", auth.Credentials{})
	context.AfterFunc(ctx, t.Close)
	return t
}

// Tail is how a head names a ledger that this gateway writes.
func (t *Table) Tail(ledger ledgerref.Ref, epoch *recordsv1.Epoch) *recordsv1.Tail {
	return &recordsv1.Tail{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Holder: t.address, Epoch: epoch}
}

// Address is what a head names as the holder of this gateway's tails.
func (t *Table) Address() string { return t.address }

// Peers is the connections to other gateways.
func (t *Table) Peers() *rpc.Pool { return t.calls }

// Close ends the calls to other gateways.
func (t *Table) Close() {
	t.calls.Close()
	t.polls.Close()
}

// Held is one ledger of a Table.
type Held struct {
	table   *Table
	ledger  ledgerref.Ref
	release func()
	dropped chan struct{}

	mu    sync.Mutex
	state State
	// advanced is nil while no one waits.
	advanced chan struct{}
	// due is set once a later release is asked for.
	due *time.Timer
}

// Hold is called before the ledger is linked, so that no one who finds the link
// finds no holder. release asks for the ledger to be closed, recorded and
// dropped; it must not block.
func (t *Table) Hold(ledger ledgerref.Ref, release func()) *Held {
	h := &Held{table: t, ledger: ledger, release: release, dropped: make(chan struct{}), state: Empty}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.held[ledger] = h
	return h
}

// Advance must precede the acknowledgement of what it adds.
func (h *Held) Advance(state State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state = state; h.advanced != nil {
		close(h.advanced)
		h.advanced = nil
	}
}

// Drop is called once.
func (h *Held) Drop() {
	h.table.mu.Lock()
	defer h.table.mu.Unlock()
	delete(h.table.held, h.ledger)
	close(h.dropped)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.due != nil {
		h.due.Stop()
	}
}

func (t *Table) find(ledger ledgerref.Pointer) *Held {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.held[ledgerref.In(ledger)]
}

// poll returns the state, after waiting for it to pass known if that is set.
func (h *Held) poll(ctx context.Context, known *int64) (state State, held bool) {
	h.mu.Lock()
	state = h.state
	if known == nil || state.LastEntry > *known {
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

func (t *Table) peer(pool *rpc.Pool, tail *recordsv1.Tail) (gatewayv1.PeerServiceClient, bool) {
	if tail.Holder == t.address || tail.Holder == "" {
		return nil, false
	}
	conn, err := pool.Get(tail.Holder)
	return gatewayv1.NewPeerServiceClient(conn), err == nil
}

// Ask reports false unless the tail's holder answers that it holds it.
func (t *Table) Ask(ctx context.Context, tail *recordsv1.Tail) (State, bool) {
	return t.ask(ctx, tail, nil)
}

func (t *Table) ask(ctx context.Context, tail *recordsv1.Tail, known *int64) (State, bool) {
	if h := t.find(tail); h != nil {
		return h.poll(ctx, known)
	}
	pool, timeout := t.calls, holderTimeout
	if known != nil {
		pool, timeout = t.polls, quietTime+holderTimeout
	}
	peer, ok := t.peer(pool, tail)
	if !ok {
		return Empty, false
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, err := peer.Tail(ctx, &gatewayv1.TailRequest{LedgerId: tail.LedgerId, LedgerIdentity: tail.LedgerIdentity, KnownEntry: known})
	return State{Length: response.GetLength(), LastEntry: response.GetLastEntry()}, err == nil
}

// Await returns when the tail, which may be nil, grows past known, or after a
// quiet while. It reports false instead if the head must be read again: changed
// is closed, or the holder has gone.
func (t *Table) Await(ctx context.Context, changed <-chan struct{}, tail *recordsv1.Tail, known State) (State, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var quiet <-chan time.Time
	answer := make(chan *State, 1)
	if tail == nil {
		quiet = time.After(quietTime)
	} else {
		go func() {
			if state, held := t.ask(ctx, tail, &known.LastEntry); held {
				answer <- &state
			}
			close(answer)
		}()
	}
	select {
	case state := <-answer:
		if state != nil {
			return *state, true
		}
	case <-quiet:
		return known, true
	case <-changed:
	case <-ctx.Done():
	}
	return known, false
}
