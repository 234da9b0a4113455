package tier1

import (
	"cmp"
	"context"
	"sync"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// Appender adds records to a log, in call order. Once one fails so do all later
// ones, and the log keeps a prefix of what was appended. After ErrUnavailable, a
// new Appender's Next tells how long that prefix is. It is safe for concurrent use.
type Appender struct {
	store  *Store
	log    failure.Subject
	handle Handle
	// number is the head's count of appenders while this is the latest.
	number int64

	// turn is held to append, and to start or end a ledger. It guards tail.
	turn chan struct{}
	tail *tail

	mu sync.Mutex
	// Records below next are appended, and those below durable acknowledged.
	next, durable int64
	failure       error
	// changed is nil while no one waits.
	changed chan struct{}
}

// NewAppender ends every earlier Appender of the log, on any gateway. Close it.
func (s *Store) NewAppender(ctx context.Context, handle Handle) (*Appender, error) {
	a := &Appender{store: s, log: failure.Log(handle.Name), handle: handle, turn: make(chan struct{}, 1)}
	if !s.admit(a) {
		return nil, a.log.ShuttingDown()
	}
	mayAppend := func(h head) error { return cmp.Or(checkOwner(h, handle), checkEnabled(h)) }
	h, err := s.supersede(ctx, handle.Name, handle.Incarnation, mayAppend)
	if err == nil {
		err = mayAppend(h)
	}
	if err != nil {
		a.Close()
		return nil, a.log.Report(ctx, err)
	}
	a.number = h.Record.Appenders
	a.update(func() { a.next, a.durable = chainEnd(h), chainEnd(h) })
	return a, nil
}

func (s *Store) admit(a *Appender) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.appenders != nil {
		s.appenders[a] = struct{}{}
	}
	return s.appenders != nil
}

func (a *Appender) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if change(); a.changed != nil {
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

// fail needs the turn, and a tail with nothing in flight or none.
func (a *Appender) fail(err error) {
	a.update(func() { a.failure = cmp.Or(a.failure, err) })
}

// Append copies records, sends them to the bookies, and returns the first one's
// address without waiting for them. A record that is too large leaves the Appender
// usable; a ctx that ends while the ledger client has no room does not.
func (a *Appender) Append(ctx context.Context, records ...[]byte) (int64, error) {
	for _, record := range records {
		if err := validateRecord(a.handle.Name, record); err != nil {
			return 0, err
		}
	}
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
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

// Await waits until the record at address is durable, and returns the address
// below which all are. It waits also for a record that is not appended yet.
func (a *Appender) Await(ctx context.Context, address int64) (durable int64, err error) {
	for {
		a.mu.Lock()
		if a.changed == nil {
			a.changed = make(chan struct{})
		}
		durable, err, changed := a.durable, a.failure, a.changed
		a.mu.Unlock()
		if durable > address {
			return durable, nil
		} else if err != nil {
			return durable, err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return durable, ctx.Err()
		}
	}
}

// Close waits for the records in flight, and closes the ledger. Await tells their outcome.
func (a *Appender) Close() {
	a.end(ErrClosed)
	a.store.mu.Lock()
	defer a.store.mu.Unlock()
	delete(a.store.appenders, a)
}

func (a *Appender) end(cause error) {
	a.turn <- struct{}{}
	defer func() { <-a.turn }()
	a.endTail()
	a.fail(cause)
}
