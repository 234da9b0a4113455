package damage_test

import (
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain/nameindex"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/ledger"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/test/inproc"
	"github.com/daybook-storage/daybook/tier2"
)

func TestOnlyAnUndecodableRecordIsRemoved(t *testing.T) {
	f := start(t)
	handle := f.segment("s", 2)
	head, links := cluster.Segments.Path(handle.Incarnation), f.head(handle).Chain
	// A newer format may give a known field content that this program cannot parse.
	f.overwrite(pathOf(links[1]), []byte{0x08, cluster.LatestFormat + 1, 0x1a, 1, 0xff})
	for path, refusal := range map[string]string{
		head: "can be decoded", pathOf(links[0]): "can be decoded", pathOf(links[1]): "upgrade",
		cluster.Ledgers.Path(1 << 40): "no such record", cluster.Logs.Path(handle.Incarnation): "no such record",
		cluster.RecordPath: "not the path", "/ledgers": "not the path", "": "not the path", head + "/": "not the path",
	} {
		err := f.remove(path)
		f.ErrorContains(err, refusal, path)
		f.NotEqual(codes.Unavailable, status.Code(err), "a refusal is not retried")
	}
	f.Len(f.IDs(cluster.Ledgers), 2)

	f.overwrite(head, garbage)
	response, err := f.admin.RemoveRecord(f.ctx, &adminv1.RemoveRecordRequest{Path: head})
	f.NoError(err)
	f.Contains(response.Consequence, `The segment "s" is removed`)
	f.Len(f.IDs(cluster.Segments), 1, "nothing is removed without confirmation")
}

func TestAHeadGoesWithItsNameAndWorkListEntriesAndItsWriterIsFenced(t *testing.T) {
	f := start(t)
	handle := f.growing("s", tier2.CreateOptions{RetentionBytes: 1 << 30})
	bystander := f.growing("bystander", tier2.CreateOptions{})
	tail, path := f.head(handle).Tail.LedgerId, cluster.Segments.Path(handle.Incarnation)
	f.overwrite(path, garbage)
	lost := f.Nodes[0].Metadata.Once(metadata.OpDelete, path, inproc.LoseReply)
	f.NoError(f.remove(path))
	f.True(lost.Load())

	_, err := f.segments.Append(f.ctx, handle, tenBytes)
	f.Error(err)
	f.Empty(f.list())
	f.Empty(f.IDs(cluster.Retained))
	record := &recordsv1.Ledger{}
	f.Get(cluster.Ledgers, f.head(bystander).Tail.LedgerId, record)
	f.Equal(recordsv1.LedgerState_LEDGER_STATE_OPEN, record.State)
	f.segment("s", 1)
	f.NoError(f.Nodes[0].Tidy())
	f.NoError(f.Nodes[0].Sweep())
	f.True(f.Nodes[0].Holds(tail, 0), "no data is erased")
}

func TestANameWithoutAHeadIsRemoved(t *testing.T) {
	f := start(t)
	log := f.log(1)
	path, _ := f.logHead()
	f.erase(path)
	f.NoError(f.remove(path))
	_, err := log.Append(f.ctx, tenBytes)
	f.Error(err)
	f.Empty(f.list())
	f.log(1)
}

func TestARemovalLeavesABackupItsImage(t *testing.T) {
	f := start(t)
	first := cluster.Segments.Path(f.segment("s", 0).Incarnation)
	f.log(1)
	path, _ := f.logHead()
	f.overwrite(path, garbage)
	var saved []byte
	f.NoError(snapshot.Read(f.ctx, f.Metadata, func(image *recordsv1.NodeImage) error {
		switch image.Path {
		case first:
			return f.remove(path)
		case path:
			saved = image.Data
		}
		return nil
	}))
	f.Equal(garbage, saved)
}

func TestALedgersWriterIsFencedBeforeItsRecordGoes(t *testing.T) {
	f := start(t)
	other := f.Add()
	other.Start()
	client, _ := f.Ledgers(ledger.Options{})
	writer, err := client.Create(f.ctx, ledger.CreateOptions{Quorum: oneCopy})
	f.NoError(err)
	_, err = writer.Append(f.ctx, tenBytes)
	f.NoError(err)
	path := cluster.Ledgers.Path(writer.ID())
	f.overwrite(path, garbage)
	f.NoError(f.remove(path))
	_, err = writer.Append(f.ctx, tenBytes)
	f.ErrorIs(err, ledger.ErrFenced)

	f.NoError(cluster.Commit(f.ctx, f.Metadata, metadata.Create(path, garbage)))
	other.Stop()
	f.ErrorContains(f.remove(path), "is down")
	f.Equal([]string{path}, f.list().records)
}

func TestUndecodableRecordsHoldUpCollectionOnlyUntilTheyAreRemoved(t *testing.T) {
	f := start(t)
	handle := f.segment("s", 2)
	path, intent := pathOf(f.head(handle).Chain[0]), cluster.Intents.Path(1<<40)
	f.overwrite(path, garbage)
	f.NoError(cluster.Commit(f.ctx, f.Metadata, metadata.Create(intent, garbage)))
	f.NoError(f.segments.Delete(f.ctx, handle))
	f.Error(f.Nodes[0].Tidy())
	f.Equal(findings{records: []string{path, intent}}, f.list())
	f.NoError(f.remove(path))
	f.NoError(f.remove(intent))
	f.Empty(f.list())
	f.Audit()
}

func TestASegmentWithAnUndecodableTailIsListedAndCanBeDeleted(t *testing.T) {
	f := start(t)
	handle := f.growing("s", tier2.CreateOptions{})
	path := cluster.Ledgers.Path(f.head(handle).Tail.LedgerId)
	f.Nodes[0].Stop()
	f.overwrite(path, garbage)
	f.Nodes[0].Start()
	var lengths []int64
	for info, err := range f.segments.List(f.ctx, "", "") {
		f.NoError(err)
		lengths = append(lengths, info.Length)
	}
	f.Equal([]int64{-1}, lengths)
	f.ErrorContains(f.segments.Delete(f.ctx, handle), path)
	f.admin = adminv1.NewAdminServiceClient(f.Nodes[0].Conn())
	f.NoError(f.remove(path))
	f.NoError(f.segments.Delete(f.ctx, handle))
	f.Empty(f.list())
}

// unname removes a segment's name from the index, makes its head undecodable, and returns the head's path.
func (f fixture) unname(name string, handle tier2.Handle) string {
	removeName, err := nameindex.Index{Store: f.Metadata, Root: cluster.SegmentNames}.Remove(f.ctx, name, handle.Incarnation)
	f.NoError(err)
	_, err = f.Metadata.Commit(f.ctx, removeName...)
	f.NoError(err)
	path := cluster.Segments.Path(handle.Incarnation)
	f.overwrite(path, garbage)
	return path
}

func TestTheWriterOfAHeadWithoutANameIsFenced(t *testing.T) {
	f := start(t)
	handle := f.growing("s", tier2.CreateOptions{})
	f.NoError(f.remove(f.unname("s", handle)))
	_, err := f.segments.Append(f.ctx, handle, tenBytes)
	f.Error(err)
}

func TestTheWriterOfAHeadWithoutANameIsToldFromItsNamesakes(t *testing.T) {
	f := start(t)
	handle := f.growing("s", tier2.CreateOptions{})
	path := f.unname("s", handle)
	namesake := f.growing("s", tier2.CreateOptions{})
	client, _ := f.Ledgers(ledger.Options{})
	program, err := client.Create(f.ctx, ledger.CreateOptions{Quorum: oneCopy, Custom: map[string][]byte{"segment": []byte("s")}})
	f.NoError(err)
	f.NoError(f.remove(path))

	_, err = f.segments.Append(f.ctx, handle, tenBytes)
	f.Error(err)
	record := &recordsv1.Ledger{}
	f.Get(cluster.Ledgers, f.head(namesake).Tail.LedgerId, record)
	f.Equal(recordsv1.LedgerState_LEDGER_STATE_OPEN, record.State)
	_, err = program.Append(f.ctx, tenBytes)
	f.NoError(err, "a program's own ledger is no tail, whatever its custom metadata says")
}

func TestAHeadsWriterIsFencedThoughItsTailIsUndecodableToo(t *testing.T) {
	f := start(t)
	handle := f.growing("s", tier2.CreateOptions{})
	path := cluster.Segments.Path(handle.Incarnation)
	f.overwrite(cluster.Ledgers.Path(f.head(handle).Tail.LedgerId), garbage)
	f.overwrite(path, garbage)
	f.NoError(f.remove(path))
	_, err := f.segments.Append(f.ctx, handle, tenBytes)
	f.Error(err)
}
