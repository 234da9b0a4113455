package coord

import (
	"context"
	"fmt"
	"slices"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Barrier blocks the callers of Wait while it is raised. It stays raised even if the client that raised it
// dies.
type Barrier struct {
	Store metadata.Store
	Path  string
}

// Raise raises the barrier. Raising it again changes nothing.
func (b Barrier) Raise(ctx context.Context) error { return Setting(b).Set(ctx, []byte("raised")) }

// Lower lowers the barrier. Lowering it again changes nothing.
func (b Barrier) Lower(ctx context.Context) error { return Setting(b).Set(ctx, nil) }

// Wait returns once it sees the barrier lowered. If the barrier is lowered and at once raised again, a waiter
// may go on waiting.
func (b Barrier) Wait(ctx context.Context) error {
	for state, err := range Setting(b).Watch(ctx) {
		if err != nil || len(state) == 0 {
			return err
		}
	}
	return ctx.Err()
}

// DoubleBarrier lets Size clients start together and end together, round after round.
type DoubleBarrier struct {
	Store metadata.Store
	Path  string
	Size  int
}

// Passage is one client's part in a round of a DoubleBarrier. A client whose Hold ends counts as having left.
type Passage struct {
	*Hold
	// admitted is the highest node number that had been let in when Enter returned. It is the last number of
	// this client's round, or of a later round.
	admitted int64
}

// Enter waits until Size clients, including the caller, are waiting to enter. It fails with ErrLost if the
// session ends meanwhile.
func (b DoubleBarrier) Enter(ctx context.Context) (*Passage, error) {
	if b.Size < 1 {
		return nil, fmt.Errorf("%w: a double barrier's size cannot be %d", metadata.ErrInvalid, b.Size)
	}
	h, err := directory{b.Store, b.Path}.newHold(ctx, nil, fixedSuffix(""))
	if err != nil {
		return nil, err
	}
	p := &Passage{Hold: h}
	err = h.During(ctx, func(ctx context.Context) error {
		return waitUntil(ctx, func() (<-chan struct{}, error) { return p.tryEnter(ctx, b.Size) })
	})
	if err != nil {
		h.Abandon()
		return nil, err
	}
	return p, nil
}

// tryEnter returns a nil channel if this client has been let in. Otherwise it lets the next round in, if
// enough clients are waiting, and returns a watch on the directory's counter, which each arrival and each
// admission changes.
func (p *Passage) tryEnter(ctx context.Context, size int) (<-chan struct{}, error) {
	d := p.dir
	changed, err := d.store.Watch(ctx, d.path)
	if err != nil {
		return nil, err
	}
	counter, version, err := d.counter(ctx)
	p.admitted = counter.Admitted
	if err != nil || p.number <= p.admitted {
		return nil, err
	}

	names, err := d.names(ctx)
	waiting := slices.DeleteFunc(names, func(name string) bool { return numberOf(name) <= p.admitted })
	if len(waiting) >= size {
		counter.Admitted = numberOf(waiting[size-1])
		_, err = d.store.Commit(ctx, metadata.Set(d.path, cluster.Encode(counter), version))
	}
	return changed, err
}

// Leave releases the Hold, and waits until every client of the round has left or died. If a later round was
// let in before this client's Enter returned, it waits for that round's clients too.
func (p *Passage) Leave(ctx context.Context) error {
	if err := p.Release(ctx); err != nil {
		return err
	}
	return waitUntil(ctx, func() (<-chan struct{}, error) {
		names, changed, err := p.dir.watchNames(ctx)
		if len(names) == 0 || numberOf(names[0]) > p.admitted {
			return nil, err
		}
		return changed, err
	})
}
