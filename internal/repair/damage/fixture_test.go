package damage_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/chain"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier1"
	"github.com/daybook-storage/daybook/tier2"
)

func TestMain(m *testing.M) { harness.Main(m) }

// extentBytes is the length of each write, and so of each extent.
const extentBytes = 10

var (
	garbage  = []byte("\xff\xff not a record")
	oneCopy  = fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}
	tenBytes = make([]byte, extentBytes)
)

// fixture is a cluster with clients of its first node, which is the only node unless a test adds more.
type fixture struct {
	*require.Assertions
	*inproc.Cluster
	t        *testing.T
	ctx      context.Context
	admin    adminv1.AdminServiceClient
	segments *tier2.Client
	logs     *tier1.Client
}

func start(t *testing.T) fixture {
	t.Parallel()
	return on(t, inproc.Start(t, 1))
}

func on(t *testing.T, c *inproc.Cluster) fixture {
	f := fixture{Assertions: require.New(t), Cluster: c, t: t, ctx: harness.Context(t), admin: adminv1.NewAdminServiceClient(c.Nodes[0].Conn())}
	var err error
	f.segments, err = tier2.Dial(f.ctx, []string{c.Nodes[0].Config.Address}, tier2.Options{})
	f.NoError(err)
	t.Cleanup(f.segments.Close)
	f.logs, err = tier1.Dial(f.ctx, []string{c.Nodes[0].Config.Address}, tier1.Options{})
	f.NoError(err)
	t.Cleanup(f.logs.Close)
	return f
}

// segment makes a sealed segment with the given number of extents.
func (f fixture) segment(name string, extents int) tier2.Handle {
	handle, err := f.segments.Create(f.ctx, name, tier2.CreateOptions{Quorum: oneCopy, RolloverBytes: extentBytes})
	f.NoError(err)
	for range extents {
		_, err := f.segments.Append(f.ctx, handle, tenBytes)
		f.NoError(err)
	}
	f.NoError(f.segments.Seal(f.ctx, handle))
	return handle
}

// growing makes a segment whose only ledger is its tail.
func (f fixture) growing(name string, options tier2.CreateOptions) tier2.Handle {
	options.Quorum = oneCopy
	handle, err := f.segments.Create(f.ctx, name, options)
	f.NoError(err)
	f.NoError(f.segments.Write(f.ctx, handle, 0, tenBytes))
	return handle
}

// log makes the log "l" with the given number of ledgers, of two records each. The last ledger is its tail.
func (f fixture) log(ledgers int) (log *tier1.Log) {
	for range ledgers {
		var err error
		log, err = f.logs.Open(f.ctx, "l", tier1.OpenOptions{Quorum: oneCopy})
		f.NoError(err)
		for range 2 {
			_, err = log.Append(f.ctx, tenBytes)
			f.NoError(err)
		}
	}
	return log
}

func (f fixture) head(handle tier2.Handle) *recordsv1.SegmentHead {
	head := &recordsv1.SegmentHead{}
	f.Get(cluster.Segments, handle.Incarnation, head)
	return head
}

func (f fixture) logHead() (string, *recordsv1.LogHead) {
	id, err := nameindex.Index{Store: f.Metadata, Root: cluster.LogNames}.Lookup(f.ctx, "l")
	f.NoError(err)
	head := &recordsv1.LogHead{}
	f.Get(cluster.Logs, id, head)
	return cluster.Logs.Path(id), head
}

func pathOf(link *chain.Link) string {
	if page := link.GetPage(); page != nil {
		return cluster.ChainPages.Path(page.PageId)
	}
	return cluster.Ledgers.Path(link.GetExtent().LedgerId)
}

func (f fixture) erase(path string) {
	_, err := f.Metadata.Commit(f.ctx, metadata.Delete(path, metadata.AnyVersion))
	f.NoError(err)
}

func (f fixture) overwrite(path string, data []byte) {
	_, err := f.Metadata.Commit(f.ctx, metadata.Set(path, data, metadata.AnyVersion))
	f.NoError(err)
}

// edit rewrites the record at path.
func edit[R cluster.Record](f fixture, path string, record R, change func(R)) {
	_, err := cluster.GetLatest(f.ctx, f.Metadata, path, record)
	f.NoError(err)
	change(record)
	f.overwrite(path, cluster.Encode(record))
}

// findings has a line for each damaged range, and the paths of the undecodable records.
type findings struct{ ranges, records []string }

func (r *findings) Damage(d *adminv1.Damage) {
	kind := map[bool]string{false: "segment", true: "log"}[d.Log]
	r.ranges = append(r.ranges, fmt.Sprintf("%s %s %d..%d %s %s", kind, d.Name, d.Start, d.End, strings.TrimPrefix(d.Cause.String(), "DAMAGE_CAUSE_"), d.Path))
}

func (r *findings) Undecodable(record *adminv1.UndecodableRecord) {
	r.records = append(r.records, record.Path)
}

// list returns the damage that the cluster lists, and checks that the status counts the same.
func (f fixture) list() (found findings) {
	f.t.Helper()
	stream, err := f.admin.ListDamage(f.ctx, &adminv1.ListDamageRequest{})
	f.NoError(err)
	damaged := map[bool]map[string]bool{false: {}, true: {}}
	for {
		page, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		f.NoError(err)
		f.LessOrEqual(len(page.Damage)+len(page.Undecodable), 256)
		for _, d := range page.Damage {
			found.Damage(d)
			damaged[d.Log][d.Name] = true
		}
		for _, record := range page.Undecodable {
			found.Undecodable(record)
		}
	}
	status, err := f.admin.ClusterStatus(f.ctx, &adminv1.ClusterStatusRequest{})
	f.NoError(err)
	f.EqualValues(len(damaged[false]), status.DamagedSegments)
	f.EqualValues(len(damaged[true]), status.DamagedLogs)
	f.EqualValues(len(found.records), status.UndecodableRecords)
	return found
}

func (f fixture) expect(ranges ...string) {
	f.t.Helper()
	f.Equal(ranges, f.list().ranges)
}

// auditWith audits from outside the nodes, and calls beforeGet before each read of a record.
func (f fixture) auditWith(beforeGet func(path string)) (found findings) {
	client, _ := f.Ledgers(ledger.Options{})
	store := &inproc.Store{Store: f.Metadata}
	if beforeGet != nil {
		store.BeforeGet(beforeGet)
	}
	repairer := repair.New(repair.Config{Metadata: store, Ledgers: client, Log: slog.New(slog.DiscardHandler)})
	defer repairer.Close()
	view, err := repairer.Survey(f.ctx)
	f.NoError(err)
	_, err = repairer.Audit(f.ctx, view, &found)
	f.NoError(err)
	return found
}

func (f fixture) remove(path string) error {
	_, err := f.admin.RemoveRecord(f.ctx, &adminv1.RemoveRecordRequest{Path: path, Confirmed: true})
	return err
}
