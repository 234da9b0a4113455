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
	// leastPatience outlasts a writer's change of metadata server.
	leastPatience = 10 * time.Second
	// A ledger whose record has not changed for this many times the patience is asked about too.
	quietPatiences = 5
)

// rollCall tells live writers from dead ones, by summoning them.
type rollCall struct {
	patience time.Duration
	// open has the ledgers that were not closed at the last audit, and seen those of this one.
	open, seen map[uint64]*watched
	// urgent summonses are for ledgers whose repair waits for them.
	urgent, routine, overdue []rollover.Summons
	published                []byte
}

type watched struct {
	version   int64
	changedAt time.Time
	// awaited is the number of the summons that is out, which was first published at askedAt.
	awaited           int64
	askedAt, restEnds time.Time
}

// hurry lets writers that have just answered be summoned again.
func (c *rollCall) hurry() {
	for _, w := range c.open {
		w.restEnds = time.Time{}
	}
}

// begin blames no writer for a list that an earlier auditor's late write has replaced.
func (c *rollCall) begin(ctx context.Context, store metadata.Store, delay time.Duration) error {
	c.patience, c.seen, c.urgent, c.routine, c.overdue = max(delay, leastPatience), map[uint64]*watched{}, nil, nil, nil
	found, err := rollover.Board(store).Get(ctx)
	if err == nil && !bytes.Equal(found, c.published) {
		c.published = found
		for _, w := range c.open {
			w.askedAt = time.Time{}
		}
	}
	return err
}

// isAbandoned takes each ledger that is not closed, and summons its writer if need be.
func (c *rollCall) isAbandoned(stored Stored, view View) bool {
	w, now := cmp.Or(c.open[stored.Id], &watched{version: -1}), time.Now()
	if c.seen[stored.Id] = w; w.version != stored.version {
		w.version, w.changedAt = stored.version, now
	}
	if stored.State == protocol.InRecovery {
		return now.Sub(w.changedAt) > c.patience
	}
	if w.awaited != 0 && stored.Answered >= w.awaited {
		w.awaited, w.askedAt, w.restEnds = 0, time.Time{}, now.Add(leastPatience/2)
	}
	leave, needed := view.needOfWriter(stored.Ledger)
	if due := w.awaited != 0 || needed && now.After(w.restEnds) || now.Sub(w.changedAt) >= quietPatiences*c.patience; !due {
		return false
	}
	w.awaited = stored.Answered + 1
	abandoned := !w.askedAt.IsZero() && now.Sub(w.askedAt) > c.patience
	switch next := (rollover.Summons{Ledger: stored.Id, Number: w.awaited, Leave: leave}); {
	case abandoned:
		// It may still answer while its recovery waits in the queue.
		c.overdue = append(c.overdue, next)
	case needed:
		c.urgent = append(c.urgent, next)
	default:
		c.routine = append(c.routine, next)
	}
	return abandoned
}

// end publishes the summonses, and reports whether repair waits for an answer.
func (c *rollCall) end(ctx context.Context, store metadata.Store) (awaited bool, _ error) {
	c.open = c.seen
	list := slices.Concat(c.urgent, c.routine)
	data, n := rollover.Encode(append(list, c.overdue...))
	if !bytes.Equal(data, c.published) {
		if err := rollover.Board(store).Set(ctx, data); err != nil {
			return true, err
		}
		c.published = data
	}
	// Only a writer that could hear of its summons all the while can be blamed for silence.
	for i, s := range list {
		if w := c.open[s.Ledger]; i < n {
			w.askedAt = cmp.Or(w.askedAt, time.Now())
		} else {
			w.askedAt = time.Time{}
		}
	}
	return len(c.urgent) > 0 || n < len(list), nil
}
