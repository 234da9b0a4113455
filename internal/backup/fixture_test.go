package backup_test

import (
	"bytes"
	"context"
	"io"
	"path"
	"slices"
	"sync"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

type fixture struct {
	*require.Assertions
	*inproc.Cluster
	store    *inproc.Replaceable
	t        *testing.T
	ctx      context.Context
	id       string
	segments *tier2.Client
	logs     *tier1.Client
}

func start(t *testing.T, nodes int) *fixture {
	return startWith(t, func(c *inproc.Cluster) {
		for range nodes {
			c.Add().Start()
		}
	})
}

func startAtFormat1(t *testing.T, nodes int) *fixture {
	return startWith(t, func(c *inproc.Cluster) { c.AddAtFormat1(nodes) })
}

func startWith(t *testing.T, addNodes func(*inproc.Cluster)) *fixture {
	t.Parallel()
	f := &fixture{Assertions: require.New(t), t: t, ctx: harness.Context(t)}
	f.Cluster, f.store = inproc.StartReplaceable(t, 0)
	addNodes(f.Cluster)
	var err error
	f.id, err = cluster.ID(f.ctx, f.Metadata)
	f.NoError(err)
	f.dial(f.Nodes[0])
	return f
}

func (f *fixture) dial(n *inproc.Node) {
	var err error
	f.segments, err = tier2.Dial(f.ctx, []string{n.Config.Address}, tier2.Options{})
	f.NoError(err)
	f.t.Cleanup(f.segments.Close)
	f.logs, err = tier1.Dial(f.ctx, []string{n.Config.Address}, tier1.Options{})
	f.NoError(err)
	f.t.Cleanup(f.logs.Close)
}

func (f *fixture) save() []byte {
	var out bytes.Buffer
	f.NoError(backup.Write(f.ctx, f.Metadata, f.id, &out))
	return out.Bytes()
}

func (f *fixture) file(saved []byte) *backup.File {
	file, err := backup.Read(bytes.NewReader(saved))
	f.NoError(err)
	return file
}

// crash stops every node without closing its ledgers.
func (f *fixture) crash() {
	for _, n := range f.Nodes {
		n.Stop()
	}
}

func (f *fixture) loseMetadata() {
	f.crash()
	f.store.Wipe()
}

// loseJournal does what loseMetadata does, and also leaves every bookie with its ledgers but no snapshot.
func (f *fixture) loseJournal() {
	for _, n := range f.Nodes {
		n.Stop()
		store, err := engine.Open(n.Config.Dir, vfs.Default, 0, n.Config.Logger)
		f.NoError(err)
		f.NoError(store.Start(store.DirectoryIdentity()))
		for from := uint64(1 << 63); ; {
			held, found, err := store.NextLedger(from)
			if f.NoError(err); !found {
				break
			}
			_, err = store.Do(f.ctx, engine.Op{Kind: engine.Delete, Ledger: held.Ledger, Identity: 1})
			f.NoError(err)
			from = held.Ledger + 1
		}
		f.NoError(store.Close())
	}
	f.store.Wipe()
}

// restore returns the findings, each as its verdict and kind.
func (f *fixture) restore(options backup.Options, absent ...*inproc.Node) (findings []string) {
	f.t.Helper()
	report, err := f.TryRestore(options, absent...)
	f.NoError(err)
	for _, finding := range report.Findings {
		f.t.Log(finding)
		findings = append(findings, finding.Verdict+" "+finding.Kind)
	}
	f.dial(f.Nodes[slices.IndexFunc(f.Nodes, func(n *inproc.Node) bool { return !slices.Contains(absent, n) })])
	return findings
}

// records returns every journalled record but those that a restore or a start changes. It also leaves out spare ledgers,
// whose intent has the ledger's id. They are made in the background, so a crash can catch one before it is acknowledged.
func (f *fixture) records() map[string]string {
	var mu sync.Mutex
	records := map[string]string{}
	f.NoError(journal.Scan(f.ctx, f.Metadata, func(image *recordsv1.NodeImage) error {
		mu.Lock()
		defer mu.Unlock()
		if image.Path != cluster.RecordPath && image.Path != cluster.CounterPath && path.Dir(image.Path) != cluster.BookiesPath {
			records[image.Path] = string(image.Data)
		}
		return nil
	}))
	for node := range records {
		if id, isLedger := cluster.Ledgers.ID(node); isLedger && records[cluster.Intents.Path(id)] != "" {
			delete(records, node)
			delete(records, cluster.Intents.Path(id))
		}
	}
	return records
}

func (f *fixture) confirm() { f.NoError(backup.Confirm(f.ctx, f.Metadata, f.id)) }

func (f *fixture) create(name string, options tier2.CreateOptions, writes ...string) tier2.Handle {
	handle, err := f.segments.Create(f.ctx, name, options)
	f.NoError(err)
	f.append(handle, writes...)
	return handle
}

func (f *fixture) append(handle tier2.Handle, writes ...string) {
	for _, data := range writes {
		_, err := f.segments.Append(f.ctx, handle, []byte(data))
		f.NoError(err)
	}
}

func (f *fixture) tryRead(name string, from int64) (string, error) {
	handle, err := f.segments.Observe(f.ctx, name)
	if err != nil {
		return "", err
	}
	reader := f.segments.NewReader(f.ctx, handle)
	if _, err := reader.Seek(from, io.SeekStart); err != nil {
		return "", err
	}
	data, err := io.ReadAll(reader)
	return string(data), err
}

func (f *fixture) read(name string, from int64) string {
	data, err := f.tryRead(name, from)
	f.NoError(err)
	return data
}
