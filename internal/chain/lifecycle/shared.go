package lifecycle

import (
	"context"
	"sync"
)

// sharedCalls lets callers that want the same thing at the same time make one call for it. Unlike in package
// singleflight, a call is cancelled when its last caller gives up. That matters because a follower's call may
// fence a tail, which should not happen for nobody. The zero value is ready for use.
type sharedCalls[Key comparable, Result any] struct {
	mu    sync.Mutex
	calls map[Key]*sharedCall[Result]
}

type sharedCall[Result any] struct {
	// callers is guarded by sharedCalls.mu.
	callers int
	cancel  context.CancelFunc
	// done is closed once result and err are set.
	done   chan struct{}
	result Result
	err    error
}

// do returns the result of the call with that key that is in progress, or else of run. run may go on for
// other callers after do has returned, so it must touch nothing that its own caller changes.
func (s *sharedCalls[Key, Result]) do(ctx context.Context, key Key, run func(context.Context) (Result, error)) (Result, error) {
	call := s.join(ctx, key, run)
	select {
	case <-call.done:
		return call.result, call.err
	case <-ctx.Done():
		if wasLast := s.leave(key, call); wasLast {
			call.cancel()
			<-call.done
		}
		var none Result
		return none, ctx.Err()
	}
}

func (s *sharedCalls[Key, Result]) join(ctx context.Context, key Key, run func(context.Context) (Result, error)) *sharedCall[Result] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if call, running := s.calls[key]; running {
		call.callers++
		return call
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	call := &sharedCall[Result]{callers: 1, cancel: cancel, done: make(chan struct{})}
	if s.calls == nil {
		s.calls = map[Key]*sharedCall[Result]{}
	}
	s.calls[key] = call
	go func() {
		defer cancel()
		call.result, call.err = run(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.forget(key, call)
		close(call.done)
	}()
	return call
}

// leave reports whether the caller was the call's last. No other can join it then.
func (s *sharedCalls[Key, Result]) leave(key Key, call *sharedCall[Result]) (wasLast bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	call.callers--
	if call.callers > 0 {
		return false
	}
	s.forget(key, call)
	return true
}

// forget removes call, unless a later one has taken its key. The caller holds mu.
func (s *sharedCalls[Key, Result]) forget(key Key, call *sharedCall[Result]) {
	if s.calls[key] == call {
		delete(s.calls, key)
	}
}
