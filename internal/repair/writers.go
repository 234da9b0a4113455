package repair

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/daybook-storage/daybook/internal/cluster/rollover"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// minAnswerTimeout is the least time that a writer gets to answer a rollover request. It is long enough
	// for the writer to fail over to another metadata server.
	minAnswerTimeout = 10 * time.Second
	// quietTimeouts is for how many answer timeouts an open ledger's record may stay unchanged before its
	// writer gets a request although no repair is needed. This finds dead writers of healthy ledgers.
	quietTimeouts = 5
)

// writerMonitor sends rollover requests to the writers of open ledgers, and tells live writers from dead ones
// by whether they answer. The requests go in one list in the metadata, which every ledger client watches. A
// writer answers by raising Answered in its ledger's record to the request's number.
//
// Each audit calls begin, then check for every unclosed ledger, and then end.
type writerMonitor struct {
	// timeout is how long a writer has to answer: the repair delay, or minAnswerTimeout if that is longer.
	timeout time.Duration
	// open has the unclosed ledgers of the previous audit, and seen those that the current audit has met so
	// far.
	open, seen map[uint64]*openLedger
	// These are the current audit's requests, in the order in which they get room in the list.
	urgent  []rollover.Request // the ledger's repair waits for the answer
	routine []rollover.Request // the answer only shows that the writer lives
	overdue []rollover.Request // the timeout has passed
	// published is the encoded list as this auditor last read or wrote it.
	published []byte
}

// openLedger is what the monitor remembers of an unclosed ledger from one audit to the next.
type openLedger struct {
	// version is the latest version of the ledger's record, and changedAt is when an audit first saw it.
	version   int64
	changedAt time.Time
	// awaited is the number of the request that the writer has yet to answer, or 0.
	awaited int64
	// askedAt is the time since which that request has been in the published list without a break, or zero.
	askedAt time.Time
	// cooldownEnds is the earliest time for another request after the writer has answered one. Without it, a
	// bookie that keeps getting gaps would cost the writer a new fragment at every audit.
	cooldownEnds time.Time
}

// endCooldowns lets the next audit send requests even to writers that have just answered. The auditor calls it
// when a bookie or a setting has changed.
func (m *writerMonitor) endCooldowns() {
	for _, l := range m.open {
		l.cooldownEnds = time.Time{}
	}
}

// begin starts an audit. If the stored list is not the one that this auditor published, a late write of an
// earlier auditor has replaced it. Writers may then have missed their requests, so their timeouts start again.
func (m *writerMonitor) begin(ctx context.Context, store metadata.Store, repairDelay time.Duration) error {
	m.timeout = max(repairDelay, minAnswerTimeout)
	m.seen = map[uint64]*openLedger{}
	m.urgent, m.routine, m.overdue = nil, nil, nil

	found, err := rollover.Requests(store).Get(ctx)
	if err != nil {
		return err
	}
	if !bytes.Equal(found, m.published) {
		m.published = found
		for _, l := range m.open {
			l.askedAt = time.Time{}
		}
	}
	return nil
}

// check notes an unclosed ledger, and prepares a request for its writer if one is due. It reports whether the
// ledger is abandoned and should be recovered: its writer has not answered within the timeout, or a recovery
// has left its record unchanged for as long.
func (m *writerMonitor) check(stored Stored, view View) (abandoned bool) {
	now := time.Now()
	l := cmp.Or(m.open[stored.Id], &openLedger{version: -1})
	m.seen[stored.Id] = l
	if l.version != stored.version {
		l.version = stored.version
		l.changedAt = now
	}
	if stored.State == protocol.InRecovery {
		return now.Sub(l.changedAt) > m.timeout
	}
	if l.awaited != 0 && stored.Answered >= l.awaited {
		l.awaited = 0
		l.askedAt = time.Time{}
		l.cooldownEnds = now.Add(minAnswerTimeout / 2)
	}

	leave, needed := view.needsWriter(stored.Ledger)
	quiet := now.Sub(l.changedAt) >= quietTimeouts*m.timeout
	due := l.awaited != 0 || needed && now.After(l.cooldownEnds) || quiet
	if !due {
		return false
	}

	l.awaited = stored.Answered + 1
	request := rollover.Request{Ledger: stored.Id, Number: l.awaited, Leave: leave}
	abandoned = !l.askedAt.IsZero() && now.Sub(l.askedAt) > m.timeout
	switch {
	case abandoned:
		// The request stays in the list, since the writer may still answer while the recovery waits in the
		// queue.
		m.overdue = append(m.overdue, request)
	case needed:
		m.urgent = append(m.urgent, request)
	default:
		m.routine = append(m.routine, request)
	}
	return abandoned
}

// end publishes as many of the audit's requests as fit in the list. It reports whether the next audit should
// come soon, because a repair waits for an answer or some requests are still to be published.
func (m *writerMonitor) end(ctx context.Context, store metadata.Store) (waiting bool, err error) {
	m.open = m.seen
	requests := slices.Concat(m.urgent, m.routine)
	data, fitted := rollover.Encode(append(requests, m.overdue...))
	if !bytes.Equal(data, m.published) {
		if err := rollover.Requests(store).Set(ctx, data); err != nil {
			return true, err
		}
		m.published = data
	}

	// A writer's timeout runs only while its request is in the list, where the writer can see it.
	for i, request := range requests {
		l := m.open[request.Ledger]
		if i < fitted {
			l.askedAt = cmp.Or(l.askedAt, time.Now())
		} else {
			l.askedAt = time.Time{}
		}
	}
	return len(m.urgent) > 0 || fitted < len(requests), nil
}
