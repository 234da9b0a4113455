package backup

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/backup/format1"
	"github.com/daybook-storage/daybook/internal/chain/snapshot"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// magic starts the uncompressed content of a backup file. A BackupHeader and any number of NodeImages follow,
// each prefixed with its length. The whole is one gzip stream, whose final checksum and length reveal a
// damaged or truncated file.
const magic = "Daybook metadata backup\n"

// ErrBadFile means that a file is damaged, truncated, of an unknown format, or not a backup at all.
var ErrBadFile = errors.New("not a whole Daybook backup")

// Write writes a backup of a running cluster to out. It saves a snapshot of the heads and chain pages, and then
// the other records, each as it is when it is read. It leaves out the name indexes, the work lists, the epoch
// floor and the Kafka brokers' view. After an error, out does not hold a valid backup.
func Write(ctx context.Context, store metadata.Store, clusterID string, out io.Writer) error {
	began, err := readIntactCluster(ctx, store, clusterID)
	if err != nil {
		return err
	}
	compressed := gzip.NewWriter(out)
	var mu sync.Mutex
	write := func(message proto.Message) error {
		mu.Lock()
		defer mu.Unlock()
		_, err := protodelim.MarshalTo(compressed, message)
		return err
	}
	visit := func(image *recordsv1.NodeImage) error { return write(image) }

	_, _ = io.WriteString(compressed, magic) // If this fails, so does the next write.
	header := &recordsv1.BackupHeader{FormatVersion: began.FormatVersion, ClusterId: clusterID, TakenUnixMs: time.Now().UnixMilli()}
	if err := write(header); err != nil {
		return err
	}
	if err := snapshot.Read(ctx, store, visit); err != nil {
		return err
	}
	for _, tree := range []cluster.Tree{cluster.Intents, cluster.Ledgers, cluster.DeletedLedgers} {
		if err := tree.Scan(ctx, store, visit); err != nil {
			return err
		}
	}
	for _, dir := range []string{cluster.BookiesPath, cluster.SettingsPath} {
		if err := cluster.VisitChildren(ctx, store, dir, visit); err != nil {
			return err
		}
	}
	if err := cluster.VisitNode(ctx, store, cluster.CounterPath, visit); err != nil {
		return err
	}

	// A store that was wiped during the scans would otherwise give a valid backup that lacks records.
	if _, err := readIntactCluster(ctx, store, clusterID); err != nil {
		return err
	}
	return compressed.Close()
}

// readIntactCluster returns the cluster's record. It fails with cluster.ErrNoCluster if the store is empty,
// holds another cluster, or is in the middle of a restore.
func readIntactCluster(ctx context.Context, store metadata.Store, clusterID string) (*recordsv1.Cluster, error) {
	record, err := cluster.Read(ctx, store)
	if err == nil && (record.Id != clusterID || record.Restoring) {
		err = cluster.ErrNoCluster
	}
	return record, err
}

// File is a backup in memory.
type File struct {
	ClusterID string
	Taken     time.Time
	// format is the cluster's format version when the backup was taken.
	format uint32
	nodes  records
}

// Read loads a whole backup into memory and verifies its checksum. Every error matches ErrBadFile.
func Read(in io.Reader) (*File, error) {
	f, err := read(in)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadFile, err)
	}
	return f, nil
}

func read(in io.Reader) (*File, error) {
	compressed, err := gzip.NewReader(in)
	if err != nil {
		return nil, err
	}
	content := bufio.NewReader(compressed)
	if start, err := content.Peek(len(magic)); string(start) != magic {
		return nil, cmp.Or(err, errors.New("it starts otherwise"))
	}
	_, _ = content.Discard(len(magic)) // This cannot fail, since Peek has buffered the bytes.

	header := &recordsv1.BackupHeader{}
	if err := protodelim.UnmarshalFrom(content, header); err != nil {
		return nil, err
	}
	if header.FormatVersion < cluster.Format1 || header.FormatVersion > cluster.LatestFormat {
		return nil, fmt.Errorf("it has format version %d, and this program reads up to %d", header.FormatVersion, cluster.LatestFormat)
	}

	f := &File{ClusterID: header.ClusterId, Taken: time.UnixMilli(header.TakenUnixMs), format: header.FormatVersion, nodes: records{}}
	for {
		_, peekErr := content.Peek(1)
		if errors.Is(peekErr, io.EOF) {
			return f, nil
		}
		image := &recordsv1.NodeImage{}
		readErr := protodelim.UnmarshalFrom(content, image)
		if err := cmp.Or(peekErr, readErr); err != nil {
			return nil, err
		}
		if image.Absent {
			delete(f.nodes, image.Path)
		} else {
			f.nodes[image.Path] = image.Data
		}
	}
}

// Format1 converts the backup to the type that format1.Restore takes.
func (f *File) Format1() *format1.File {
	return &format1.File{ClusterID: f.ClusterID, Taken: f.Taken, Nodes: f.nodes}
}

// Count returns how many records of a tree the backup has.
func (f *File) Count(tree cluster.Tree) int64 { return f.nodes.count(tree) }
