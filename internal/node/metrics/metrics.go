// Package metrics is a server's Prometheus metrics. A label has a name that a client chose only for a caller who may read it.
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

// Metrics are those of one process.
type Metrics struct {
	registry                *prometheus.Registry
	own                     prometheus.Registerer
	calls, refusals         *prometheus.CounterVec
	callSeconds             *prometheus.HistogramVec
	writeSeconds            *prometheus.HistogramVec
	writtenBytes, readBytes *prometheus.CounterVec
}

// New has the metrics of the process and of its calls.
func New() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m := &Metrics{registry: registry, own: prometheus.WrapRegistererWithPrefix("daybook_", registry)}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(m.own).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return promauto.With(m.own).NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(250e-6, 2, 16)}, labels)
	}
	m.calls = counter("calls_total", "gRPC calls that were let in and have ended.", "service", "method", "code")
	m.callSeconds = histogram("call_seconds", "Duration of gRPC calls that are not streams.", "service", "method")
	m.refusals = counter("refusals_total", "Calls and requests refused for their identity.", "reason")
	m.writeSeconds = histogram("write_seconds", "Time from a write's arrival at this gateway to its acknowledgement.", "tier")
	m.writtenBytes = counter("written_bytes_total", "Bytes that this gateway has acknowledged.", "tier")
	m.readBytes = counter("read_bytes_total", "Bytes that this gateway has sent to readers.", "tier")
	// A series that appears at 1 shows no increase.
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

// Handler serves them to callers whom access.Guard has let in, with those of streams unless that returns nil.
func (m *Metrics) Handler(streams func(context.Context) *adminv1.DescribeStreamsResponse) http.HandlerFunc {
	turns := semaphore.NewWeighted(concurrentScrapes)
	return func(w http.ResponseWriter, r *http.Request) {
		if !turns.TryAcquire(1) {
			http.Error(w, "too many scrapes at once; try again", http.StatusServiceUnavailable)
			return
		}
		defer turns.Release(1)
		all := prometheus.Gatherers{m.registry, streamMetrics(streams(r.Context()), access.IdentityOf(r.Context()))}
		promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

// Refused counts a refusal of one of the two kinds.
func (m *Metrics) Refused(kind error) { m.refusals.WithLabelValues(kind.Error()).Inc() }

// Gauge adds one whose value is asked for at each scrape.
func (m *Metrics) Gauge(name, help string, value func() float64) {
	promauto.With(m.own).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
}

// One is the value of a gauge that is on or off.
func One(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

// sampler takes the samples of one scrape, which share their labels.
type sampler struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s sampler) add(kind prometheus.ValueType, name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, s.labels), kind, value)
}

// AddBookie adds the metrics of one of the process's bookies.
func (m *Metrics) AddBookie(status func() *bookiev1.ProbeResponse) {
	m.own.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		now := status()
		s, activity := sampler{out, prometheus.Labels{"bookie": now.BookieId}}, now.Activity
		s.add(prometheus.GaugeValue, "bookie_disk_bytes", "Size of the bookie's disk.", float64(now.DiskBytes))
		s.add(prometheus.GaugeValue, "bookie_free_bytes", "Free space on it.", float64(now.FreeBytes))
		s.add(prometheus.GaugeValue, "bookie_read_only", "1 if the bookie takes no segments.", One(now.ReadOnly))
		s.add(prometheus.GaugeValue, "bookie_failed", "1 if a failed write has ended all writing until a restart.", One(now.Failed))
		s.add(prometheus.CounterValue, "bookie_added_bytes_total", "Bytes of entries taken from writers.", float64(activity.AddedBytes))
		s.add(prometheus.CounterValue, "bookie_repaired_bytes_total", "Bytes of entries taken from repair.", float64(activity.RepairedBytes))
		s.add(prometheus.CounterValue, "bookie_read_bytes_total", "Bytes of entries read.", float64(activity.ReadBytes))
		s.add(prometheus.CounterValue, "bookie_failed_reads_total", "Reads that met damage or an I/O error.", float64(activity.FailedReads))
		buckets := map[float64]uint64{}
		for _, bucket := range activity.AddLatencies {
			buckets[bucket.Seconds] = bucket.Adds
		}
		latency := prometheus.NewDesc("bookie_add_seconds", "Time from a batch's arrival to its sync.", nil, s.labels)
		out <- prometheus.MustNewConstHistogram(latency, activity.Adds, activity.AddSeconds, buckets)
	}))
}

// AddAudit adds the cluster's metrics, which only its auditor has. latest returns nil on other servers.
func (m *Metrics) AddAudit(latest func() *repair.Audit) {
	m.own.MustRegister(unchecked{func(out chan<- prometheus.Metric) {
		audit := latest()
		if audit == nil {
			return
		}
		s := sampler{out: out}
		s.add(prometheus.GaugeValue, "cluster_bookies", "Bookies, but for decommissioned ones.", float64(audit.Bookies))
		s.add(prometheus.GaugeValue, "cluster_bookies_down", "Those that do not answer.", float64(audit.BookiesDown))
		s.add(prometheus.GaugeValue, "cluster_bookies_writable", "Those that take any write.", float64(audit.WritableBookies))
		s.add(prometheus.GaugeValue, "cluster_ledgers", "Ledgers at the latest audit.", float64(audit.Ledgers))
		s.add(prometheus.GaugeValue, "cluster_ledgers_under_replicated", "Those short of a copy.", float64(audit.UnderReplicated))
		s.add(prometheus.GaugeValue, "cluster_ledgers_unrecoverable", "Those that cannot be read whole.", float64(audit.Unrecoverable))
		s.add(prometheus.GaugeValue, "cluster_audit_timestamp_seconds", "When that audit began.", float64(audit.Began.Unix()))
		if found := audit.Damage; found != nil {
			s.add(prometheus.GaugeValue, "cluster_segments_damaged", "Segments that cannot be read whole.", float64(found.Segments))
			s.add(prometheus.GaugeValue, "cluster_logs_damaged", "Logs that cannot be read whole.", float64(found.Logs))
			s.add(prometheus.GaugeValue, "cluster_records_undecodable", "Metadata records that cannot be decoded.", float64(found.UndecodableRecords))
		}
	}})
}

// unchecked is a collector whose metrics come and go.
type unchecked struct{ prometheus.CollectorFunc }

func (unchecked) Describe(chan<- *prometheus.Desc) {}
