package engine

import "time"

const (
	// slowDiskRate is in bytes a second. Below it, copying all that a lane writes takes only a few percent of a core.
	slowDiskRate = 400 << 20
	// sampleBytes is how much a lane writes between two verdicts on its disk.
	sampleBytes = 32 << 20
)

// diskRate tells whether a lane's disk is slow. The zero value is ready for use, and assumes a fast disk.
//
// A lane lends its entries to a fast disk, which saves a copy. But they usually lie in small pages, and some virtual disks write
// from those at half the rate of huge pages. So for a slow disk the lane copies them into its table's buffer, which asks for huge pages.
// A disk that is slow only with lent memory gets each in turn, and so a rate between the two.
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
