// Package topic keeps the definitions of topics.
package topic

import (
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/kafka/batch"
)

// Limits of a cluster. Calls that race can pass them by a little.
const (
	MaxTopics     = 5_000
	MaxPartitions = 20_000
)

const definitions = "kafka/definitions/"

var validName = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// Topic does not change.
type Topic struct {
	*recordsv1.Topic
	Name string
	// incarnation and length are those of the segment that it was read from.
	incarnation uint64
	length      int64
}

// CheckName applies Kafka's rule.
func CheckName(name string) error {
	if !validName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("%w: a topic's name has 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-', unlike %.300q", kerr.InvalidTopicException, name)
	}
	return nil
}

// Prefix begins the names of a topic's segments, and is what rights on the topic apply to.
func Prefix(name string) string { return "kafka/topics/" + name + "/" }

func (t *Topic) segments() string { return fmt.Sprintf("%s%x/", Prefix(t.Name), t.Id) }

// Segment names the data of a partition.
func (t *Topic) Segment(partition int32) string { return fmt.Sprint(t.segments(), partition) }

// Copies is how its partitions are replicated.
func (t *Topic) Copies() fencing.Quorum {
	return fencing.Quorum{Ensemble: int(t.Quorum.GetEnsemble()), Write: int(t.Quorum.GetWrite()), Ack: int(t.Quorum.GetAck())}
}

// Setting is a number that a topic can be given.
type Setting struct {
	Name                 string
	Default, Least, Most int64
}

// The settings. For retention, -1 keeps everything.
var (
	RetentionMs    = Setting{"retention.ms", -1, -1, 1<<63 - 1}
	RetentionBytes = Setting{"retention.bytes", -1, -1, 1<<63 - 1}
	MaxBatchBytes  = Setting{"max.message.bytes", 1<<20 + 12, 0, batch.MaxBytes}
	Settings       = []Setting{RetentionMs, RetentionBytes, MaxBatchBytes}
)

// Get returns the value in force.
func (t *Topic) Get(setting Setting) int64 {
	if value, set := t.Settings[setting.Name]; set {
		return value
	}
	return setting.Default
}
