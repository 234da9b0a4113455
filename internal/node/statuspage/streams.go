package statuspage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/kafka"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/node/admin"
)

// streams is the data for streams.html: Kafka's brokers, and up to pageNames each of the topics and consumer
// groups that match the search and that the caller may read.
type streams struct {
	// Problem says why nothing is known. If it is set, the other fields are empty.
	Problem string
	Brokers []*adminv1.KafkaBroker
	Topics  []topicRow
	Groups  []groupRow
	// More is set if further topics or groups match.
	More bool
	// GroupsUnknown is set if the groups could not be described.
	GroupsUnknown bool
}

type topicRow struct {
	Name, Leaders string
	Partitions    int
	Records       int64
}

type groupRow struct {
	*adminv1.KafkaGroup
	Lag int64
}

func (p *Page) listStreams(ctx context.Context, query string) (s streams) {
	all, _, err := p.streams.get(ctx)
	if err != nil {
		return streams{Problem: status.Convert(err).Message()}
	}

	// shown reports whether a topic or group gets a row, given how many rows its list has so far. It sets
	// s.More if one that matches finds the list full.
	shown := func(name, prefix string, rows int) bool {
		matches := strings.Contains(strings.ToLower(name), strings.ToLower(query)) && access.IdentityOf(ctx).Has(access.Read, prefix)
		if matches && rows == pageNames {
			s.More = true
		}
		return matches && rows < pageNames
	}
	s.Brokers = all.Brokers
	// The text of GroupsProblem is not shown, since it may name a group that the caller may not read.
	s.GroupsUnknown = all.GroupsProblem != ""
	for _, t := range all.Topics {
		if shown(t.Name, kafka.TopicPrefix(t.Name), len(s.Topics)) {
			s.Topics = append(s.Topics, topicRow{t.Name, leadersOf(t), len(t.Partitions), admin.Records(t)})
		}
	}
	for _, g := range all.Groups {
		if shown(g.Name, kafka.GroupPrefix(g.Name), len(s.Groups)) {
			s.Groups = append(s.Groups, groupRow{g, admin.Lag(g)})
		}
	}
	return s
}

// leadersOf says how many of a topic's partitions each broker leads.
func leadersOf(t *adminv1.KafkaTopic) string {
	counts := map[int32]int{}
	for _, p := range t.Partitions {
		counts[p.Leader]++
	}
	var parts []string
	for _, id := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d on broker %d", counts[id], id))
	}
	return strings.Join(parts, ", ")
}
