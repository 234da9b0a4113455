package metrics

import (
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/node/admin"
)

const kafkaTier = "kafka"

// Produced records the size and latency of a batch that the Kafka broker has acknowledged.
func (m *Metrics) Produced(bytes int, took time.Duration) {
	m.writtenBytes.WithLabelValues(kafkaTier).Add(float64(bytes))
	m.writeSeconds.WithLabelValues(kafkaTier).Observe(took.Seconds())
}

// Fetched counts the bytes of the batches in one Kafka fetch response.
func (m *Metrics) Fetched(bytes int) { m.readBytes.WithLabelValues(kafkaTier).Add(float64(bytes)) }

// streamMetrics returns the Kafka metrics for one scrape, or none if streams is nil. Every scraper gets the
// totals, but the series of a topic or consumer group is included only if reader may read it.
func streamMetrics(streams *adminv1.DescribeStreamsResponse, reader *access.Identity) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	if streams == nil {
		return registry
	}
	prometheus.WrapRegistererWithPrefix("daybook_kafka_", registry).MustRegister(unchecked{func(out chan<- prometheus.Metric) {
		gauge := func(name, help string, value int64, labels prometheus.Labels) {
			sampler{out, labels}.add(prometheus.GaugeValue, name, help, float64(value))
		}
		var offline, worstLag int64
		for _, b := range streams.Brokers {
			gauge("leaders", "Partitions that a broker leads.", int64(b.Leaders), prometheus.Labels{"broker": fmt.Sprint(b.Id)})
		}
		for _, t := range streams.Topics {
			for _, p := range t.Partitions {
				offline += int64(One(p.EndOffset < 0))
			}
			if records := admin.Records(t); records >= 0 && reader.Has(access.Read, kafka.TopicPrefix(t.Name)) {
				gauge("topic_records", "Records that a topic holds.", records, prometheus.Labels{"topic": t.Name})
			}
		}
		for _, g := range streams.Groups {
			lag := admin.Lag(g)
			worstLag = max(worstLag, lag)
			if lag >= 0 && reader.Has(access.Read, kafka.GroupPrefix(g.Name)) {
				gauge("group_lag_records", "Records past a group's commits.", lag, prometheus.Labels{"group": g.Name})
			}
		}
		gauge("topics", "Topics in the cluster.", int64(len(streams.Topics)), nil)
		gauge("partitions_offline", "Partitions whose leader does not answer.", offline, nil)
		if streams.GroupsProblem == "" {
			gauge("groups", "Consumer groups in the cluster.", int64(len(streams.Groups)), nil)
			gauge("worst_lag_records", "The lag of the group that is furthest behind.", worstLag, nil)
		}
	}})
	return registry
}
