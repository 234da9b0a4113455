package zookeeper

import (
	"log/slog"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
)

func TestTLSAndDigest(t *testing.T) {
	t.Parallel()
	ctx, ca := harness.Context(t), harness.NewCA(t)
	server, secure := harness.StartSecureZooKeeper(t, ca)
	proxy, quiet := harness.StartProxy(t, secure), slog.New(slog.DiscardHandler)
	try := func(url string, files auth.Files, digest string) (metadata.Store, error) {
		credentials, err := files.Load()
		require.NoError(t, err)
		store, err := Dial(ctx, url, Options{SessionTimeout: 5 * time.Second, Logger: quiet, TLS: credentials.TLS, Digest: digest})
		if err == nil {
			t.Cleanup(func() { require.NoError(t, store.Close()) })
		}
		return store, err
	}
	url, own := "zk://"+proxy.Address+"/shared/one", ca.Issue("bookie")
	store, err := try(url, own, "daybook:hunter2")
	require.NoError(t, err)
	_, err = store.Commit(ctx, metadata.Create("/a", []byte("data")))
	require.NoError(t, err)

	outsider, _, err := zk.Connect([]string{server.Address}, time.Minute, zk.WithLogger(slog.NewLogLogger(quiet.Handler(), slog.LevelDebug)))
	require.NoError(t, err)
	defer outsider.Close()
	_, _, err = outsider.Get("/shared/one/a")
	require.ErrorIs(t, err, zk.ErrNoAuth)
	require.ErrorIs(t, outsider.Delete("/shared/one/a", -1), zk.ErrNoAuth)
	_, err = dial(t, server.URL("shared/open"), 0).Commit(ctx, metadata.Create("/a", nil))
	require.NoError(t, err)

	for _, c := range []struct {
		url          string
		files        auth.Files
		digest, want string
	}{
		{url, own, "", "refuses access"},
		{url, own, "daybook:hunter3", "refuses access"},
		{url, own, "hunter2", "user:password"},
		{url, harness.NewCA(t).Issue("bookie"), "daybook:hunter2", "unknown authority"},
		{server.URL("shared/open"), auth.Files{}, "daybook:hunter2", "setAcl -R /shared/open"},
		{"zk://daybook:hunter2@" + secure + "/a", own, "", "password does not belong"},
	} {
		_, err := try(c.url, c.files, c.digest)
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "hunter")
	}

	session, err := store.Session(ctx)
	require.NoError(t, err)
	proxy.Partition()
	harness.Receive(t, "the lease to run out", session.Done)
	proxy.Heal()
	harness.Await(t, "the next session has logged in", func() bool {
		_, err := store.Get(ctx, "/a")
		require.NotErrorIs(t, err, zk.ErrNoAuth)
		return err == nil
	})
}
