package engine

import "time"

const (
	// slowDiskRate is in bytes a second. Below it, copying all that a lane writes takes at most 3% of a core.
	slowDiskRate = 400 << 20
	// sampleBytes is how much a lane writes between two verdicts on its disk.
	sampleBytes = 32 << 20
)

// diskRate tells whether a lane's disk is slow. The zero value is ready for use, and takes the disk for fast.
//
// A lane lends its entries to a fast disk, which saves a copy. But they lie in small pages, and some virtual disks take
// those at half the rate of the huge pages that a copy is made in. So for a slow disk the lane copies, which costs little there.
type diskRate struct {
	isSlow bool
	// bytes and elapsed total the groups since the last verdict.
	bytes   int
	elapsed time.Duration
}

// add counts a group that took so long to write and sync.
func (r *diskRate) add(bytes int, elapsed time.Duration) {
	r.bytes += bytes
	r.elapsed += elapsed
	if r.bytes >= sampleBytes {
		*r = diskRate{isSlow: float64(r.bytes) < slowDiskRate*r.elapsed.Seconds()}
	}
}
