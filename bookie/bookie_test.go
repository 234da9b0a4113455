package bookie_test

import (
	"bytes"
	"context"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/zookeeper"
	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

const (
	stored           = bookiev1.AddResult_ADD_RESULT_STORED
	fenced           = bookiev1.AddResult_ADD_RESULT_FENCED
	wrongIncarnation = bookiev1.AddResult_ADD_RESULT_WRONG_INCARNATION
)

// fixture addresses ledger 1 on the incarnation that the bookie first had.
type fixture struct {
	*require.Assertions
	*inproc.Node
	t           *testing.T
	ctx         context.Context
	cluster     *inproc.Cluster
	incarnation uint64
}

func start(t *testing.T) fixture {
	t.Parallel()
	c := inproc.Start(t, 1)
	return fixture{require.New(t), c.Nodes[0], t, harness.Context(t), c, c.Nodes[0].Probe().Incarnation}
}

func (f fixture) service() bookiev1.BookieServiceClient {
	return bookiev1.NewBookieServiceClient(f.Conn())
}

func encoded(id int64) []byte {
	return (&entry.Entry{Ledger: 1, ID: id, LAC: id - 1, End: 1000 * (id + 1), Payload: harness.RandomBytes(byte(id), 1000)}).AppendTo(nil)
}

func (f fixture) addOf(id int64) *bookiev1.Add {
	return &bookiev1.Add{LedgerId: 1, Incarnation: f.incarnation, Entries: [][]byte{encoded(id)}}
}

func (f fixture) send(adds ...*bookiev1.Add) []bookiev1.AddResult {
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	stream, err := f.service().Add(ctx)
	f.NoError(err)
	f.NoError(stream.Send(&bookiev1.AddRequest{Adds: adds}))
	response, err := stream.Recv()
	f.NoError(err)
	return response.Results
}

func (f fixture) add(id int64) bookiev1.AddResult { return f.send(f.addOf(id))[0] }

func (f fixture) read(fence bool) (*bookiev1.ReadResponse, error) {
	return f.service().Read(f.ctx, &bookiev1.ReadRequest{
		LedgerId: 1, Incarnation: f.incarnation, LastEntry: math.MaxInt64, MaxBytes: 1 << 20, Fence: fence,
	})
}

func (f fixture) registration() (registered, readOnly bool) {
	bookies, err := roster.List(f.ctx, f.cluster.Metadata)
	f.NoError(err)
	return bookies[0].Registration != nil, bookies[0].Full
}

func TestBookieVerifiesChecksums(t *testing.T) {
	f := start(t)
	damaged, misdirected := f.addOf(1), f.addOf(2)
	damaged.Entries[0][100]++
	misdirected.LedgerId = 2
	bad := bookiev1.AddResult_ADD_RESULT_BAD_ENTRY
	f.Equal([]bookiev1.AddResult{bad, stored, bad}, f.send(damaged, f.addOf(0), misdirected))
	response, err := f.read(false)
	f.NoError(err)
	f.Equal(encoded(0), response.Entries)
}

func TestRecoveryReadFences(t *testing.T) {
	f := start(t)
	_, err := f.read(false)
	f.NoError(err)
	f.Equal(stored, f.add(0), "a plain read does not")
	response, err := f.read(true)
	f.NoError(err)
	f.EqualValues(math.MaxInt64, response.AbsentBefore)
	f.Equal(fenced, f.add(1))
}

func (f fixture) restartWithSyncGate() *harness.SyncGate {
	f.Stop()
	gate := harness.NewSyncGate(f.Disk)
	f.Config.FS = gate
	f.Start()
	return gate
}

// The add is queued behind a sync that is held up, so Pebble does not show it yet.
func TestFencingReadWaitsForEarlierAddsAndItsSync(t *testing.T) {
	f := start(t)
	reached, release := f.restartWithSyncGate().Hold()
	defer release()
	received := make(chan struct{}, 3)
	f.SetHook(inproc.On(func(context.Context, *bookiev1.AddRequest) error {
		received <- struct{}{}
		return nil
	}))
	stream, err := f.service().Add(f.ctx)
	f.NoError(err)
	f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(0)}}))
	harness.Receive(t, "the sync", reached)
	f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(1)}}))
	// A frame is received only once the one before it is admitted.
	f.NoError(stream.Send(&bookiev1.AddRequest{}))
	for range 3 {
		harness.Receive(t, "a frame", received)
	}

	impatient := f
	var cancel context.CancelFunc
	impatient.ctx, cancel = context.WithTimeout(f.ctx, 300*time.Millisecond)
	defer cancel()
	_, err = impatient.read(true)
	f.Equal(codes.DeadlineExceeded, status.Code(err), "it answered while the sync was held")
	release()
	response, err := f.read(true)
	f.NoError(err)
	f.Equal(append(encoded(0), encoded(1)...), response.Entries)
}

func TestBookieWithAHungDiskIsNotOffered(t *testing.T) {
	f := start(t)
	gate := f.restartWithSyncGate()
	_, release := gate.Hold()
	defer release()
	service := f.service()
	stream, err := service.Add(f.ctx)
	f.NoError(err)
	f.NoError(stream.Send(&bookiev1.AddRequest{Adds: []*bookiev1.Add{f.addOf(0)}}))
	probe := func() codes.Code {
		_, err := service.Probe(f.ctx, &bookiev1.ProbeRequest{})
		return status.Code(err)
	}
	harness.Await(t, "probes fail", func() bool { return probe() == codes.Unavailable })
	release()
	harness.Await(t, "probes succeed", func() bool { return probe() == codes.OK })
}

func TestDeletedLedgerIsFencedAndNotAbsent(t *testing.T) {
	f := start(t)
	f.Equal(stored, f.add(0))
	_, err := f.service().Delete(f.ctx, &bookiev1.DeleteRequest{LedgerId: 1})
	f.NoError(err)
	f.Stop()
	f.Start()
	f.Equal(fenced, f.add(1))
	_, err = f.read(true)
	f.Equal(codes.NotFound, status.Code(err))
}

func TestRestartKeepsTheIncarnation(t *testing.T) {
	f := start(t)
	f.Equal(stored, f.add(0))
	id := f.Config.Address
	f.Stop()
	f.NoError(os.WriteFile(filepath.Join(f.Config.Dir, pebbledir.CommitMarkName), []byte("a damaged mark proves nothing"), 0o600))
	f.Config.Address = harness.Address(t)
	f.Start()
	f.Equal(stored, f.add(1))
	f.Equal(id, f.Probe().BookieId)
}

func (f fixture) copyDir() string {
	backup := filepath.Join(f.t.TempDir(), "backup")
	f.NoError(os.CopyFS(backup, os.DirFS(f.Config.Dir)))
	return backup
}

func TestLostState(t *testing.T) {
	for name, test := range map[string]struct {
		// lose runs on a stopped bookie that has entries 0 and 1; backup has only entry 0.
		lose  func(f fixture, backup string)
		holds []byte
	}{
		"Wiped":      {func(f fixture, _ string) { f.NoError(os.RemoveAll(f.Config.Dir)) }, nil},
		"RolledBack": {func(f fixture, backup string) { f.Config.Dir = backup }, encoded(0)},
		"RolledBackAndSwappedBack": {func(f fixture, backup string) {
			f.Config.Dir = f.t.TempDir()
			f.Start()
			f.Stop()
			f.Config.Dir = backup
		}, encoded(0)},
		"LogDamaged": {func(f fixture, _ string) {
			logs, err := filepath.Glob(filepath.Join(f.Config.Dir, pebbledir.StoreName, "*.log"))
			f.NoError(err)
			newest := logs[len(logs)-1]
			data, err := os.ReadFile(newest)
			f.NoError(err)
			data[bytes.Index(data, encoded(1))]++
			f.NoError(os.WriteFile(newest, data, 0o600))
		}, encoded(0)},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			f.Equal(stored, f.add(0))
			f.Stop()
			backup := f.copyDir()
			f.Start()
			// Only a restored directory needs the metadata store's copy of the commit mark.
			f.Metadata.Down.Store(!strings.HasPrefix(name, "RolledBack"))
			f.Equal(stored, f.add(1))
			f.Stop()
			f.Metadata.Down.Store(false)
			test.lose(f, backup)
			var log bytes.Buffer
			f.Config.Logger = slog.New(slog.NewTextHandler(&log, nil))
			f.Start()

			f.Equal(wrongIncarnation, f.add(2))
			response, err := f.read(false)
			f.NoError(err)
			f.Equal(test.holds, response.Entries, "old copies are still served")
			f.Zero(response.AbsentBefore, "what it lacks is unknown")
			_, err = f.service().Fence(f.ctx, &bookiev1.FenceRequest{LedgerId: 1, Incarnation: f.incarnation})
			f.Equal(codes.FailedPrecondition, status.Code(err))

			renewed := f.Probe().Incarnation
			f.Stop()
			f.Contains(log.String(), "joins as a new incarnation")
			f.Start()
			f.Equal(renewed, f.Probe().Incarnation)
		})
	}
}

func TestDirectoryOfAnotherClusterIsRefused(t *testing.T) {
	f := start(t)
	f.Stop()
	for members, refusal := range []error{bookie.ErrHalted, bookie.ErrWrongCluster} {
		other := inproc.Start(t, members)
		before, err := other.Metadata.Children(f.ctx, "/")
		f.NoError(err)
		stranger := other.Add()
		stranger.Config.Dir = f.Config.Dir
		f.ErrorIs(stranger.TryStart(), refusal)
		after, err := other.Metadata.Children(f.ctx, "/")
		f.NoError(err)
		f.Equal(before, after)
	}
	f.Start()
	f.Equal(stored, f.add(0))
}

func TestCallsForAnotherClusterAreRefused(t *testing.T) {
	f := start(t)
	pool := rpc.NewPool("another", auth.Credentials{})
	defer pool.Close()
	conn, err := pool.Get(f.Config.Address)
	f.NoError(err)
	_, err = bookiev1.NewBookieServiceClient(conn).Delete(f.ctx, &bookiev1.DeleteRequest{LedgerId: 1})
	f.ErrorContains(err, "belongs to cluster")
	stream, err := bookiev1.NewBookieServiceClient(conn).Add(f.ctx)
	f.NoError(err)
	_, err = stream.Recv()
	f.ErrorContains(err, "belongs to cluster")
	f.Equal(stored, f.add(0))
}

func TestRunningBookieIsNotDisplaced(t *testing.T) {
	f := start(t)
	sameDir := f.cluster.Add()
	sameDir.Config.Dir = f.Config.Dir
	f.ErrorIs(sameDir.TryStart(), bookie.ErrDirectoryInUse)

	sameID := f.cluster.Add().Config
	sameID.ID = f.Config.Address
	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	_, err := bookie.Open(ctx, sameID)
	f.Error(err)
	bookies, err := roster.List(f.ctx, f.cluster.Metadata)
	f.NoError(err)
	f.Equal(f.incarnation, bookies[0].Incarnation)
}

func TestJoinSurvivesLostReplies(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/cluster", "/bookies/", "/live/"} {
		n := inproc.Start(t, 0).Add()
		fired := n.Metadata.Once(metadata.OpCreate, path, inproc.LoseReply)
		n.Start()
		require.True(t, fired.Load())
	}
}

func TestNearlyFullDiskTurnsReadOnlyAndBack(t *testing.T) {
	f := start(t)
	f.Equal(stored, f.add(0))
	f.Disk.Full.Store(true)
	harness.Await(t, "it registers as read-only", func() bool { _, readOnly := f.registration(); return readOnly })
	f.Equal(bookiev1.AddResult_ADD_RESULT_READ_ONLY, f.add(1))

	response, err := f.read(true)
	f.NoError(err)
	f.Equal(encoded(0), response.Entries)
	writeBack := f.addOf(1)
	writeBack.Recovery = true
	f.Equal(stored, f.send(writeBack)[0])
	_, err = f.service().Delete(f.ctx, &bookiev1.DeleteRequest{LedgerId: 1})
	f.NoError(err)

	f.Disk.Full.Store(false)
	harness.Await(t, "it registers as writable", func() bool { registered, readOnly := f.registration(); return registered && !readOnly })
	f.False(f.Probe().ReadOnly)
}

func TestFillingDiskRefusesTier2First(t *testing.T) {
	f := start(t)
	f.Stop()
	f.Config.Tier1Reserve = 1 << 60
	f.Start()
	logged, repaired := f.addOf(0), f.addOf(1)
	logged.Tier1, repaired.Repair = true, true
	refused := bookiev1.AddResult_ADD_RESULT_READ_ONLY
	f.Equal([]bookiev1.AddResult{stored, refused, refused}, f.send(logged, f.addOf(1), repaired))
}

func TestLosingZooKeeperStopsNeitherAppendsNorReads(t *testing.T) {
	t.Parallel()
	ctx, server := harness.Context(t), harness.StartZooKeeper(t)
	proxy := harness.StartProxy(t, server.Address)
	store, err := zookeeper.Dial(ctx, "zk://"+proxy.Address+"/d", zookeeper.Options{SessionTimeout: 3 * time.Second})
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	direct, err := zookeeper.Dial(ctx, server.URL("d"), zookeeper.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { _ = direct.Close() })
	c := inproc.StartOn(t, store, 1)
	registered := func() bool {
		bookies, err := roster.List(ctx, direct)
		return err == nil && bookies[0].Registration != nil
	}
	client, _ := c.Ledgers(ledger.Options{})
	writer, err := client.Create(ctx, ledger.CreateOptions{Quorum: fencing.Quorum{Ensemble: 1, Write: 1, Ack: 1}})
	require.NoError(t, err)
	reader, err := client.Open(ctx, writer.ID())
	require.NoError(t, err)

	proxy.Partition()
	harness.Await(t, "the session has expired", func() bool { return !registered() })
	_, err = writer.Append(ctx, []byte("during the outage"))
	require.NoError(t, err)
	entries, err := reader.Follow(ctx, 0)
	require.NoError(t, err)
	require.Equal(t, "during the outage", string(entries[0].Payload))

	proxy.Heal()
	harness.Await(t, "the bookie registers again", registered)
	require.NoError(t, writer.Close(ctx))
}

func TestMain(m *testing.M) { harness.Main(m) }

func TestFrameOfTooManyAddsIsRefused(t *testing.T) {
	t.Parallel()
	stream, err := bookiev1.NewBookieServiceClient(inproc.Start(t, 1).Nodes[0].Conn()).Add(harness.Context(t))
	require.NoError(t, err)
	for _, test := range []struct {
		adds int
		want codes.Code
	}{{rpc.FrameItems, codes.OK}, {rpc.FrameItems + 1, codes.InvalidArgument}} {
		require.NoError(t, stream.Send(&bookiev1.AddRequest{Adds: slices.Repeat([]*bookiev1.Add{{}}, test.adds)}))
		_, err = stream.Recv()
		require.Equal(t, test.want, status.Code(err))
	}
}
