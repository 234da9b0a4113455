// Package backup saves a cluster's metadata, and restores it from the bookies' journal or, failing that, from a file.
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

// magic comes first, within the compression, whose checksum and length end the file.
const magic = "Daybook metadata backup\n"

// ErrBadFile means that a file is not a whole backup.
var ErrBadFile = errors.New("not a whole Daybook backup")

// Write saves one cut of the heads and chains, and the other records as they are
// afterwards. It leaves out what a restore can rebuild. After an error, out has no whole backup.
func Write(ctx context.Context, store metadata.Store, clusterID string, out io.Writer) error {
	began, err := readWhole(ctx, store, clusterID)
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
	_, _ = io.WriteString(compressed, magic) // the next write repeats its error
	err = write(&recordsv1.BackupHeader{FormatVersion: began.FormatVersion, ClusterId: clusterID, TakenUnixMs: time.Now().UnixMilli()})
	for _, step := range []func() error{
		func() error { return snapshot.Read(ctx, store, visit) },
		func() error { return cluster.Intents.Scan(ctx, store, visit) },
		func() error { return cluster.Ledgers.Scan(ctx, store, visit) },
		func() error { return cluster.DeletedLedgers.Scan(ctx, store, visit) },
		func() error { return cluster.VisitChildren(ctx, store, cluster.BookiesPath, visit) },
		func() error { return cluster.VisitChildren(ctx, store, cluster.SettingsPath, visit) },
		func() error { return cluster.VisitNode(ctx, store, cluster.CounterPath, visit) },
		func() error {
			_, err := readWhole(ctx, store, clusterID)
			return err
		},
		compressed.Close,
	} {
		if err == nil {
			err = step()
		}
	}
	return err
}

// readWhole keeps a store that is wiped midway, or half restored, from passing for a small one.
func readWhole(ctx context.Context, store metadata.Store, clusterID string) (*recordsv1.Cluster, error) {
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
	// format is that of the cluster at the time.
	format uint32
	nodes  records
}

// Read verifies a backup to its end.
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
	content, header := bufio.NewReader(compressed), &recordsv1.BackupHeader{}
	if start, err := content.Peek(len(magic)); string(start) != magic {
		return nil, cmp.Or(err, errors.New("it starts otherwise"))
	}
	_, _ = content.Discard(len(magic)) // they are buffered
	if err := protodelim.UnmarshalFrom(content, header); err != nil {
		return nil, err
	}
	if header.FormatVersion < cluster.FormatVersion || header.FormatVersion > cluster.LatestFormat {
		return nil, fmt.Errorf("it has format version %d, and this program reads up to %d", header.FormatVersion, cluster.LatestFormat)
	}
	f := &File{ClusterID: header.ClusterId, Taken: time.UnixMilli(header.TakenUnixMs), format: header.FormatVersion, nodes: records{}}
	for {
		image := &recordsv1.NodeImage{}
		if _, err := content.Peek(1); errors.Is(err, io.EOF) {
			return f, nil
		} else if err = cmp.Or(err, protodelim.UnmarshalFrom(content, image)); err != nil {
			return nil, err
		}
		if f.nodes[image.Path] = image.Data; image.Absent {
			delete(f.nodes, image.Path)
		}
	}
}

// Format1 is the backup as package format1 takes it.
func (f *File) Format1() *format1.File {
	return &format1.File{ClusterID: f.ClusterID, Taken: f.Taken, Nodes: f.nodes}
}

// Count is how many records of a tree the backup has.
func (f *File) Count(tree cluster.Tree) int64 { return f.nodes.count(tree) }
