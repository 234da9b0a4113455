package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/daybook-storage/daybook/internal/priority"
)

// How far memory may grow between two garbage collections depends on what it holds. Byte buffers take much memory and
// little time to collect, so they get less room than Go's default. Objects with pointers and the stacks of goroutines,
// which thousands of streams bring, must be scanned in each collection, so they get that default.
const (
	bufferGrowthPercent  = 35
	scannedGrowthPercent = 100
	// minGrowthBytes keeps a busy server with a small heap from collecting dozens of times a second.
	minGrowthBytes = 16 << 20
	// minLogGrowthBytes replaces minGrowthBytes while a log takes small appends, because each collection delays them.
	minLogGrowthBytes = 48 << 20
	// maxGCPercent bounds what a heap may grow by if it leaps before the next adjustment.
	maxGCPercent = 200
)

// gcPercent returns the GOGC for so many bytes in use, of which scanned are not byte buffers.
func gcPercent(used, scanned uint64, isLogActive bool) int {
	scanned = min(scanned, used)
	growth := ((used-scanned)*bufferGrowthPercent + scanned*scannedGrowthPercent) / 100
	if isLogActive {
		growth = max(growth, minLogGrowthBytes)
	}
	return int(min(100*max(growth, minGrowthBytes)/max(used, 1), maxGCPercent))
}

// paceCollector sets GOGC now and after each collection.
func paceCollector() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(samples)
	heap, stacks, scanned := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64()
	debug.SetGCPercent(gcPercent(heap+stacks, scanned, priority.IsActive()))

	// The next collection frees this object. It has a pointer so that the runtime does not pack it with others.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceCollector() }, struct{}{})
}
