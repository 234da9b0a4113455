package bookie

import (
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/engine/admission"
)

// diskWatch turns the bookie read-only before its disk fills. Pebble cannot
// survive a full one, and fences, deletions and compactions need room too.
type diskWatch struct {
	mu          sync.Mutex
	room        atomic.Int32
	free, total atomic.Uint64
	unchecked   atomic.Uint64
	ballast     *ballast
	// changed asks for the bookie's record to be brought up to date.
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
	usage, err := b.engine.DiskUsage()
	if err != nil {
		b.log.Error("cannot tell the free disk space", "error", err)
		return
	}
	b.disk.total.Store(usage.TotalBytes)
	free, held := usage.AvailBytes, b.disk.ballast.bytes()
	if free < b.config.DiskReserve/8 {
		b.disk.ballast.drop()
	} else if free > b.config.DiskReserve {
		b.disk.ballast.take()
	}
	free += held
	b.disk.free.Store(free)
	before, room := admission.Room(b.disk.room.Load()), admission.Ample
	// A bookie turns back a little above where it turned, or it would flap.
	below := func(level admission.Room, watermark uint64) bool {
		return free < watermark || before >= level && free < watermark+b.config.DiskReserve/4
	}
	if below(admission.ReadOnly, b.config.DiskReserve) {
		room = admission.ReadOnly
	} else if below(admission.Tier1Only, b.config.DiskReserve+b.config.Tier1Reserve) {
		room = admission.Tier1Only
	}
	if b.disk.room.Store(int32(room)); room == before {
		return
	}
	switch room {
	case admission.ReadOnly:
		b.log.Warn("the disk is nearly full; read-only until space is freed", "free_bytes", free)
	case admission.Tier1Only:
		b.log.Warn("the disk is filling up; only logs are written until space is freed", "free_bytes", free)
	case admission.Ample:
		b.log.Info("the disk has room; writable again", "free_bytes", free)
	}
	background.Signal(b.disk.changed)
}

func (b *Bookie) room() admission.Room {
	if b.madeReadOnly.Load() {
		return admission.ReadOnly
	}
	return admission.Room(b.disk.room.Load())
}
