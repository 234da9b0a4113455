package zookeeper

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/internal/conformance"
	"github.com/daybook-storage/daybook/test/harness"
)

func dial(t *testing.T, url string, sessionTimeout time.Duration) metadata.Store {
	store, err := Dial(harness.Context(t), url, Options{SessionTimeout: sessionTimeout, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := harness.StartZooKeeper(t)
	var roots atomic.Int64
	conformance.Run(t, func(t *testing.T) conformance.Subject {
		ctx, root, proxy := harness.Context(t), fmt.Sprintf("nested/root-%d", roots.Add(1)), harness.StartProxy(t, server.Address)
		store := dial(t, "zk://"+proxy.Address+"/"+root, 5*time.Second)
		direct := func() metadata.Store { return dial(t, server.URL(root), 0) }
		return conformance.Subject{
			Store: store, Reopen: direct,
			LoseReply: func(ops ...metadata.Op) error {
				landed, err := direct().Watch(ctx, ops[0].Path)
				require.NoError(t, err)
				proxy.DropReplies.Store(true)
				go func() {
					<-landed
					proxy.Heal()
				}()
				_, err = store.Commit(ctx, ops...)
				return err
			},
			// The client hears nothing, so only its own lease can tell it.
			ExpireSession: func() {
				session, err := store.Session(ctx)
				require.NoError(t, err)
				proxy.Partition()
				harness.Receive(t, "the lease to run out", session.Done)
				proxy.Heal()
			},
		}
	})
}

func TestSessionOutlivesARestartOfTheServer(t *testing.T) {
	t.Parallel()
	ctx, server := harness.Context(t), harness.StartZooKeeper(t)
	store := dial(t, "zk://127.0.0.1:1,"+server.Address+"/daybook/", time.Minute)
	before, err := store.Session(ctx)
	require.NoError(t, err)
	_, err = store.Commit(ctx, metadata.Op{Kind: metadata.OpCreate, Path: "/e", Owner: before.ID})
	require.NoError(t, err)

	server.Kill()
	_, err = store.Get(ctx, "/missing")
	require.ErrorIs(t, err, metadata.ErrUnavailable)
	require.ErrorContains(t, err, server.Address)
	require.NotErrorIs(t, err, metadata.ErrNotFound)

	server.Restart(t)
	harness.Await(t, "the client is back", func() bool { return store.Sync(ctx) == nil })
	node, err := store.Get(ctx, "/e")
	require.NoError(t, err)
	after, err := store.Session(ctx)
	require.NoError(t, err)
	require.Equal(t, []int64{before.ID, before.ID}, []int64{node.Owner, after.ID})
}

// The server goes on sending watch events to a client that it no longer hears.
func TestSessionEndsBeforeItsNodesThoughEventsKeepComing(t *testing.T) {
	t.Parallel()
	const events = 4000
	ctx, server := harness.Context(t), harness.SharedZooKeeper(t)
	proxy := harness.StartProxy(t, server.Address)
	store, other := dial(t, "zk://"+proxy.Address+"/events", 4*time.Second), dial(t, server.URL("events"), 0)
	session, err := store.Session(ctx)
	require.NoError(t, err)
	_, err = store.Commit(ctx, metadata.Op{Kind: metadata.OpCreate, Path: "/held", Owner: session.ID})
	require.NoError(t, err)
	for i := range events {
		_, err := store.Watch(ctx, fmt.Sprint("/", i))
		require.NoError(t, err)
	}
	proxy.DropRequests.Store(true)
	fired := 0
	harness.Await(t, "the session's node is gone", func() bool {
		_, err := other.Commit(ctx, metadata.Check("/held", 0), metadata.Create(fmt.Sprint("/", fired), nil))
		fired++
		return errors.Is(err, metadata.ErrNotFound)
	})
	require.Less(t, fired, events)
	select {
	case <-session.Done:
	default:
		require.Fail(t, "the session has expired, and its client does not know")
	}
}

func TestParseURL(t *testing.T) {
	servers, root, err := parseURL(" zk://a, b:2182,[::1]:2183/x/y/ ")
	require.NoError(t, err)
	require.Equal(t, []string{"a:2181", "b:2182", "[::1]:2183"}, servers)
	require.Equal(t, "/x/y", root)
	for _, url := range []string{"", "a:2181/x", "zk://a:2181", "zk://a:2181/", "zk:///x", "zk://a,,b/x", "zk://a/x/../y", "zk://a:b:c/x", "zk://a:port/x"} {
		_, _, err := parseURL(url)
		require.ErrorIs(t, err, metadata.ErrInvalid, url)
	}
}

func TestMain(m *testing.M) { harness.Main(m) }
