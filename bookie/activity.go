package bookie

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/engine/admission"
)

// activity counts from the bookie's start.
type activity struct {
	added, repaired, read, damage atomic.Uint64
	addSeconds                    prometheus.Histogram
}

func newAddSeconds() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{Name: "add_seconds", Buckets: prometheus.ExponentialBuckets(125e-6, 2, 17)})
}

func (a *activity) report() *bookiev1.Activity {
	var latency dto.Metric
	_ = a.addSeconds.Write(&latency) // never fails
	report := &bookiev1.Activity{
		AddedBytes: a.added.Load(), RepairedBytes: a.repaired.Load(), ReadBytes: a.read.Load(), FailedReads: a.damage.Load(),
		Adds: latency.Histogram.GetSampleCount(), AddSeconds: latency.Histogram.GetSampleSum(),
	}
	for _, bucket := range latency.Histogram.Bucket {
		report.AddLatencies = append(report.AddLatencies, &bookiev1.LatencyBucket{Seconds: bucket.GetUpperBound(), Adds: bucket.GetCumulativeCount()})
	}
	return report
}

// Status is the bookie's answer to a probe, which it has even while its disk hangs.
func (b *Bookie) Status() *bookiev1.ProbeResponse {
	room, failed := b.room(), b.engine.Failed()
	return &bookiev1.ProbeResponse{
		BookieId: b.identity.BookieId, Incarnation: b.identity.Incarnation, FormerIncarnations: b.identity.FormerIncarnations, Era: b.identity.Era,
		ReadOnly: room != admission.Ample || failed, TakesTier1: room == admission.Tier1Only && !failed, Failed: failed,
		FreeBytes: b.disk.free.Load(), DiskBytes: b.disk.total.Load(), Activity: b.activity.report(),
	}
}
