// Package metrics defines a server's Prometheus metrics, which docs/monitoring.md lists. Package node makes
// one Metrics for each process and serves it at /metrics. calls.go measures gRPC calls, and streams.go the
// Kafka broker.
//
// Names that clients chose may be private. So no label has the name of a segment or log, and the name of a
// topic or consumer group is shown only to a scraper that may read it.
package metrics

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/repair"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const concurrentScrapes = 8

// Metrics holds the metrics of one process.
type Metrics struct {
	registry *prometheus.Registry
	// own registers a metric in registry, with the prefix "daybook_".
	own                     prometheus.Registerer
	calls, refusals         *prometheus.CounterVec
	callSeconds             *prometheus.HistogramVec
	writeSeconds            *prometheus.HistogramVec
	writtenBytes, readBytes *prometheus.CounterVec
}

// New returns Metrics with the series of the Go runtime, the process, and calls. The caller adds the others.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m := &Metrics{registry: registry, own: prometheus.WrapRegistererWithPrefix("daybook_", registry)}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(m.own).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(250e-6, 2, 16)
		return promauto.With(m.own).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	m.calls = counter("calls_total", "gRPC calls that were let in and have ended.", "service", "method", "code")
	m.callSeconds = histogram("call_seconds", "Duration of gRPC calls that are not streams.", "service", "method")
	m.refusals = counter("refusals_total", "Calls and requests refused for their identity.", "reason")
	m.writeSeconds = histogram("write_seconds", "Time from a write's arrival at this gateway to its acknowledgement.", "tier")
	m.writtenBytes = counter("written_bytes_total", "Bytes that this gateway has acknowledged.", "tier")
	m.readBytes = counter("read_bytes_total", "Bytes that this gateway has sent to readers.", "tier")

	// Create these series at 0. Prometheus sees no increase in a series whose first sample is already 1, so it
	// would miss the first event.
	for _, kind := range []error{failure.ErrUnauthenticated, failure.ErrPermissionDenied} {
		m.refusals.WithLabelValues(kind.Error())
	}
	for _, tier := range append(slices.Collect(maps.Values(tiers)), kafkaTier) {
		m.writeSeconds.WithLabelValues(tier)
		m.writtenBytes.WithLabelValues(tier)
		m.readBytes.WithLabelValues(tier)
	}
	return m
}

// Handler returns the handler of /metrics, which must be wrapped in access.Guard.Require. At each scrape it
// calls streams for Kafka's topics and consumer groups, and leaves their metrics out if the result is nil.
func (m *Metrics) Handler(streams func(context.Context) *adminv1.DescribeStreamsResponse) http.HandlerFunc {
	scrapes := semaphore.NewWeighted(concurrentScrapes)
	return func(w http.ResponseWriter, r *http.Request) {
		if !scrapes.TryAcquire(1) {
			http.Error(w, "too many scrapes at once; try again", http.StatusServiceUnavailable)
			return
		}
		defer scrapes.Release(1)
		all := prometheus.Gatherers{m.registry, streamMetrics(streams(r.Context()), access.IdentityOf(r.Context()))}
		promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

// Refused counts a refused call. kind is failure.ErrUnauthenticated or failure.ErrPermissionDenied.
func (m *Metrics) Refused(kind error) { m.refusals.WithLabelValues(kind.Error()).Inc() }

// Gauge registers a gauge that calls value at each scrape.
func (m *Metrics) Gauge(name, help string, value func() float64) {
	promauto.With(m.own).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
}

// One returns 1 if on is true and 0 otherwise, as the value of a gauge.
func One(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// sampler sends samples that all have the same labels to a collector's channel.
type sampler struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s sampler) add(kind prometheus.ValueType, name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), kind, value)
}

// AddBookie registers the metrics of one of the process's bookies. It calls status and tables at each scrape.
func (m *Metrics) AddBookie(status func() *bookiev1.ProbeResponse, tables func() (count int64, rewrittenBytes uint64)) {
	m.own.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		now := status()
		activity := now.Activity
		s := sampler{out, prometheus.Labels{"bookie": now.BookieId}}
		s.add(prometheus.GaugeValue, "bookie_disk_bytes", "Size of the bookie's disk.", float64(now.DiskBytes))
		s.add(prometheus.GaugeValue, "bookie_free_bytes", "Free space on the bookie's disk.", float64(now.FreeBytes))
		s.add(prometheus.GaugeValue, "bookie_read_only", "1 if the bookie takes no segments.", One(now.ReadOnly))
		s.add(prometheus.GaugeValue, "bookie_failed", "1 if a failed write has ended all writing until a restart.", One(now.Failed))
		s.add(prometheus.CounterValue, "bookie_added_bytes_total", "Bytes of entries taken from writers.", float64(activity.AddedBytes))
		s.add(prometheus.CounterValue, "bookie_repaired_bytes_total", "Bytes of entries taken from repair.", float64(activity.RepairedBytes))
		s.add(prometheus.CounterValue, "bookie_read_bytes_total", "Bytes of entries read.", float64(activity.ReadBytes))
		s.add(prometheus.CounterValue, "bookie_failed_reads_total", "Reads that met damage or an I/O error.", float64(activity.FailedReads))
		count, rewritten := tables()
		s.add(prometheus.GaugeValue, "bookie_tables", "Full tables that the bookie has.", float64(count))
		s.add(prometheus.CounterValue, "bookie_rewritten_bytes_total", "Bytes of entries copied to free a table.", float64(rewritten))

		buckets := map[float64]uint64{}
		for _, bucket := range activity.AddLatencies {
			buckets[bucket.Seconds] = bucket.Adds
		}
		latency := prometheus.NewDesc("bookie_add_seconds", "Time from a batch's arrival to its sync.", nil, s.labels)
		out <- prometheus.MustNewConstHistogram(latency, activity.Adds, activity.AddSeconds, buckets)
	}))
}

// AddAudit registers the cluster-wide metrics, which come from the auditor's latest audit. On a server that is
// not the auditor, latest returns nil and these metrics are absent.
func (m *Metrics) AddAudit(latest func() *repair.Audit) {
	m.own.MustRegister(unchecked{func(out chan<- prometheus.Metric) {
		audit := latest()
		if audit == nil {
			return
		}
		s := sampler{out: out}
		s.add(prometheus.GaugeValue, "cluster_bookies", "Bookies, not counting those that are decommissioned and stopped.", float64(audit.Bookies))
		s.add(prometheus.GaugeValue, "cluster_bookies_down", "Bookies that do not answer.", float64(audit.BookiesDown))
		s.add(prometheus.GaugeValue, "cluster_bookies_writable", "Bookies that accept the writes of both tiers.", float64(audit.WritableBookies))
		s.add(prometheus.GaugeValue, "cluster_ledgers", "Ledgers at the latest audit.", float64(audit.Ledgers))
		s.add(prometheus.GaugeValue, "cluster_ledgers_under_replicated", "Ledgers that lack a copy.", float64(audit.UnderReplicated))
		s.add(prometheus.GaugeValue, "cluster_ledgers_unrecoverable", "Ledgers that cannot be read whole.", float64(audit.Unrecoverable))
		s.add(prometheus.GaugeValue, "cluster_audit_timestamp_seconds", "When the latest audit began.", float64(audit.Began.Unix()))
		if found := audit.Damage; found != nil {
			s.add(prometheus.GaugeValue, "cluster_segments_damaged", "Segments that cannot be read whole.", float64(found.Segments))
			s.add(prometheus.GaugeValue, "cluster_logs_damaged", "Logs that cannot be read whole.", float64(found.Logs))
			s.add(prometheus.GaugeValue, "cluster_records_undecodable", "Metadata records that cannot be decoded.",
				float64(found.UndecodableRecords))
		}
	}})
}

// unchecked is a collector that describes no metrics in advance, which Prometheus calls an unchecked
// collector. It may therefore emit different metrics at each scrape.
type unchecked struct{ prometheus.CollectorFunc }

func (unchecked) Describe(chan<- *prometheus.Desc) {}
