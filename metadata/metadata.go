// Package metadata is Daybook's view of a coordination store: a tree of small,
// versioned nodes with transactions, watches, and ephemeral and sequential
// nodes. Packages zookeeper and embedded implement it.
package metadata

import (
	"context"
	"errors"
	"fmt"
)

// Store is safe for concurrent use. Paths are absolute, and the root "/" is
// implicit: it can be listed and nothing else.
//
// A read sees this Store's own commits, but may lag behind other clients'.
// Call Sync first where that matters.
type Store interface {
	Get(ctx context.Context, path string) (Node, error)
	// Children returns the sorted names of the nodes directly below path.
	Children(ctx context.Context, path string) ([]string, error)
	// Commit applies all of ops in order, or none. After ErrOutcomeUnknown the
	// transaction may have landed or may still land; any other error means
	// that it never will.
	Commit(ctx context.Context, ops ...Op) ([]Result, error)
	// Sync makes later reads see every commit that finished, on any client,
	// before it was called.
	Sync(ctx context.Context) error
	// Watch returns a channel that is closed once path is created, changed or
	// deleted. It may also close for no such reason, and always does before
	// any answer that comes over a new connection. Watch first, then read.
	Watch(ctx context.Context, path string) (<-chan struct{}, error)
	// WatchChildren is Watch for the set of children of an existing node, and for
	// its deletion. Unlike Watch, it keeps nothing for a node that is gone.
	WatchChildren(ctx context.Context, path string) (<-chan struct{}, error)
	// Session returns the current session, which is replaced when it expires.
	Session(ctx context.Context) (Session, error)
	// Close ends the session.
	Close() error
}

// Node is the content of a path.
type Node struct {
	Data []byte
	// Version starts at 0, also for a path that is created again, and counts sets. It starts again after 2³².
	Version int64
	// Owner is the id of the session that an ephemeral node dies with, or 0.
	Owner int64
}

// Session is the lifetime of ephemeral nodes.
type Session struct {
	ID int64
	// Done is closed when the session has expired, or has been out of touch
	// for so long that it is about to.
	Done <-chan struct{}
}

// Result is the outcome of one Op.
type Result struct {
	// Path includes the suffix of a sequential node.
	Path string
	// Version is the node's new version, after a create or set.
	Version int64
}

// Refusals of one operation. Commit wraps them in an *OpError.
var (
	ErrNotFound = errors.New("no such node")
	ErrExists   = errors.New("node exists")
	ErrConflict = errors.New("node has changed; read it again")
	ErrNotEmpty = errors.New("node has children")
	ErrInvalid  = errors.New("invalid metadata operation")
)

// Failures of a whole call.
var (
	ErrTooLarge       = errors.New("metadata transaction too large")
	ErrUnavailable    = errors.New("metadata store unavailable")
	ErrOutcomeUnknown = errors.New("metadata commit got no reply and may have landed")
	ErrSessionExpired = errors.New("metadata session expired; get the new one")
	ErrClosed         = errors.New("metadata store is closed")
)

// OpError names the operation that made a transaction fail.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string { return fmt.Sprintf("%q: %v", e.Path, e.Err) }
func (e *OpError) Unwrap() error { return e.Err }
