package logs

import (
	"cmp"
	"context"
	"sync"

	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier1"
)

// Appender adds records to a log, in call order. Once one fails so do all later ones, and the log keeps
// a prefix of what was appended. A new Appender's Next tells how long that prefix is.
// It is safe for concurrent use.
type Appender struct {
	store  *Store
	log    failure.Subject
	handle Handle
	// number is this Appender's place among all that the log has had. The head counts
	// them, and only the latest may link a ledger.
	number int64

	// appendLock is held to append, and to start or end a tail. It guards tail.
	// It is a channel so that a caller can give up waiting for it.
	appendLock chan struct{}
	tail       *tail

	mu sync.Mutex
	// The records below the address next are appended, and those below durable are acknowledged.
	next, durable int64
	failure       error
	// Await creates changed in order to wait on it. update closes it and sets it to nil.
	changed chan struct{}
}

// NewAppender ends every earlier Appender of the log, on any gateway, and returns a new one. Close it.
func (s *Store) NewAppender(ctx context.Context, handle Handle) (*Appender, error) {
	a := &Appender{store: s, log: failure.Log(handle.Name), handle: handle, appendLock: make(chan struct{}, 1)}
	if !s.register(a) {
		return nil, a.log.ShuttingDown()
	}
	if err := a.takeOver(ctx); err != nil {
		a.Close()
		return nil, classify.Call(ctx, a.log, err)
	}
	return a, nil
}

// register lets Store.Close find an Appender. It reports false if the Store is closed.
func (s *Store) register(a *Appender) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.appenders == nil {
		return false
	}
	s.appenders[a] = struct{}{}
	return true
}

// takeOver stops earlier Appenders in two steps. Raising the head's count keeps them from
// linking a new ledger, and closing the tail keeps them from adding to the one they have.
func (a *Appender) takeOver(ctx context.Context) error {
	s := a.store
	h, err := s.chains.Heads.Update(ctx, a.handle.Name, a.handle.Incarnation, func(h head) ([]metadata.Op, error) {
		h.Record.Appenders++
		return nil, cmp.Or(checkOwner(h, a.handle), checkEnabled(h))
	})
	if err != nil {
		return err
	}
	a.number = h.Record.Appenders

	h, err = s.chains.CloseTail(ctx, h)
	if err != nil {
		return err
	}
	if err := a.check(h); err != nil {
		return err
	}
	a.update(func() {
		a.next = chainEnd(h)
		a.durable = chainEnd(h)
	})
	return nil
}

// check returns the reason, if any, why a head no longer lets this Appender write.
func (a *Appender) check(h head) error {
	if err := cmp.Or(checkOwner(h, a.handle), checkEnabled(h)); err != nil {
		return err
	}
	if h.Record.Appenders != a.number {
		return a.log.Errorf(failure.ErrUnavailable, "another stream has taken over its appends; try again")
	}
	return nil
}

// update makes a change under mu, and wakes the callers of Await.
func (a *Appender) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
	if a.changed != nil {
		close(a.changed)
		a.changed = nil
	}
}

func (a *Appender) state() (next, durable int64, failure error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.next, a.durable, a.failure
}

// Next is the address that the next record gets.
func (a *Appender) Next() int64 {
	next, _, _ := a.state()
	return next
}

// fail ends the Appender. The caller holds appendLock, and no append may be in flight.
func (a *Appender) fail(err error) {
	a.update(func() { a.failure = cmp.Or(a.failure, err) })
}

// Append copies records, sends them to the bookies, and returns the first one's address without
// waiting for them. A record that is too large is refused, and leaves the Appender usable.
// If ctx ends while the ledger client has no room for a record, the Appender fails.
func (a *Appender) Append(ctx context.Context, records ...[]byte) (int64, error) {
	for _, record := range records {
		if err := a.log.ValidateRecord(record); err != nil {
			return 0, err
		}
	}
	select {
	case a.appendLock <- struct{}{}:
		defer func() { <-a.appendLock }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}

	first := a.Next()
	if len(records) > 0 {
		a.send(ctx, records)
	}
	_, _, err := a.state()
	return first, err
}

// Await waits until the record at address is durable, even if that is not appended yet.
// It returns the address below which all records are durable.
func (a *Appender) Await(ctx context.Context, address int64) (int64, error) {
	for {
		a.mu.Lock()
		if a.changed == nil {
			a.changed = make(chan struct{})
		}
		durable, err, changed := a.durable, a.failure, a.changed
		a.mu.Unlock()

		if durable > address {
			return durable, nil
		}
		if err != nil {
			return durable, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return durable, ctx.Err()
		}
	}
}

// Close waits for the records in flight, and closes the tail. Await tells their outcome.
func (a *Appender) Close() {
	a.end(tier1.ErrClosed)
	a.store.mu.Lock()
	defer a.store.mu.Unlock()
	delete(a.store.appenders, a)
}

// end closes the tail, and makes later calls fail with cause.
func (a *Appender) end(cause error) {
	a.appendLock <- struct{}{}
	defer func() { <-a.appendLock }()
	a.endTail()
	a.fail(cause)
}
