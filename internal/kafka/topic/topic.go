// Package topic keeps the definitions of Kafka topics: their ids, numbers of partitions, quorums and
// settings. Each definition is stored in a segment of its own, and every broker (package kafka) caches them
// all in a Catalog. catalog.go reads definitions, and change.go creates, changes and deletes them.
package topic

import (
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

// The most topics and partitions that a cluster may have. Concurrent requests can exceed these limits slightly.
const (
	MaxTopics     = 5_000
	MaxPartitions = 20_000
)

// definitionPrefix, followed by a topic's name, names the segment that holds the topic's definition.
const definitionPrefix = "kafka/definitions/"

var validName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// Topic is one version of a topic's definition. It must not be changed once the Catalog has returned it.
type Topic struct {
	*recordsv1.Topic
	Name string
	// headID and length identify the state of the segment that the definition was read from. While both stay
	// the same, the definition need not be read again.
	headID uint64
	length int64
}

// CheckName returns an error unless name is valid by Kafka's rule for the names of topics.
func CheckName(name string) error {
	if !validName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%w: a topic's name has 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-', unlike %.300q",
			kerr.InvalidTopicException, name)
	}
	return nil
}

// Prefix returns the prefix of the names of a topic's partition segments. Rights on the topic are rights on
// this prefix.
func Prefix(name string) string { return "kafka/topics/" + name + "/" }

// segmentPrefix adds the topic's id to Prefix, so that a new topic never shares a segment with a deleted
// topic of the same name.
func (t *Topic) segmentPrefix() string { return fmt.Sprintf("%s%x/", Prefix(t.Name), t.Id) }

// Segment returns the name of a partition's data segment.
func (t *Topic) Segment(partition int32) string { return fmt.Sprint(t.segmentPrefix(), partition) }

// Replication returns the quorum of the topic's partitions.
func (t *Topic) Replication() fencing.Quorum {
	return fencing.Quorum{Ensemble: int(t.Quorum.GetEnsemble()), Write: int(t.Quorum.GetWrite()), Ack: int(t.Quorum.GetAck())}
}

// Setting describes a numeric topic setting: its name in Kafka, its default and its valid range.
type Setting struct {
	Name              string
	Default, Min, Max int64
}

// The settings that a topic can be given. For retention, -1 means no limit.
var (
	RetentionMs    = Setting{"retention.ms", -1, -1, 1<<63 - 1}
	RetentionBytes = Setting{"retention.bytes", -1, -1, 1<<63 - 1}
	MaxBatchBytes  = Setting{"max.message.bytes", 1<<20 + 12, 0, batch.MaxBytes}
	Settings       = []Setting{RetentionMs, RetentionBytes, MaxBatchBytes}
)

// Get returns the topic's value of a setting, or else the setting's default.
func (t *Topic) Get(setting Setting) int64 {
	if value, set := t.Settings[setting.Name]; set {
		return value
	}
	return setting.Default
}
