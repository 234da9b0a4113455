package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-zookeeper/zk"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/internal/validate"
)

func (s *store) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	if err := validate.Ops(ops); err != nil || len(ops) == 0 {
		return nil, err
	}
	results, err := s.commit(ctx, ops)

	// If a top-level node has no parent, the store's root does not exist in ZooKeeper yet.
	failed, ok := errors.AsType[*metadata.OpError](err)
	if ok && errors.Is(err, metadata.ErrNotFound) && ops[failed.Index].Kind == metadata.OpCreate && path.Dir(failed.Path) == "/" {
		if err := s.createRoot(ctx); err != nil {
			return nil, err
		}
		return s.commit(ctx, ops)
	}
	return results, err
}

func (s *store) commit(ctx context.Context, ops []metadata.Op) ([]metadata.Result, error) {
	current, err := s.connected(ctx)
	if err != nil {
		return nil, err
	}

	requests := make([]any, len(ops))
	for i, op := range ops {
		if op.Owner != 0 && op.Owner != current.conn.SessionID() {
			return nil, metadata.ErrSessionExpired
		}
		if op.Version == wildcardVersion {
			return nil, &metadata.OpError{Index: i, Path: op.Path, Err: metadata.ErrConflict}
		}
		requests[i] = s.request(op)
	}

	responses, err := call(ctx, s, func() ([]zk.MultiResponse, error) { return current.conn.Multi(requests...) })
	if refused := refusal(err); refused != nil {
		// The first response with an error is the operation that failed. Those before it were rolled back, but
		// show no error.
		i := max(0, slices.IndexFunc(responses, func(r zk.MultiResponse) bool { return r.Error != nil }))
		return nil, &metadata.OpError{Index: i, Path: ops[i].Path, Err: refused}
	}
	if errors.Is(err, errNotSent) || errors.Is(err, zk.ErrNoServer) {
		return nil, s.unavailable(err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: ZooKeeper: %w", metadata.ErrOutcomeUnknown, err)
	}

	results := make([]metadata.Result, len(ops))
	for i, response := range responses {
		results[i].Path = ops[i].Path
		if ops[i].Sequential {
			results[i].Path = strings.TrimPrefix(response.String, s.root)
		}
		if response.Stat != nil {
			results[i].Version = versionOf(response.Stat)
		}
	}
	return results, nil
}

func (s *store) request(op metadata.Op) any {
	full := s.fullPath(op.Path)
	version := int32(op.Version)
	switch op.Kind {
	case metadata.OpCreate:
		var flags int32
		if op.Owner != 0 {
			flags |= zk.FlagEphemeral
		}
		if op.Sequential {
			flags |= zk.FlagSequence
		}
		return &zk.CreateRequest{Path: full, Data: op.Data, Acl: s.acl, Flags: flags}
	case metadata.OpSet:
		return &zk.SetDataRequest{Path: full, Data: op.Data, Version: version}
	case metadata.OpDelete:
		return &zk.DeleteRequest{Path: full, Version: version}
	default:
		return &zk.CheckVersionRequest{Path: full, Version: version}
	}
}

func (s *store) createRoot(ctx context.Context) error {
	_, err := read(ctx, s, "/", func(current *session) (struct{}, error) {
		prefix := ""
		for name := range strings.SplitSeq(s.root[1:], "/") {
			prefix += "/" + name
			acl := s.acl
			if prefix != s.root {
				acl = openACL // other clusters may have their roots below the same ancestor
			}
			if _, err := current.conn.Create(prefix, nil, 0, acl); err != nil && !errors.Is(err, zk.ErrNodeExists) {
				return struct{}{}, err
			}
		}
		return struct{}{}, nil
	})
	return err
}

// syncRounds lets concurrent Sync calls share a round, which is one barrier. Any successful round that started
// after a call arrived serves that call.
type syncRounds struct {
	// running is a mutex that a caller can stop waiting for. It is held during a round.
	running chan struct{}
	// started counts the rounds that have started.
	started atomic.Int64
	// succeeded is the number of the latest round that succeeded. It is guarded by running.
	succeeded int64
}

func (s *store) Sync(ctx context.Context) error {
	arrived := s.syncs.started.Load()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	select {
	case s.syncs.running <- struct{}{}:
		defer func() { <-s.syncs.running }()
	case <-ctx.Done():
		return s.unavailable(ctx.Err())
	}

	if s.syncs.succeeded > arrived {
		return nil
	}
	round := s.syncs.started.Add(1)
	_, err := read(ctx, s, "/", func(current *session) (struct{}, error) { return struct{}{}, current.barrier(s.root) })
	if err == nil {
		s.syncs.succeeded = round
	}
	return err
}
