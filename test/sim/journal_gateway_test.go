package sim

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
)

// A gateway with a journal has three layers. Segments, logs and ledgers call an observedStore. That
// calls the real journal.Store, which calls a connection to the simulated metadata store.

var markerToken = regexp.MustCompile(`[0-9a-f]{16}-`)

// maskTokens hides the random part of markers' names, so that a seed replays exactly.
func maskTokens(text string) string { return markerToken.ReplaceAllLiteralString(text, "*-") }

// observation records what the metadata store did during one call to the journal.Store.
type observation struct {
	path string
	// basis is the change on which the call's answer rests. For a read it is the change that wrote path. For
	// a commit it is the latest change once the transaction was applied or refused.
	basis *change
}

type observationKey struct{}

func observationOf(ctx context.Context) *observation {
	if o, ok := ctx.Value(observationKey{}).(*observation); ok {
		return o
	}
	return &observation{}
}

func touchesJournal(ops []metadata.Op) bool {
	return slices.ContainsFunc(ops, func(op metadata.Op) bool { return journal.IsJournalled(op.Path) })
}

// connection adds to a gateway's metadata.Store what the journal needs: sequential nodes and results.
type connection struct {
	*gateway
	run *restoreRun
}

func (c connection) Get(ctx context.Context, path string) (metadata.Node, error) {
	return await(ctx, c.gateway, maskTokens(path), func(reply func(metadata.Node, error)) {
		c.query(false, func(transaction int, err error) {
			n := c.world.store.at(path, transaction)
			if o := observationOf(ctx); o.path == path {
				o.basis = c.run.lineage.madeBy(n.since)
			}
			if err == nil && !n.exists {
				err = metadata.ErrNotFound
			}
			reply(n.Node, err)
		})
	})
}

func (c connection) Commit(ctx context.Context, ops ...metadata.Op) ([]metadata.Result, error) {
	// Pass the error as a value. If await saw it, it would move the clock for a retry, but only the layer
	// above the journal retries.
	type outcome struct {
		results []metadata.Result
		err     error
	}
	answer, err := await(ctx, c.gateway, "commit "+maskTokens(ops[0].Path), func(reply func(outcome, error)) {
		var results []metadata.Result
		restores := c.run.restores
		apply := func(ops []metadata.Op) (err error) {
			if c.run.restores != restores {
				return metadata.ErrUnavailable
			}
			results, err = c.run.land(c.gateway, ops)
			if touchesJournal(ops) {
				observationOf(ctx).basis = c.run.lineage.latest
			}
			return err
		}
		c.run.maybeRollBackFirst(ops)
		c.commitWith(apply, ops, func(err error) { reply(outcome{results, err}, nil) })
	})
	if err != nil {
		return nil, err
	}
	return answer.results, answer.err
}

// observedStore checks each answer of a journal.Store against the lineage. Each call passes through the world
// on its way in and out, so that callers which the journal.Store wakes together continue one at a time.
type observedStore struct {
	*journal.Store
	g   *gateway
	run *restoreRun

	calls int
	// lastRead has, for each actor, the change that wrote the record that it read last.
	lastRead map[string]*change
}

// observe runs work on the caller's goroutine, and then check on the world's.
func (s *observedStore) observe(ctx context.Context, path string, work func(context.Context) error, check func(*observation, error)) error {
	number, err := await(ctx, s.g, "enter "+path, func(reply func(int, error)) {
		s.calls++
		reply(s.calls, nil)
	})
	if err != nil {
		return err
	}
	o := &observation{path: path}
	ctx = context.WithValue(ctx, actorKey{}, fmt.Sprint("call", number))
	outcome := work(context.WithValue(ctx, observationKey{}, o))
	_, err = await(ctx, s.g, "leave", func(reply func(int, error)) {
		s.run.noteHalt(outcome)
		check(o, outcome)
		reply(0, outcome)
	})
	return err
}

func (s *observedStore) Get(ctx context.Context, path string) (node metadata.Node, _ error) {
	err := s.observe(ctx, path, func(ctx context.Context) (err error) {
		node, err = s.Store.Get(ctx, path)
		return err
	}, func(o *observation, err error) {
		if journal.IsJournalled(path) && (err == nil || errors.Is(err, metadata.ErrNotFound)) {
			s.run.require(!s.run.outOfDate, "%s reads %s from metadata that lacks an acknowledged change", s.g.name, path)
			s.lastRead[actorOf(ctx)] = o.basis
		}
	})
	return node, err
}

func (s *observedStore) Children(ctx context.Context, path string) (names []string, _ error) {
	err := s.observe(ctx, path, func(ctx context.Context) (err error) {
		names, err = s.Store.Children(ctx, path)
		return err
	}, func(*observation, error) {})
	return names, err
}

// Commit counts a success or a refusal as an acknowledgement of every change that led to it. An empty commit
// acknowledges the change that its caller read last.
func (s *observedStore) Commit(ctx context.Context, ops ...metadata.Op) (results []metadata.Result, _ error) {
	path := "the journal"
	if len(ops) > 0 {
		path = "a commit to " + ops[0].Path
	}
	var read *change
	if actor := actorOf(ctx); actor != "" && len(ops) == 0 {
		s.g.bridge.post(s.g.name+" "+actor, func() { read = s.lastRead[actor] })
	}
	err := s.observe(ctx, path, func(ctx context.Context) (err error) {
		results, err = s.Store.Commit(ctx, ops...)
		return err
	}, func(o *observation, err error) {
		s.run.log("%s has waited for %s: %v", s.g.name, path, err)
		if _, refused := errors.AsType[*metadata.OpError](err); err == nil || refused && !errors.Is(err, metadata.ErrOutcomeUnknown) {
			s.run.lineage.acknowledge(read)
			s.run.lineage.acknowledge(o.basis)
		}
	})
	return results, err
}
