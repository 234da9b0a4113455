package format1_test

import (
	"bytes"
	"context"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/backup/format1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata/embedded"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

type fixture struct {
	*require.Assertions
	*inproc.Cluster
	t        *testing.T
	ctx      context.Context
	id       string
	segments *tier2.Client
	logs     *tier1.Client
}

func start(t *testing.T, nodes int) *fixture {
	t.Parallel()
	f := &fixture{Assertions: require.New(t), Cluster: inproc.StartAtFormat1(t, nodes), t: t, ctx: harness.Context(t)}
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

// loseMetadata stops every node as a crash would, and gives them an empty store.
func (f *fixture) loseMetadata() {
	store, err := embedded.Open(f.t.TempDir())
	f.NoError(err)
	stop := func() {
		for _, n := range f.Nodes {
			n.Stop()
		}
	}
	f.t.Cleanup(func() {
		stop()
		f.NoError(store.Close())
	})
	stop()
	f.Metadata = store
	for _, n := range f.Nodes {
		n.Metadata = &inproc.Store{Store: store}
		n.Config.Metadata = n.Metadata
	}
}

// tryRestore starts all nodes but the absent ones when it is asked to.
func (f *fixture) tryRestore(saved []byte, options format1.Options, absent ...*inproc.Node) (*format1.Report, error) {
	file, err := backup.Read(bytes.NewReader(saved))
	f.NoError(err)
	started := false
	options.Progress = func(string) {
		for i := 0; !started && i < len(f.Nodes); i++ {
			if n := f.Nodes[i]; !slices.Contains(absent, n) {
				n.Stop()
				n.Start()
				f.dial(n)
			}
		}
		started = true
	}
	return format1.Restore(f.ctx, f.Metadata, file.Format1(), options)
}

// restore returns the findings, each as its verdict and name.
func (f *fixture) restore(saved []byte, absent ...*inproc.Node) (findings []string) {
	f.loseMetadata()
	options := format1.Options{Wait: harness.Patience}
	for _, n := range absent {
		options.Without = append(options.Without, n.Config.Address)
	}
	report, err := f.tryRestore(saved, options, absent...)
	f.NoError(err)
	for _, finding := range report.Findings {
		f.t.Log(finding)
		findings = append(findings, finding.Verdict+" "+finding.Name)
	}
	return findings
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
