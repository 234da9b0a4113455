// Package tails is how gateways talk to each other about tails. A tail is the open ledger of a segment or
// log, and its holder is the gateway that writes it. Only the holder knows how much of it is acknowledged.
// Another gateway can ask the holder for that, wait for more, or ask it to close the tail.
//
// All of this only saves work. If the holder has gone, the caller recovers the ledger, which gives the same
// knowledge but fences the holder.
package tails

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/rpc"
)

const (
	// holderTimeout is how long a holder that answers pings may take to answer a question, which is repeated
	// after retryPause if it fails. A caller that needs the tail's length then recovers the tail.
	holderTimeout = 5 * time.Second
	retryPause    = 50 * time.Millisecond
	// releaseTimeout is how long a holder may take to close its tail, before the caller recovers it.
	releaseTimeout = 2 * time.Second
	// quietTime is how long Await waits for news. A follower then gets an empty reply, which the protos
	// promise at least every 15 seconds.
	quietTime = 10 * time.Second
	// pollSlack is how much longer than that a holder's answer may take.
	pollSlack = 2 * time.Second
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

// Answer is what a holder says of its tail.
type Answer struct {
	State
	// Unfenced is set if the holder has shown that the ledger was neither fenced nor closed when the question was
	// asked. A tail leaves its head only after that, so nothing had been written past State.
	Unfenced bool
}

// Table has the tails that one gateway holds, and its connections to the other gateways. It is safe for concurrent use.
type Table struct {
	address string
	// Followers' long polls have connections of their own. Many followers can use up
	// a connection's streams, and that must not hold up the short calls.
	calls, polls *rpc.Pool
	monitor      *rpc.Monitor

	mu   sync.Mutex
	held map[ledgerref.Ref]*Held
}

// NewTable returns the Table of the gateway at address. own is that gateway's credentials.
func NewTable(clusterID, address string, own auth.Credentials) *Table {
	monitor := rpc.NewMonitor(clusterID, own)
	return &Table{address: address, calls: monitor.NewPool(), polls: monitor.NewPool(), monitor: monitor, held: map[ledgerref.Ref]*Held{}}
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

// Monitor returns what ends the calls to a gateway that has fallen silent.
func (t *Table) Monitor() *rpc.Monitor { return t.monitor }

// Close ends the calls to other gateways.
func (t *Table) Close() {
	t.monitor.Close()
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

// Holds reports whether this gateway holds a tail.
func (t *Table) Holds(tail *recordsv1.Tail) bool { return t.find(tail) != nil }

// Own returns how much of a tail is acknowledged if this gateway holds it, and otherwise Empty.
func (t *Table) Own(tail *recordsv1.Tail) State {
	h := t.find(tail)
	if h == nil {
		return Empty
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state
}

// Ask returns how much of a tail is acknowledged. It reports false if the holder has gone, or if ctx ends. A holder
// has gone if it says that it no longer holds the tail, answers no ping, or answers nothing else for holderTimeout.
func (t *Table) Ask(ctx context.Context, tail *recordsv1.Tail) (State, bool) {
	answer, held := t.ask(ctx, tail, &gatewayv1.TailRequest{})
	return answer.State, held
}

// Prove is like Ask, and also has the holder check that it is not fenced.
func (t *Table) Prove(ctx context.Context, tail *recordsv1.Tail) (Answer, bool) {
	return t.ask(ctx, tail, &gatewayv1.TailRequest{CheckFence: true})
}

// ask fills in which tail a question is about, and puts it to the holder.
func (t *Table) ask(ctx context.Context, tail *recordsv1.Tail, question *gatewayv1.TailRequest) (Answer, bool) {
	if h := t.find(tail); h != nil {
		return h.answer(ctx, question)
	}
	question.LedgerId, question.LedgerIdentity = tail.LedgerId, tail.LedgerIdentity
	pool, timeout := t.calls, holderTimeout
	if question.KnownEntry != nil {
		pool, timeout = t.polls, quietTime+pollSlack
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	for {
		peer, ok := t.peer(pool, tail)
		if !ok {
			return Answer{State: Empty}, false
		}
		var response *gatewayv1.TailResponse
		err := t.monitor.Run(ctx, tail.Holder, func(ctx context.Context) (err error) {
			response, err = peer.Tail(ctx, question)
			return err
		})
		if err == nil {
			return Answer{State{Length: response.Length, LastEntry: response.LastEntry}, response.Unfenced}, true
		}
		if isFinal(err) || !t.monitor.IsServing(ctx, tail.Holder) || background.Pause(ctx, retryPause) != nil {
			return Answer{State: Empty}, false
		}
		question.KnownEntry = nil // too little time may be left to wait for news again
	}
}

// isFinal reports whether a question has failed in a way that asking again cannot change.
func isFinal(err error) bool {
	code := status.Code(err)
	return code == codes.NotFound || code == codes.PermissionDenied || code == codes.Unauthenticated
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
			if news, held := t.ask(ctx, tail, &gatewayv1.TailRequest{KnownEntry: &known.LastEntry}); held {
				answer <- &news.State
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
