package bookie

import (
	"sync"
	"sync/atomic"

	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/engine/admission"
)

// diskWatch tracks free space, so that the bookie turns read-only before its disk fills. Pebble cannot survive
// a full disk, and fences, deletions and compactions need room too.
type diskWatch struct {
	// mu serialises checkDisk.
	mu sync.Mutex
	// room is the admission.Room that the free space allows.
	room atomic.Int32
	// free and total are in bytes, as of the last check. free includes the ballast.
	free, total atomic.Uint64
	// unchecked counts the bytes added since the last check.
	unchecked atomic.Uint64
	ballast   *ballast
	// storedAtStart is the size of the store when the bookie started.
	storedAtStart uint64
	// changed is signalled when room changes, so that keepRecord updates the bookie's record at once.
	changed chan struct{}
}

// noteAdded counts incoming bytes, and checks the disk each time they reach a sixteenth of the reserve. Fast
// writers could otherwise use up the reserve between two periodic checks.
func (b *Bookie) noteAdded(bytes int) {
	if b.disk.unchecked.Add(uint64(bytes)) > b.config.DiskReserve/16 {
		b.checkDisk()
	}
}

// checkDisk measures the free space, takes or drops the ballast, and sets which adds the bookie accepts.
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
	free := usage.AvailBytes
	held := b.disk.ballast.bytes()
	if free < b.config.DiskReserve/8 {
		b.disk.ballast.drop()
	} else if free > b.config.DiskReserve {
		b.disk.ballast.take(b.disk.storedAtStart + b.activity.added.Load() + b.activity.repaired.Load())
	}
	free += held
	b.disk.free.Store(free)

	before := admission.Room(b.disk.room.Load())
	room := admission.Ample
	// To leave a level, free space must exceed its watermark by a quarter of the reserve. Otherwise the bookie
	// would flap between two levels.
	below := func(level admission.Room, watermark uint64) bool {
		return free < watermark || before >= level && free < watermark+b.config.DiskReserve/4
	}
	if below(admission.ReadOnly, b.config.DiskReserve) {
		room = admission.ReadOnly
	} else if below(admission.Tier1Only, b.config.DiskReserve+b.config.Tier1Reserve) {
		room = admission.Tier1Only
	}
	b.disk.room.Store(int32(room))
	if room == before {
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

// room returns which adds the bookie accepts, given both its free space and the operator's mode.
func (b *Bookie) room() admission.Room {
	if b.operatorReadOnly.Load() {
		return admission.ReadOnly
	}
	return admission.Room(b.disk.room.Load())
}
