package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"
	"github.com/cockroachdb/pebble/v2/sstable/block"
	"github.com/cockroachdb/pebble/v2/sstable/colblk"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/pebbledir"
)

const (
	blobSuffix = ".blob"
	// rewriteAge is how old a blob file must be before Pebble may rewrite it to drop its deleted values. It is
	// also how long rewrites pause after one is refused.
	rewriteAge = 10 * time.Second
	// rewriteCategory is the write category with which Pebble creates the output file of a rewrite.
	rewriteCategory = "pebble-blob-file-rewrite"
)

// blobGuard is a file system that turns problems with blob files, where Pebble keeps large values, into
// errors. Pebble v2.1 panics if a blob file is missing or has a damaged footer, and if a rewrite fails after
// its output file was created.
type blobGuard struct {
	vfs.FS
	log *slog.Logger
	// rewriting is the input file of the latest rewrite. Pebble runs one rewrite at a time.
	rewriting atomic.Pointer[pebble.BlobFileInfo]
	// refusedAt is when Create last refused a rewrite. Without a pause, Pebble would try it again at once.
	refusedAt atomic.Pointer[time.Time]
}

// guardBlobs wraps options.FS, and separates large values into blob files.
func guardBlobs(options *pebble.Options, log *slog.Logger) {
	g := &blobGuard{FS: options.FS, log: log}
	options.FS = g
	options.AddEventListener(pebble.EventListener{
		BlobFileRewriteBegin: func(info pebble.BlobFileRewriteInfo) { g.rewriting.Store(&info.Input) },
	})
	options.Experimental.ValueSeparationPolicy = func() pebble.ValueSeparationPolicy {
		policy := pebble.ValueSeparationPolicy{
			Enabled: true, MinimumSize: 512, RewriteMinimumAge: rewriteAge, TargetGarbageRatio: 0.1,
			// A high limit keeps compactions from merging blob files. That would gain nothing, because a
			// sequential read of a ledger passes through each blob file once.
			MaxBlobReferenceDepth: 1000,
		}
		if at := g.refusedAt.Load(); at != nil && time.Since(*at) < rewriteAge {
			policy.TargetGarbageRatio = 1 // turns rewrites off
		}
		return policy
	}
}

func (g *blobGuard) Unwrap() vfs.FS { return g.FS }

// Open fails for a blob file that is missing or whose footer is damaged.
func (g *blobGuard) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if strings.HasSuffix(name, blobSuffix) {
		if err := g.check(name, func(*blob.FileReader) error { return nil }); err != nil {
			return nil, err
		}
	}
	return g.FS.Open(name, options...)
}

// Create refuses to create the output of a rewrite unless the whole input can be read and the disk has room.
// This is the last point at which a rewrite can fail without a panic.
func (g *blobGuard) Create(name string, category vfs.DiskWriteCategory) (file vfs.File, err error) {
	if category != rewriteCategory {
		return g.FS.Create(name, category)
	}
	input := g.rewriting.Load()
	inputPath := g.PathJoin(g.PathDir(name), input.DiskFileNum.String()+blobSuffix)
	err = g.check(inputPath, readAllBlocks)
	if err == nil {
		file, err = g.createWithRoom(name, input.Size)
	}
	if err != nil {
		g.log.Error("cannot free the space of deleted entries that share a file with others", "error", err)
		g.refusedAt.Store(new(time.Now()))
	}
	return file, err
}

func (g *blobGuard) createWithRoom(name string, size uint64) (vfs.File, error) {
	file, err := g.FS.Create(name, rewriteCategory)
	if err != nil {
		return nil, err
	}
	if err := file.Preallocate(0, int64(size)); errors.Is(err, syscall.ENOSPC) {
		return nil, errors.Join(err, file.Close(), g.Remove(name))
	}
	return file, nil
}

// check opens a blob file and calls read on it. It reports damage as ErrCorrupt, with only the text of the
// cause. Wrapping the cause would let Pebble recognise its own corruption error, and Pebble panics on that
// error when it opens a blob file.
func (g *blobGuard) check(name string, read func(*blob.FileReader) error) (err error) {
	defer func() {
		if err != nil && !pebbledir.IsEnvironmental(err) {
			err = fmt.Errorf("%w: %s: %s", ErrCorrupt, name, err.Error())
		}
	}()
	file, err := g.FS.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	readable, err := sstable.NewSimpleReadable(file)
	if err != nil {
		return err
	}
	reader, err := blob.NewFileReader(context.Background(), readable, blob.FileReaderOptions{})
	if err != nil {
		return err
	}
	return read(reader)
}

// readAllBlocks reads every value block of a blob file, which verifies their checksums. It finds the blocks by
// decoding the index block: after a header, the second column has each block's offset and then the end of the
// last block. Pebble's own way to visit the blocks, FileReader.Layout, prints every byte and takes seconds.
func readAllBlocks(reader *blob.FileReader) error {
	const headerBytes, offsetsColumn = 4, 1
	index, err := reader.ReadIndexBlock(context.Background(), block.NoReadEnv, nil)
	if err != nil {
		return err
	}
	defer index.Release()
	columns := colblk.DecodeBlock(index.BlockData(), headerBytes)
	offsets := colblk.DecodeColumn(&columns, offsetsColumn, columns.Rows()+1, colblk.DataTypeUint, colblk.DecodeUnsafeUints)
	for i := range columns.Rows() {
		place := block.Handle{Offset: offsets.At(i), Length: offsets.At(i+1) - offsets.At(i) - block.TrailerLen}
		values, err := reader.ReadValueBlock(context.Background(), block.NoReadEnv, nil, place)
		if err != nil {
			return err
		}
		values.Release()
	}
	return nil
}
