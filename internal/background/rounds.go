package background

import (
	"context"
	"sync"
	"time"
)

// Rounds lets concurrent callers share a question, yet gives none an answer to a question that was asked before
// its call. One round runs at a time, and the callers that arrive meanwhile share the next. The zero value is
// ready for use.
type Rounds[T any] struct {
	mu sync.Mutex
	// began is when the running round began, or zero if none runs. next is the round that callers have joined since.
	began time.Time
	next  *round[T]
}

type round[T any] struct {
	// done is closed once answer is set.
	done   chan struct{}
	answer T
}

// Do returns what ask returns in a round that begins after the call. ask must end by itself, since it goes on if
// ctx ends. All callers must pass the same ask.
func (r *Rounds[T]) Do(ctx context.Context, ask func() T) (answer T, _ error) {
	joined := r.join(ask)
	select {
	case <-joined.done:
		return joined.answer, nil
	case <-ctx.Done():
		return answer, ctx.Err()
	}
}

// Age is how long the running round has run, or 0 if none runs.
func (r *Rounds[T]) Age() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.began.IsZero() {
		return 0
	}
	return time.Since(r.began)
}

func (r *Rounds[T]) join(ask func() T) *round[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &round[T]{done: make(chan struct{})}
	}
	if r.began.IsZero() {
		r.began = time.Now()
		go r.run(ask)
	}
	return r.next
}

func (r *Rounds[T]) run(ask func() T) {
	for current := r.takeNext(); current != nil; current = r.takeNext() {
		current.answer = ask()
		close(current.done)
	}
}

// takeNext begins the next round, or returns nil if no caller has joined one.
func (r *Rounds[T]) takeNext() *round[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.next
	r.next = nil
	r.began = time.Time{}
	if next != nil {
		r.began = time.Now()
	}
	return next
}
