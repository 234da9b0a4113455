package bookie

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine/admission"
)

// activity counts the bookie's work since it started. Status and probes report it.
type activity struct {
	// added is the bytes admitted from writers and recovery, and repaired those from repair. read is the bytes
	// that reads have returned.
	added, repaired, read atomic.Uint64
	// failedReads counts the reads that met damage.
	failedReads atomic.Uint64
	// addSeconds is the time from the arrival of a burst's last frame until the burst is ready to be answered.
	addSeconds prometheus.Histogram
}

func newAddSeconds() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: "add_seconds", Buckets: prometheus.ExponentialBuckets(125e-6, 2, 17)})
}

func (a *activity) report() *bookiev1.Activity {
	var latency dto.Metric
	_ = a.addSeconds.Write(&latency) // never fails
	report := &bookiev1.Activity{
		AddedBytes:    a.added.Load(),
		RepairedBytes: a.repaired.Load(),
		ReadBytes:     a.read.Load(),
		FailedReads:   a.failedReads.Load(),
		Adds:          latency.Histogram.GetSampleCount(),
		AddSeconds:    latency.Histogram.GetSampleSum(),
	}
	for _, bucket := range latency.Histogram.Bucket {
		report.AddLatencies = append(report.AddLatencies,
			&bookiev1.LatencyBucket{Seconds: bucket.GetUpperBound(), Adds: bucket.GetCumulativeCount()})
	}
	return report
}

// Status describes the bookie as a probe would. Unlike a probe, it succeeds even while the disk hangs.
func (b *Bookie) Status() *bookiev1.ProbeResponse {
	room := b.room()
	failed := b.engine.Failed()
	return &bookiev1.ProbeResponse{
		BookieId:           b.dirIdentity.BookieId,
		Incarnation:        b.dirIdentity.Incarnation,
		FormerIncarnations: b.dirIdentity.FormerIncarnations,
		Era:                b.dirIdentity.Era,
		ReadOnly:           room != admission.Ample || failed,
		TakesTier1:         room == admission.Tier1Only && !failed,
		Failed:             failed,
		FreeBytes:          b.disk.free.Load(),
		DiskBytes:          b.disk.total.Load(),
		Activity:           b.activity.report(),
	}
}

// Tables returns how many full tables the bookie has, and how many bytes it has copied since its start in order to
// free the space of deleted entries.
func (b *Bookie) Tables() (count int64, rewrittenBytes uint64) {
	stats := b.engine.Stats()
	return stats.Tables, stats.RewrittenBytes
}
