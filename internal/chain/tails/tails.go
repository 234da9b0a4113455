// Package tails is how gateways talk to each other about tails. A tail is the open ledger of a segment or
// log, and its holder is the gateway that writes it. Only the holder knows how much of it is acknowledged.
// Another gateway can ask the holder for that, wait for more, or ask it to close the tail.
//
// All of this only saves work. If the holder does not answer, the caller recovers
// the ledger, which gives the same knowledge but fences the holder.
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
	// holderTimeout is how long a holder may take to answer. A caller that needs the
	// tail's length, or needs it closed, then recovers the tail.
	holderTimeout = 2 * time.Second
	// quietTime is how long Await waits for news. A follower then gets an empty reply, which the protos
	// promise at least every 15 seconds.
	quietTime = 10 * time.Second
	// A tail that is truncated in part is closed, so that the space can be freed. That happens
	// after releaseDelay, or at once if releaseBytes or more are truncated.
	releaseDelay = 20 * time.Second
	releaseBytes = 32 << 20
)

// State is how much of a ledger is acknowledged: Length bytes, in the entries up to LastEntry. A log goes by
// LastEntry, and leaves Length 0 for a tail that was recovered.
type State struct {
	Length    int64
	LastEntry int64
}

// Empty is the State of a ledger without entries, and of no ledger.
var Empty = State{LastEntry: -1}

// Table has the tails that one gateway holds, and its connections to the other gateways. It is safe for concurrent use.
type Table struct {
	address string
	// Followers' long polls have connections of their own. Many followers can use up
	// a connection's streams, and that must not hold up the short calls.
	calls, polls *rpc.Pool

	mu   sync.Mutex
	held map[ledgerref.Ref]*Held
}

// NewTable returns the Table of the gateway at address. own is that gateway's credentials.
func NewTable(clusterID, address string, own auth.Credentials) *Table {
	return &Table{address: address, calls: rpc.NewPool(clusterID, own), polls: rpc.NewPool(clusterID, own), held: map[ledgerref.Ref]*Held{}}
}

// NewPrivateTable returns the Table of a program that is not a server, and closes it when ctx ends. It has no
// address, so no one can ask it. It has no credentials either, so in a secured cluster it cannot ask
// the gateways, and the program recovers every open tail that it reads.
func NewPrivateTable(ctx context.Context, clusterID string) *Table {
	t := NewTable(clusterID, "", auth.Credentials{})
	context.AfterFunc(ctx, t.Close)
	return t
}

// Tail returns the record by which a head names a ledger as its tail, with this gateway as the holder.
func (t *Table) Tail(ledger ledgerref.Ref, epoch *recordsv1.Epoch) *recordsv1.Tail {
	return &recordsv1.Tail{LedgerId: ledger.ID, LedgerIdentity: ledger.Identity, Holder: t.address, Epoch: epoch}
}

// Address is where other gateways reach this one. It is empty for a private table.
func (t *Table) Address() string { return t.address }

// Peers returns the connections to other gateways.
func (t *Table) Peers() *rpc.Pool { return t.calls }

// Close ends the calls to other gateways.
func (t *Table) Close() {
	t.calls.Close()
	t.polls.Close()
}

// peer returns a client for a tail's holder. It reports false if the holder has no address. It also does if
// the holder is this gateway: the caller has not found the tail here, so it has been dropped, or was held
// before a restart.
func (t *Table) peer(pool *rpc.Pool, tail *recordsv1.Tail) (gatewayv1.PeerServiceClient, bool) {
	if tail.Holder == t.address || tail.Holder == "" {
		return nil, false
	}
	conn, err := pool.Get(tail.Holder)
	return gatewayv1.NewPeerServiceClient(conn), err == nil
}

// Ask returns how much of a tail is acknowledged. It reports false if the
// holder does not answer in time, or no longer holds the tail.
func (t *Table) Ask(ctx context.Context, tail *recordsv1.Tail) (State, bool) {
	return t.ask(ctx, tail, nil)
}

// ask is like Ask. If known is set, the holder first waits a while for an entry after that one.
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

// Await is how a follower waits. It returns the tail's state when that grows past known, or after quietTime.
// tail is nil if the head has none, and changed is the caller's watch on the head. Await reports false if the
// caller must read the head again, because that watch has fired, the holder has gone, or ctx has ended.
func (t *Table) Await(ctx context.Context, changed <-chan struct{}, tail *recordsv1.Tail, known State) (State, bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var quiet <-chan time.Time
	// answer is closed without a value if the holder has gone.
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
