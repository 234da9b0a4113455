// Package metadata defines the store in which a cluster keeps its metadata: a tree of small, versioned nodes
// with transactions, watches, and ephemeral and sequential nodes, as in ZooKeeper. Package zookeeper
// implements it for a cluster, and package embedded for a standalone server. Bookies, ledger clients, gateways
// and the recipes of package coord all work on this interface. docs/formats.md lists the paths that Daybook
// uses.
package metadata

import (
	"context"
	"errors"
	"fmt"
)

// Store is a client of a metadata store. It is safe for concurrent use. Paths are absolute. The root "/"
// always exists, and can only be listed.
//
// A read sees this Store's own commits, but may lag behind other clients'. Call Sync first where that matters.
type Store interface {
	// Get returns the node at path, or ErrNotFound.
	Get(ctx context.Context, path string) (Node, error)
	// Children returns the sorted names of the nodes directly below path.
	Children(ctx context.Context, path string) ([]string, error)
	// Commit applies all of ops in order, or none. After ErrOutcomeUnknown the transaction may have been
	// applied, or may still be applied later. Any other error means that it never will be.
	Commit(ctx context.Context, ops ...Op) ([]Result, error)
	// Sync makes later reads see every commit that finished, on any client,
	// before it was called.
	Sync(ctx context.Context) error
	// Watch returns a channel that is closed once path is created, changed or deleted. Call Watch first and
	// then read, so that no change is missed. The channel may also be closed without a change. In particular,
	// a reconnection closes it before any call is answered over the new connection.
	Watch(ctx context.Context, path string) (<-chan struct{}, error)
	// WatchChildren is like Watch, but fires when a child of path is created or deleted, or path itself is
	// deleted. It fails with ErrNotFound if path does not exist. So unlike Watch, it leaves no watch behind on
	// a node that is gone for good.
	WatchChildren(ctx context.Context, path string) (<-chan struct{}, error)
	// Session returns the current session, which is replaced when it expires.
	Session(ctx context.Context) (Session, error)
	// Close ends the session, which removes its ephemeral nodes.
	Close() error
}

// Node is the content of a path.
type Node struct {
	Data []byte
	// Version is 0 when the node is created, even if the path existed before, and each Set adds 1. On
	// ZooKeeper it wraps to 0 at 2³².
	Version int64
	// Owner is the id of an ephemeral node's session, or 0 for a persistent node.
	Owner int64
}

// Session is the lifetime of ephemeral nodes.
type Session struct {
	ID int64
	// Done is closed when the session has expired, or when the client has been cut off from the store for so
	// long that the session is about to expire.
	Done <-chan struct{}
}

// Result is the outcome of one Op.
type Result struct {
	// Path is the node's path, including the number that was appended for a sequential node.
	Path string
	// Version is the node's new version, after a create or set.
	Version int64
}

// Errors that concern one node or operation. Commit wraps them in an *OpError. ErrInvalid
// also refuses bad settings of a store.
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

// OpError names the operation that made a transaction fail, by its index in the transaction and its path. A
// read of a missing node returns an OpError too.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string { return fmt.Sprintf("%q: %v", e.Path, e.Err) }
func (e *OpError) Unwrap() error { return e.Err }
