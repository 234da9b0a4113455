// Package conformance is the test suite that every implementation of metadata.Store must pass.
package conformance

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
)

// Subject is an empty store to test, with functions that inject faults into it.
type Subject struct {
	metadata.Store
	// LoseReply commits ops in such a way that they are applied and no reply arrives. It returns Commit's
	// error.
	LoseReply func(ops ...metadata.Op) error
	// ExpireSession returns once the store has lost its session.
	ExpireSession func()
	// Reopen returns a new client of the same data, after Close.
	Reopen func() metadata.Store
}

type suite struct {
	*require.Assertions
	Subject
	t   *testing.T
	ctx context.Context
}

// Run runs each case on a new Subject.
func Run(t *testing.T, newSubject func(*testing.T) Subject) {
	for name, run := range map[string]func(suite){
		"Versions": suite.versions, "Refusals": suite.refusals, "Transactions": suite.transactions, "Children": suite.children,
		"Sequential": suite.sequential, "Limits": suite.limits, "Watches": suite.watches, "Contention": suite.contention,
		"LostReply": suite.lostReply, "SessionExpiry": suite.sessionExpiry, "Reopen": suite.reopen,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(suite{require.New(t), newSubject(t), t, harness.Context(t)})
		})
	}
}

func (s suite) commit(ops ...metadata.Op) []metadata.Result {
	s.t.Helper()
	results, err := s.Commit(s.ctx, ops...)
	s.NoError(err)
	return results
}

func (s suite) refused(want error, index int, ops ...metadata.Op) {
	s.t.Helper()
	_, err := s.Commit(s.ctx, ops...)
	s.ErrorIs(err, want)
	var failed *metadata.OpError
	s.ErrorAs(err, &failed)
	s.Equal(index, failed.Index)
	s.Equal(ops[index].Path, failed.Path)
}

func (s suite) holds(path, data string, version int64) {
	s.t.Helper()
	node, err := s.Get(s.ctx, path)
	s.NoError(err)
	s.Equal(data, string(node.Data))
	s.Equal(version, node.Version)
}

func (s suite) lacks(path string) {
	s.t.Helper()
	_, err := s.Get(s.ctx, path)
	s.ErrorIs(err, metadata.ErrNotFound)
}

func (s suite) ephemeral(path string) (metadata.Op, metadata.Session) {
	session, err := s.Session(s.ctx)
	s.NoError(err)
	return metadata.Op{Kind: metadata.OpCreate, Path: path, Owner: session.ID}, session
}

func (s suite) versions() {
	s.NoError(s.Sync(s.ctx))
	s.lacks("/a")
	s.Equal([]metadata.Result{{Path: "/a"}}, s.commit(metadata.Create("/a", []byte("one"))))
	s.holds("/a", "one", 0)
	s.Equal([]metadata.Result{{Path: "/a", Version: 1}}, s.commit(metadata.Set("/a", []byte("two"), 0)))
	s.commit(metadata.Set("/a", nil, metadata.AnyVersion), metadata.Create("/a/child", nil), metadata.Delete("/a/child", 0))
	s.commit(metadata.Check("/a", 2))
	s.holds("/a", "", 2)
	s.commit(metadata.Delete("/a", 2))
	s.lacks("/a")
	s.commit(metadata.Create("/a", []byte("again")))
	s.holds("/a", "again", 0)
}

func (s suite) refusals() {
	op, _ := s.ephemeral("/e")
	s.commit(metadata.Create("/a", nil), metadata.Create("/a/b", nil), op)
	s.refused(metadata.ErrExists, 0, metadata.Create("/a", nil))
	s.refused(metadata.ErrNotFound, 0, metadata.Create("/x/y", nil))
	s.refused(metadata.ErrNotEmpty, 0, metadata.Delete("/a", 0))
	s.refused(metadata.ErrInvalid, 0, metadata.Create("/e/child", nil))
	for _, op := range []metadata.Op{metadata.Set("/a/b", nil, 7), metadata.Delete("/a/b", 7), metadata.Check("/a/b", 7)} {
		s.refused(metadata.ErrConflict, 0, op)
		op.Path = "/missing"
		s.refused(metadata.ErrNotFound, 0, op)
	}
	for _, path := range []string{"", "/", "a", "/a/", "/a//b", "/a/../b", "/a b", "/a\x00", "/é"} {
		s.refused(metadata.ErrInvalid, 0, metadata.Create(path, nil))
		_, err := s.Get(s.ctx, path)
		s.ErrorIs(err, metadata.ErrInvalid)
	}
}

func (s suite) transactions() {
	s.commit(metadata.Create("/a", []byte("old")))
	ephemeral, _ := s.ephemeral("/e")
	s.refused(metadata.ErrConflict, 3,
		metadata.Create("/b", nil), ephemeral, metadata.Set("/a", []byte("new"), 0), metadata.Check("/a", 0), metadata.Create("/c", nil))
	s.holds("/a", "old", 0)
	s.lacks("/b")
	s.lacks("/e")
	s.commit(metadata.Create("/b", nil), metadata.Create("/b/c", nil), metadata.Set("/b/c", []byte("x"), 0), metadata.Delete("/a", 0))
	s.holds("/b/c", "x", 1)
	s.lacks("/a")
}

func (s suite) children() {
	names, err := s.Children(s.ctx, "/")
	s.NoError(err)
	s.Empty(names)
	ephemeral, _ := s.ephemeral("/a/m")
	s.commit(metadata.Create("/a", nil), metadata.Create("/ab", nil), metadata.Create("/ab/other", nil),
		metadata.Create("/a/z", nil), ephemeral, metadata.Create("/a/b", nil), metadata.Create("/a/b/deep", nil))
	for path, want := range map[string][]string{"/": {"a", "ab"}, "/a": {"b", "m", "z"}} {
		names, err = s.Children(s.ctx, path)
		s.NoError(err)
		s.Equal(want, names)
	}
	_, err = s.Children(s.ctx, "/missing")
	s.ErrorIs(err, metadata.ErrNotFound)
}

func (s suite) sequential() {
	s.commit(metadata.Create("/q", nil))
	for i := range 6 {
		op, _ := s.ephemeral("/q/item-")
		op.Sequential, op.Owner = true, op.Owner*int64(i%2)
		path := s.commit(op)[0].Path
		s.Equal(fmt.Sprintf("/q/item-%010d", i), path)
		// Neither a refused transaction nor a deletion uses up a number.
		s.refused(metadata.ErrNotFound, 1, op, metadata.Check("/missing", 0))
		s.commit(metadata.Delete(path, 0))
	}
}

func (s suite) limits() {
	large := harness.RandomBytes(1, metadata.MaxCommitBytes-1024)
	s.commit(metadata.Create("/large", large))
	s.holds("/large", string(large), 0)
	_, err := s.Commit(s.ctx, metadata.Create("/a", large), metadata.Create("/b", large))
	s.ErrorIs(err, metadata.ErrTooLarge)
	s.lacks("/a")

	cancelled, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err = s.Commit(cancelled, metadata.Create("/a", nil))
	s.ErrorIs(err, context.Canceled)
	s.lacks("/a")
}

func (s suite) watches() {
	for _, step := range []struct {
		watch  func(context.Context, string) (<-chan struct{}, error)
		change metadata.Op
	}{
		{s.Watch, metadata.Create("/w", nil)},
		{s.Watch, metadata.Set("/w", nil, 0)},
		{s.WatchChildren, metadata.Create("/w/child", nil)},
		{s.WatchChildren, metadata.Delete("/w/child", 0)},
		{s.Watch, metadata.Delete("/w", 1)},
		{s.Watch, metadata.Create("/w", nil)},
		{s.WatchChildren, metadata.Delete("/w", 0)},
	} {
		first, err := step.watch(s.ctx, "/w")
		s.NoError(err)
		second, err := step.watch(s.ctx, "/w")
		s.NoError(err)
		s.commit(metadata.Create("/other", nil), metadata.Delete("/other", 0))
		select {
		case <-first:
			s.Fail("a watch fired before its change", step.change)
		default:
		}
		s.commit(step.change)
		harness.Receive(s.t, "a watch", first)
		harness.Receive(s.t, "a second watch on the same path", second)
	}
	_, err := s.WatchChildren(s.ctx, "/w")
	s.ErrorIs(err, metadata.ErrNotFound)
}

func (s suite) contention() {
	const clients, increments = 8, 10
	s.commit(metadata.Create("/n", []byte("0")))
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for done := 0; done < increments && assert.NoError(s.t, s.Sync(s.ctx)); {
				node, _ := s.Get(s.ctx, "/n")
				n, _ := strconv.Atoi(string(node.Data))
				if _, err := s.Commit(s.ctx, metadata.Set("/n", []byte(strconv.Itoa(n+1)), node.Version)); err == nil {
					done++
				} else if !assert.ErrorIs(s.t, err, metadata.ErrConflict) {
					return
				}
			}
		})
	}
	group.Wait()
	s.holds("/n", strconv.Itoa(clients*increments), clients*increments)
}

func (s suite) lostReply() {
	s.commit(metadata.Create("/a", nil))
	ops := []metadata.Op{metadata.Set("/a", []byte("token"), 0), metadata.Create("/b", nil)}
	s.ErrorIs(s.LoseReply(ops...), metadata.ErrOutcomeUnknown)
	harness.Await(s.t, "the store answers", func() bool { return s.Sync(s.ctx) == nil })
	s.refused(metadata.ErrConflict, 0, ops...)
	s.holds("/a", "token", 1)
	s.holds("/b", "", 0)
}

func (s suite) sessionExpiry() {
	op, old := s.ephemeral("/e")
	s.commit(op, metadata.Create("/lasting", nil))
	node, err := s.Get(s.ctx, "/e")
	s.NoError(err)
	s.Equal(old.ID, node.Owner)
	watch, err := s.Watch(s.ctx, "/lasting")
	s.NoError(err)

	s.ExpireSession()
	harness.Receive(s.t, "the session's end", old.Done)
	harness.Receive(s.t, "the watch that the session took with it", watch)
	harness.Await(s.t, "the ephemeral node is gone", func() bool {
		names, err := s.Children(s.ctx, "/")
		return err == nil && slices.Equal(names, []string{"lasting"})
	})
	_, err = s.Commit(s.ctx, op)
	s.ErrorIs(err, metadata.ErrSessionExpired)
	op, current := s.ephemeral("/e")
	s.NotEqual(old.ID, current.ID)
	s.commit(op)
}

func (s suite) reopen() {
	op, session := s.ephemeral("/e")
	s.commit(op, metadata.Create("/a", nil), metadata.Set("/a", []byte("kept"), 0))
	s.NoError(s.Close())
	harness.Receive(s.t, "the session's end", session.Done)
	_, err := s.Get(s.ctx, "/a")
	s.ErrorIs(err, metadata.ErrClosed)

	s.Store = s.Reopen()
	s.holds("/a", "kept", 1)
	harness.Await(s.t, "the ephemeral node is gone", func() bool {
		names, err := s.Children(s.ctx, "/")
		return err == nil && slices.Equal(names, []string{"a"})
	})
}
