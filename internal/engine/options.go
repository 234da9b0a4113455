package engine

import (
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/internal/engine/directio"
	"github.com/daybook-storage/daybook/internal/pebbledir"
)

const (
	// memTableBytes is several times indexBytes, so that most pending records are removed before they are flushed.
	memTableBytes = 16 << 20
	// cacheBytes leaves 8 MiB for blocks, because Pebble charges its two memtables to the block cache.
	cacheBytes = 2*memTableBytes + 8<<20
)

// pebbleOptions returns the options of the main store.
func pebbleOptions(files vfs.FS, log *slog.Logger) *pebble.Options {
	options := &pebble.Options{
		FS:                    pebbledir.GuardFooters(directio.Wrap(files)),
		CacheSize:             cacheBytes,
		MemTableSize:          memTableBytes,
		L0StopWritesThreshold: 64,
	}

	// By default Pebble doubles the target size of its files at each level. That size includes their values
	// in blob files, and a compaction must fit into the disk reserve, so all levels get the same small target.
	for level := range options.TargetFileSizes {
		options.TargetFileSizes[level] = memTableBytes
	}
	options.Levels[0].BlockSize = 8 << 10
	options.Levels[0].Compression = func() *sstable.CompressionProfile { return sstable.NoCompression }
	guardBlobs(options, log)

	options.Experimental.SpanPolicyFunc = spanPolicy
	// Pebble must not cut keys out of a file. See Engine.removeDamaged.
	options.Experimental.EnableDeleteOnlyCompactionExcises = func() bool { return false }
	// Do not let reads trigger compactions. Reads are sequential, so that would rewrite runs for no gain.
	options.Experimental.ReadSamplingMultiplier = -1
	return options
}

// spanPolicy gives the pending records and the keyed runs files of their own, so that compacting the keys around them
// rewrites neither. Only keyed runs go into blob files.
func spanPolicy(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	var prefix byte
	if len(start) > 0 {
		prefix = start[0]
	}
	if prefix != runPrefix {
		policy.ValueStoragePolicy = pebble.ValueStorageLowReadLatency
	}
	for _, boundary := range []byte{pendingPrefix, runPrefix, runPrefix + 1} {
		if prefix < boundary {
			return policy, []byte{boundary}, nil
		}
	}
	return policy, nil, nil
}
