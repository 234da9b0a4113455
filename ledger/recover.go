package ledger

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster/ledgerref"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// concurrentRecoveries bounds a client's recoveries, and others wait their turn. When a gateway dies, thousands
// are due at once, and their calls would otherwise queue until they time out.
const concurrentRecoveries = 256

// Recover fences a ledger's writer, closes the ledger, and opens it for reading. The closed ledger has every
// entry that was ever confirmed, and may also have later ones whose appends failed. Any number of clients may
// recover a ledger at once, and all get the same last entry. A ledger that is already closed is just opened.
func (c *Client) Recover(ctx context.Context, id uint64) (*Reader, error) {
	record, err := c.recover(ctx, id, false)
	if err != nil {
		return nil, err
	}
	return newReader(c, record), nil
}

// Fence stops a ledger's writer without finding the ledger's end, and leaves the ledger in the state InRecovery.
// It can succeed where Recover cannot, because a bookie that has come back with an empty disk counts as fenced.
// Fencing a closed ledger does nothing.
func (c *Client) Fence(ctx context.Context, id uint64) error {
	_, err := c.recover(ctx, id, true)
	return err
}

func (c *Client) recover(ctx context.Context, id uint64, fenceOnly bool) (*recordsv1.Ledger, error) {
	if err := c.recoveries.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.recoveries.Release(1)
	record, version, err := c.readRecord(ctx, id)
	// An open ledger's recovery begins with a change to its record, and that waits for the journal itself.
	if record.GetState() != protocol.Open && (err == nil || errors.Is(err, ErrNotFound)) {
		record, version, err = c.readJournalled(ctx, id)
	}
	if err != nil {
		return nil, err
	}
	return c.recoverFrom(ctx, record, version, fenceOnly)
}

// recoverFrom recovers or only fences a ledger, and returns its resulting record. Unless it is open, record must come from
// readJournalled. That is because a closed record is returned at once, and a close may be reported only when the
// metadata's journal has it, or a restore could undo it.
func (c *Client) recoverFrom(ctx context.Context, record *recordsv1.Ledger, version int64, fenceOnly bool) (*recordsv1.Ledger, error) {
	if record.State == protocol.Closed {
		return record, nil
	}
	return c.runRecovery(ctx, protocol.NewRecovery(record, version, fenceOnly))
}

// runRecovery runs a recovery to its end, and returns the ledger's record.
func (c *Client) runRecovery(ctx context.Context, state *protocol.Recovery) (*recordsv1.Ledger, error) {
	_, record, _ := state.Done()
	ended := make(chan struct{}, 1)
	// The I/O uses the client's context rather than ctx, so that fences still reach slow bookies after the
	// return.
	d := &driver{client: c, ledger: ledgerref.Of(record), requirements: requirementsOf(record), ctx: c.ctx, machine: state}
	d.drained = func(actions protocol.Actions) func() {
		done, _, _ := state.Done()
		return func() {
			d.startRecoveryCalls(state, actions)
			if done && len(ended) == 0 {
				ended <- struct{}{}
			}
		}
	}
	d.do(func() {}) // the first Drain starts the recovery

	select {
	case <-ended:
	case <-ctx.Done():
		d.do(func() { state.Abort(ctx.Err()) })
	case <-c.ctx.Done():
		d.do(func() { state.Abort(ErrClientClosed) })
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	_, record, err := state.Done()
	return record, err
}

// startRecoveryCalls sends a recovery's fences and reads, each on its own goroutine, and translates the bookies'
// status codes into the errors that the machine tells apart.
func (d *driver) startRecoveryCalls(state *protocol.Recovery, actions protocol.Actions) {
	for _, fence := range actions.Fences {
		go func() {
			response, err := call(d.ctx, d.client.peer(fence.To.ID), 0, bookiev1.BookieServiceClient.Fence, fence.Request(d.ledger))
			if status.Code(err) == codes.FailedPrecondition {
				err = protocol.ErrLostState
			}
			d.doAndDrain(func() { state.FenceAnswered(fence, response.GetLac(), response.GetLastEntry(), err) })
		}()
	}
	for _, read := range actions.Reads {
		go func() {
			request := read.Request(d.ledger, rpc.FrameBytes)
			response, err := call(d.ctx, d.client.peer(read.To.ID), 0, bookiev1.BookieServiceClient.Read, request)
			if status.Code(err) == codes.DataLoss {
				err = protocol.DamagedCopy{Cause: err}
			}
			d.doAndDrain(func() { state.ReadAnswered(read, response.GetEntries(), response.GetAbsentBefore(), err) })
		}()
	}
}
