package repair_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cli"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/settings"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestMain(m *testing.M) { harness.Main(m) }

// fixture is a cluster whose repair delay is an hour, so a test hangs if a repair wrongly waits for the delay.
type fixture struct {
	*require.Assertions
	*inproc.Cluster
	t      *testing.T
	ctx    context.Context
	client *ledger.Client
	// operator is a Repairer outside the nodes, for the test's own calls. It runs no workers and no auditor.
	operator *repair.Repairer
}

func start(t *testing.T, racks string) fixture {
	t.Parallel()
	f := fixture{Assertions: require.New(t), Cluster: inproc.Start(t, 0), t: t, ctx: harness.Context(t)}
	for _, rack := range racks {
		f.add(string(rack))
	}
	f.client, _ = f.Ledgers(ledger.Options{})
	f.operator = repair.New(repair.Config{Metadata: f.Metadata, Ledgers: f.client, Defaults: settings.Defaults, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(f.operator.Close)
	return f
}

func (f fixture) add(rack string) *inproc.Node {
	n := f.Add()
	n.Config.Rack, n.Settings = rack, settings.Defaults
	n.Settings.RepairDelay, n.Settings.ScrubInterval = cli.Duration(time.Hour), 0
	n.Start()
	return n
}

func (f fixture) set(name, value string) { f.NoError(settings.Set(f.ctx, f.Metadata, name, value)) }

// restart restarts the nodes, which makes sure that each of them has seen the current settings.
func (f fixture) restart() {
	for _, n := range f.Nodes {
		n.Stop()
		n.Start()
	}
}

func payload(id int64, size int) []byte { return harness.RandomBytes(byte(id), size) }

// written is a ledger of entries of one size.
type written struct {
	*ledger.Writer
	size    int
	entries int64
}

func (f fixture) create(quorum string, size int, entries int64) *written {
	q, err := fencing.ParseQuorum(quorum)
	f.NoError(err)
	writer, err := f.client.Create(f.ctx, ledger.CreateOptions{Quorum: q})
	f.NoError(err)
	w := &written{Writer: writer, size: size}
	f.append(w, entries)
	return w
}

func (f fixture) append(w *written, entries int64) {
	for left := entries; left > 0; left-- {
		if data := payload(w.entries, w.size); left > 1 {
			f.NoError(w.AppendAsync(f.ctx, nil, data, nil))
		} else {
			_, err := w.Append(f.ctx, data)
			f.NoError(err)
		}
		w.entries++
	}
}

func (f fixture) closed(quorum string, size int, entries int64) *written {
	w := f.create(quorum, size, entries)
	f.NoError(w.Close(f.ctx))
	return w
}

func (f fixture) record(w *written) *recordsv1.Ledger {
	stored, err := f.operator.LatestRecord(f.ctx, w.ID())
	f.NoError(err)
	return stored.Ledger
}

func (f fixture) member(w *written, slot int) *inproc.Node {
	return f.Node(protocol.LastFragment(f.record(w)).Ensemble[slot].BookieId)
}

func (f fixture) health(w *written) repair.Health {
	view, err := f.operator.Survey(f.ctx)
	f.NoError(err)
	return view.Assess(f.record(w))
}

func (f fixture) verify(w *written, checkOnly bool) *adminv1.Verification {
	result, err := f.operator.Verify(f.ctx, w.ID(), checkOnly, new(atomic.Int64))
	f.NoError(err)
	return result
}

// awaitWhole waits until the ledger is first reported healthy, and then checks that report by reading every
// copy from its bookie.
func (f fixture) awaitWhole(ledgers ...*written) {
	f.t.Helper()
	for _, w := range ledgers {
		harness.Await(f.t, "a ledger is whole", func() bool { return !f.health(w).UnderReplicated })
		record := f.record(w)
		for _, share := range protocol.Shares(record) {
			held := f.copiesOn(f.Node(share.Member.ID), w)
			for id := share.First; id <= min(share.Last, w.entries-1); id++ {
				if cluster.QuorumOf(record.Quorum).WriteSet(id).Has(share.Slot) {
					f.True(bytes.Equal(payload(id, w.size), held[id]), "entry %d on %v of %v", id, share, record)
				}
			}
		}
	}
}

func (f fixture) copiesOn(n *inproc.Node, w *written) map[int64][]byte {
	held, service := map[int64][]byte{}, bookiev1.NewBookieServiceClient(n.Conn())
	for next := int64(0); ; {
		response, _ := service.Read(f.ctx, &bookiev1.ReadRequest{LedgerId: w.ID(), LedgerIdentity: w.Identity(), FirstEntry: next, LastEntry: math.MaxInt64, MaxBytes: 1 << 20})
		entries, err := entry.DecodeAll(nil, response.GetEntries(), w.ID())
		if f.NoError(err); len(entries) == 0 {
			return held
		}
		for _, e := range entries {
			held[e.ID], next = e.Payload, e.ID+1
		}
	}
}

// rot flips a bit of an entry in the table that stores it.
func (f fixture) rot(n *inproc.Node, w *written, id int64) {
	n.Stop()
	paths, err := filepath.Glob(filepath.Join(n.Config.Dir, engine.TablesName, pebbledir.StoreName, "*.sst"))
	f.NoError(err)
	found := false
	for _, path := range paths {
		content, err := os.ReadFile(path)
		f.NoError(err)
		if at := bytes.Index(content, payload(id, w.size)); at >= 0 {
			content[at] ^= 1
			found = true
			f.NoError(os.WriteFile(path, content, 0o600))
		}
	}
	f.True(found)
	n.Start()
}

// onCopy calls see before a node takes an add from repair.
func onCopy(n *inproc.Node, see func(context.Context, *bookiev1.Add) error) {
	n.SetHook(inproc.On(func(ctx context.Context, request *bookiev1.AddRequest) error {
		if len(request.Adds) > 0 && request.Adds[0].Repair {
			return see(ctx, request.Adds[0])
		}
		return nil
	}))
}
