package coord

import (
	"context"
	"fmt"
	"slices"

	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// Barrier holds up its waiters while it is raised. It stays raised whatever
// becomes of the client that raised it.
type Barrier struct {
	Store metadata.Store
	Path  string
}

// Raise may be repeated.
func (b Barrier) Raise(ctx context.Context) error { return Setting(b).Set(ctx, []byte("raised")) }

// Lower may be repeated.
func (b Barrier) Lower(ctx context.Context) error { return Setting(b).Set(ctx, nil) }

// Wait returns once the barrier is down. A waiter may miss a moment in which it was.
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

// Passage is a client's part in a round. One whose Hold ends counts as having left.
type Passage struct {
	*Hold
	// admitted is the highest number of its round, or of a later one.
	admitted int64
}

// Enter waits until Size clients are waiting. It fails with ErrLost if the session ends meanwhile.
func (b DoubleBarrier) Enter(ctx context.Context) (*Passage, error) {
	if b.Size < 1 {
		return nil, fmt.Errorf("%w: a double barrier's size cannot be %d", metadata.ErrInvalid, b.Size)
	}
	h, err := directory{b.Store, b.Path}.hold(ctx, nil, always(""))
	if err != nil {
		return nil, err
	}
	p := &Passage{Hold: h}
	err = h.During(ctx, func(ctx context.Context) error {
		return until(ctx, func() (<-chan struct{}, error) { return p.tryEnter(ctx, b.Size) })
	})
	if err != nil {
		h.Abandon()
		return nil, err
	}
	return p, nil
}

// tryEnter watches the counter, which each arrival and each admission changes.
func (p *Passage) tryEnter(ctx context.Context, size int) (<-chan struct{}, error) {
	d := p.dir
	changed, err := d.store.Watch(ctx, d.path)
	if err != nil {
		return nil, err
	}
	counter, version, err := d.counter(ctx)
	if p.admitted = counter.Admitted; err != nil || p.number <= p.admitted {
		return nil, err
	}
	names, err := d.names(ctx)
	if waiting := slices.DeleteFunc(names, func(name string) bool { return numberOf(name) <= p.admitted }); len(waiting) >= size {
		counter.Admitted = numberOf(waiting[size-1])
		_, err = d.store.Commit(ctx, metadata.Set(d.path, cluster.Encode(counter), version))
	}
	return changed, err
}

// Leave waits until everyone of the round has left or died. Where rounds overlap, it
// also waits for those let in before its Enter returned.
func (p *Passage) Leave(ctx context.Context) error {
	if err := p.Release(ctx); err != nil {
		return err
	}
	return until(ctx, func() (<-chan struct{}, error) {
		names, changed, err := p.dir.watchNames(ctx)
		if len(names) == 0 || numberOf(names[0]) > p.admitted {
			return nil, err
		}
		return changed, err
	})
}
