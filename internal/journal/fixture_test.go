package journal_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestMain(m *testing.M) { harness.Main(m) }

type fixture struct {
	*require.Assertions
	*inproc.Cluster
	store *inproc.Replaceable
	t     *testing.T
	ctx   context.Context
}

func start(t *testing.T, nodes int) *fixture {
	t.Parallel()
	c, store := inproc.StartReplaceable(t, nodes)
	f := on(t, c)
	f.store = store
	return f
}

func on(t *testing.T, c *inproc.Cluster) *fixture {
	return &fixture{Assertions: require.New(t), Cluster: c, t: t, ctx: harness.Context(t)}
}

func (f *fixture) record() *recordsv1.Cluster {
	record, err := cluster.Read(f.ctx, f.Metadata)
	f.NoError(err)
	return record
}

func (f *fixture) bookies() *journal.Remote {
	pool := rpc.NewPool("", auth.Credentials{})
	f.t.Cleanup(pool.Close)
	// These bookies' ids are their addresses.
	return &journal.Remote{Pool: pool, Lookup: func(_ context.Context, id string) (string, error) { return id, nil }}
}

// client returns a new Store that has no bookie of its own, and has seen no marker yet.
func (f *fixture) client() *journal.Store { return f.clientOn(f.Metadata) }

func (f *fixture) clientOn(store metadata.Store) *journal.Store {
	record := f.record()
	client := journal.NewStore(journal.Config{Metadata: store, ClusterID: record.Id, Era: record.Era, Bookies: f.bookies()})
	f.t.Cleanup(func() { f.NoError(client.Close()) })
	return client
}

// setting is the path of a journalled node.
func setting(name string) string { return cluster.SettingsPath + "/" + name }

func (f *fixture) trySet(store metadata.Store, name string) error {
	return cluster.Commit(f.ctx, store, metadata.Create(setting(name), []byte(name)))
}

func (f *fixture) set(store metadata.Store, names ...string) {
	for _, name := range names {
		f.NoError(f.trySet(store, name))
	}
}

// commitAndDie leaves a change in the metadata store that no bookie has heard of.
func (f *fixture) commitAndDie(name string) {
	f.NoError(journal.CommitUnacknowledged(f.ctx, f.Metadata, f.record().Id, metadata.Create(setting(name), []byte(name))))
}

func (f *fixture) members() (members []*inproc.Node) {
	for _, member := range f.record().Journal.Members {
		members = append(members, f.Node(member.BookieId))
	}
	return members
}

// replay returns the settings that the journal has on all nodes but the absent ones.
func (f *fixture) replayed(absent ...*inproc.Node) *journal.Replayed {
	bookies, descriptions := f.bookies(), map[string]*journal.Description{}
	for _, n := range f.Nodes {
		if !slices.Contains(absent, n) {
			description, err := bookies.Describe(f.ctx, n.Config.Address)
			f.NoError(err)
			descriptions[n.Config.Address] = description
		}
	}
	replayed, err := journal.Replay(f.ctx, bookies, descriptions)
	f.NoError(err)
	return replayed
}

// replay returns the names of the settings that a replay has.
func (f *fixture) replay(absent ...*inproc.Node) (names []string) {
	for path, data := range f.replayed(absent...).Nodes {
		if path == setting(string(data)) {
			names = append(names, string(data))
		}
	}
	slices.Sort(names)
	return names
}

// refuseStores makes a node refuse the journal entries that other nodes send it.
func refuseStores(n *inproc.Node) {
	n.SetHook(inproc.On(func(context.Context, *bookiev1.StoreJournalRequest) error { return errors.New("not now") }))
}
