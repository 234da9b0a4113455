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

// rememberedTokens is how many of the latest nodes have their tokens kept in a directory's counter. The tokens
// show that a create whose reply was lost did succeed, even if another client has removed the node since.
const rememberedTokens = 64

// directory is a node whose children are numbered in order of creation. A child's name is its number, and
// optionally a dash and a label.
//
// The directory's own data is a counter, which each create increments by compare-and-swap in the same
// transaction. So unlike with ZooKeeper's sequential nodes, a create that is repeated after a lost reply
// cannot make two nodes. No name is used twice, so a delayed deletion cannot remove another client's node.
type directory struct {
	store metadata.Store
	path  string
}

func numbered(number int64) string { return fmt.Sprintf("%019d", number) }

func numberOf(name string) int64 {
	number, _ := strconv.ParseInt(strings.Split(name, "-")[0], 10, 64) // 0 for a node that this package did not create
	return number
}

// labelOf returns the part of a child's name after the number and its dash.
func labelOf(name string) string {
	_, label, _ := strings.Cut(name, "-")
	return label
}

func (d directory) child(name string) string { return d.path + "/" + name }

// counter returns the directory's counter and its version, and creates the directory if it is missing. If
// another client creates it first, the error is metadata.ErrConflict, so that the caller tries again.
func (d directory) counter(ctx context.Context) (*recordsv1.CoordCounter, int64, error) {
	counter := &recordsv1.CoordCounter{FormatVersion: cluster.Format1}
	version, err := cluster.Get(ctx, d.store, d.path, counter)
	if errors.Is(err, metadata.ErrNotFound) {
		err = cluster.Commit(ctx, d.store, metadata.Create(d.path, cluster.Encode(counter)))
		if errors.Is(err, metadata.ErrExists) {
			err = metadata.ErrConflict
		}
	}
	return counter, version, err
}

// names returns the children's names in order of their numbers. A missing directory has none.
func (d directory) names(ctx context.Context) ([]string, error) {
	names, err := d.store.Children(ctx, d.path)
	if errors.Is(err, metadata.ErrNotFound) {
		return nil, nil
	}
	return names, err
}

// uniqueLabel returns a planner that gives the new node a label and commits checks with it. The planner fails
// with ErrHeld if another node has that label.
func (d directory) uniqueLabel(ctx context.Context, label string, checks ...metadata.Op) planner {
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

// watchNames returns the children's names, and a channel that is closed when they may have changed. A missing
// directory cannot be watched, so it creates the directory and returns metadata.ErrConflict, to be called
// again.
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

// planner is called with the number that a new node is about to get. It returns what follows the number in the
// node's name, and checks to commit with the node, or an error that refuses the node. No other node can be
// added between the call and a successful commit.
//
// Each check must be one that, once it fails, fails for good. Otherwise a delayed commit could still succeed
// after add has reported a refusal.
type planner func(number int64) (suffix string, checks []metadata.Op, err error)

// fixedSuffix returns a planner that refuses nothing and has no checks.
func fixedSuffix(suffix string) planner {
	return func(int64) (string, []metadata.Op, error) { return suffix, nil, nil }
}

// addition describes a new node.
type addition struct {
	node *recordsv1.CoordNode
	// owner is the session of an ephemeral node, or 0 for a persistent one.
	owner int64
	plan  planner
}

// add creates a node, and returns its number and path.
//
// A commit whose outcome is unknown is repeated unchanged until the store answers it. If the store then
// refuses it, the first attempt can no longer be applied, and wasCreated tells whether it already was. So the
// node never appears after add has reported a refusal.
func (d directory) add(ctx context.Context, a addition) (number int64, path string, err error) {
	var ops []metadata.Op
	outcomeUnknown := false
	_, err = retry(ctx, func() (struct{}, error) {
		var err error
		if !outcomeUnknown {
			number, ops, err = d.planAddition(ctx, a)
			if err != nil {
				return struct{}{}, err
			}
			path = ops[1].Path
		}

		_, err = d.store.Commit(ctx, ops...)
		if errors.Is(err, metadata.ErrOutcomeUnknown) {
			outcomeUnknown = true
		}
		_, refused := errors.AsType[*metadata.OpError](err)
		if !refused || !outcomeUnknown {
			return struct{}{}, err
		}

		created, checkErr := d.wasCreated(ctx, a, number, path)
		if created || checkErr != nil {
			return struct{}{}, checkErr
		}
		outcomeUnknown = false
		return struct{}{}, err
	})
	if err != nil && outcomeUnknown {
		err = fmt.Errorf("%w: %w", metadata.ErrOutcomeUnknown, err)
	}
	return number, path, err
}

// planAddition returns the next number and the transaction that takes it: the counter's update, the node's
// creation and the planner's checks, in that order.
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

// errForgotten means that the counter no longer has the token that would show whether a node was created.
var errForgotten = errors.New("too many others have come since to tell")

// wasCreated reports whether a commit whose outcome was unknown did create the node. It needs no Sync, because
// it follows a refused commit, which has brought this client's reads up to date.
func (d directory) wasCreated(ctx context.Context, a addition, number int64, path string) (bool, error) {
	found, _, err := readNode(ctx, d.store, path)
	mine := bytes.Equal(found.GetToken(), a.node.Token)
	// An ephemeral node is not consumed by other clients, so if it is missing it counts as never created.
	if mine || err != nil || a.owner != 0 {
		return mine, err
	}

	// A persistent node, such as a queue's item, may have been created and consumed already.
	counter, _, err := d.counter(ctx)
	if err == nil && found == nil && counter.Last-number >= rememberedTokens {
		err = errForgotten
	}
	isMine := func(token []byte) bool { return bytes.Equal(token, a.node.Token) }
	return err == nil && slices.ContainsFunc(counter.Tokens, isMine), err
}
