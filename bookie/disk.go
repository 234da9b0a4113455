package bookie

import (
	"sync"
	"sync/atomic"
)

// diskWatch turns the bookie read-only before its disk fills. Pebble cannot
// survive a full one, and fences, deletions and compactions need room too.
type diskWatch struct {
	mu        sync.Mutex
	readOnly  atomic.Bool
	free      atomic.Uint64
	unchecked atomic.Uint64
	// changed asks for the registration to be brought up to date.
	changed chan struct{}
}

// noteAdded checks early when adds could outrun the periodic check.
func (b *Bookie) noteAdded(bytes int) {
	if b.disk.unchecked.Add(uint64(bytes)) > b.config.DiskReserve/16 {
		b.checkDisk()
	}
}

func (b *Bookie) checkDisk() {
	b.disk.mu.Lock()
	defer b.disk.mu.Unlock()
	b.disk.unchecked.Store(0)
	free, err := b.engine.FreeBytes()
	if err != nil {
		b.log.Error("cannot tell the free disk space", "error", err)
		return
	}
	b.disk.free.Store(free)
	needed := b.config.DiskReserve
	if b.disk.readOnly.Load() {
		needed += needed / 4 // or it would flap
	}
	full := free < needed
	if b.disk.readOnly.Swap(full) == full {
		return
	}
	if full {
		b.log.Warn("the disk is nearly full; read-only until space is freed", "free_bytes", free, "reserve_bytes", needed)
	} else {
		b.log.Info("the disk has room; writable again", "free_bytes", free)
	}
	select {
	case b.disk.changed <- struct{}{}:
	default:
	}
}
