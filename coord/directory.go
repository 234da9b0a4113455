package coord

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// rememberedTokens is how many later nodes may hide whether one was made and removed.
const rememberedTokens = 64

// directory numbers its nodes by compare-and-swap on its own record. Unlike with
// sequential nodes, a create that is repeated, or lands late, cannot land twice.
// No name comes again, so a late deletion cannot take another's node.
type directory struct {
	store metadata.Store
	path  string
}

func numbered(number int64) string { return fmt.Sprintf("%019d", number) }

func numberOf(name string) int64 {
	number, _ := strconv.ParseInt(strings.Split(name, "-")[0], 10, 64) // 0 for a stranger's node
	return number
}

// labelOf is what follows the number and its dash.
func labelOf(name string) string {
	_, label, _ := strings.Cut(name, "-")
	return label
}

func (d directory) child(name string) string { return d.path + "/" + name }

// counter makes the directory if need be.
func (d directory) counter(ctx context.Context) (*recordsv1.CoordCounter, int64, error) {
	counter := &recordsv1.CoordCounter{FormatVersion: cluster.FormatVersion}
	version, err := cluster.Get(ctx, d.store, d.path, counter)
	if errors.Is(err, metadata.ErrNotFound) {
		if err = cluster.Commit(ctx, d.store, metadata.Create(d.path, cluster.Encode(counter))); errors.Is(err, metadata.ErrExists) {
			err = metadata.ErrConflict
		}
	}
	return counter, version, err
}

func (d directory) names(ctx context.Context) ([]string, error) {
	names, err := d.store.Children(ctx, d.path)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, nil
	}
	return names, err
}

// unlessTaken plans a node with a label that no other has.
func (d directory) unlessTaken(ctx context.Context, label string, checks ...metadata.Op) planner {
	return func(int64) (string, []metadata.Op, error) {
		if err := d.store.Sync(ctx); err != nil {
			return "", nil, err
		}
		names, err := d.names(ctx)
		if slices.ContainsFunc(names, func(name string) bool { return labelOf(name) == label }) {
			err = ErrHeld
		}
		return "-" + label, checks, err
	}
}

// watchNames returns the names, and a channel that is closed when they may have changed.
func (d directory) watchNames(ctx context.Context) ([]string, <-chan struct{}, error) {
	changed, err := d.store.WatchChildren(ctx, d.path)
	if errors.Is(err, metadata.ErrNotFound) {
		_, _, err = d.counter(ctx)
		err = cmp.Or(err, metadata.ErrConflict)
	}
	if err != nil {
		return nil, nil, err
	}
	names, err := d.names(ctx)
	return names, changed, err
}

type planner func(number int64) (suffix string, checks []metadata.Op, err error)

func always(suffix string) planner {
	return func(int64) (string, []metadata.Op, error) { return suffix, nil, nil }
}

// addition describes a new node.
type addition struct {
	node *recordsv1.CoordNode
	// owner is the session of an ephemeral node.
	owner int64
	// plan gives what follows the number in its name, and checks to commit with it.
	// A check that has failed must fail for good. No other node is added between
	// plan and the commit.
	plan planner
}

// add returns the node's number and path. Once a commit has gone unanswered it is
// repeated as it was, so the node is never made after add has reported a refusal.
func (d directory) add(ctx context.Context, a addition) (number int64, path string, _ error) {
	var ops []metadata.Op
	doubtful := false
	_, err := persist(ctx, func() (_ struct{}, err error) {
		if !doubtful {
			if number, ops, err = d.planAddition(ctx, a); err != nil {
				return struct{}{}, err
			}
			path = ops[1].Path
		}
		_, err = d.store.Commit(ctx, ops...)
		_, refused := errors.AsType[*metadata.OpError](err)
		if doubtful = doubtful || errors.Is(err, metadata.ErrOutcomeUnknown); !refused || !doubtful {
			return struct{}{}, err
		}
		landed, checkErr := d.landed(ctx, a, number, path)
		if landed || checkErr != nil {
			return struct{}{}, checkErr
		}
		doubtful = false
		return struct{}{}, err
	})
	if err != nil && doubtful {
		err = fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
	}
	return number, path, err
}

func (d directory) planAddition(ctx context.Context, a addition) (int64, []metadata.Op, error) {
	counter, version, err := d.counter(ctx)
	if err != nil {
		return 0, nil, err
	}
	counter.Last++
	counter.Tokens = append(counter.Tokens[max(0, len(counter.Tokens)+1-rememberedTokens):], a.node.Token)
	suffix, checks, err := a.plan(counter.Last)
	return counter.Last, append([]metadata.Op{
		metadata.Set(d.path, cluster.Encode(counter), version),
		{Kind: metadata.OpCreate, Path: d.child(numbered(counter.Last) + suffix), Data: cluster.Encode(a.node), Owner: a.owner},
	}, checks...), err
}

var errForgotten = errors.New("too many others have come since to tell")

// landed follows a refused commit, which has brought this client up to date.
func (d directory) landed(ctx context.Context, a addition, number int64, path string) (bool, error) {
	found, _, err := readNode(ctx, d.store, path)
	// No one else removes an ephemeral node.
	if mine := bytes.Equal(found.GetToken(), a.node.Token); mine || err != nil || a.owner != 0 {
		return mine, err
	}
	counter, _, err := d.counter(ctx)
	if err == nil && found == nil && counter.Last-number >= rememberedTokens {
		err = errForgotten
	}
	return err == nil && slices.ContainsFunc(counter.Tokens, func(token []byte) bool { return bytes.Equal(token, a.node.Token) }), err
}
