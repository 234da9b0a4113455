package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/daybook-storage/daybook/metadata"
)

// errNotSent is the error of a call that never reached the zk library, and so certainly had no effect.
var errNotSent = errors.New("too many ZooKeeper calls are waiting")

// call runs request in a goroutine, and stops waiting for it when ctx ends or after callTimeout. The zk
// library has no deadlines of its own. ZooKeeper may still execute a request that was abandoned.
func call[T any](ctx context.Context, s *store, request func() (T, error)) (T, error) {
	type reply struct {
		value T
		err   error
	}
	var zero T
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case s.calls <- struct{}{}:
	case <-ctx.Done():
		return zero, fmt.Errorf("%w: %w", errNotSent, ctx.Err())
	}

	replies := make(chan reply, 1)
	go func() {
		value, err := request()
		<-s.calls
		replies <- reply{value, err}
	}()
	select {
	case r := <-replies:
		return r.value, r.err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

// read runs a request that is harmless to repeat, and tries again if the connection fails. path names the node
// in errors.
func read[T any](ctx context.Context, s *store, path string, request func(*session) (T, error)) (T, error) {
	const attempts = 4
	var zero T
	for attempt := 1; ; attempt++ {
		current, err := s.connected(ctx)
		if err != nil {
			return zero, err
		}
		value, err := call(ctx, s, func() (T, error) {
			if err := current.catchUp(s.root); err != nil {
				return zero, err
			}
			return request(current)
		})
		refused := refusal(err)
		switch {
		case err == nil:
			return value, nil
		case refused != nil:
			return zero, &metadata.OpError{Path: path, Err: refused}
		case attempt == attempts || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded):
			return zero, s.unavailable(err)
		}
	}
}

// refusal translates an error with which ZooKeeper has refused an operation. It returns nil for any other
// error, after which the operation may or may not have been applied.
func refusal(err error) error {
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return metadata.ErrNotFound
	case errors.Is(err, zk.ErrNodeExists):
		return metadata.ErrExists
	case errors.Is(err, zk.ErrBadVersion):
		return metadata.ErrConflict
	case errors.Is(err, zk.ErrNotEmpty):
		return metadata.ErrNotEmpty
	case errors.Is(err, zk.ErrNoChildrenForEphemerals), errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrBadArguments):
		return fmt.Errorf("%w: %w", metadata.ErrInvalid, err)
	}
	return nil
}

func (s *store) unavailable(cause error) error {
	return fmt.Errorf("%w: cannot reach ZooKeeper at %s: %w", metadata.ErrUnavailable, strings.Join(s.servers, ","), cause)
}

// connected returns the current session once it has a live connection. It fails if the outage has lasted
// longer than outageGrace.
func (s *store) connected(ctx context.Context) (*session, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		s.mu.Lock()
		current := s.session
		s.mu.Unlock()
		if current == nil {
			return nil, metadata.ErrClosed
		}
		state := current.state()
		if state.connected {
			return current, nil
		}
		select {
		case <-state.changed:
		case <-time.After(time.Until(state.downSince.Add(outageGrace))):
			return nil, s.unavailable(current.state().cause)
		case <-ctx.Done():
			return nil, s.unavailable(ctx.Err())
		}
	}
}
