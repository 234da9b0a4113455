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

// streams has the first of the topics and groups that match the search, and that the caller may read.
type streams struct {
	Problem             string
	Brokers             []*adminv1.KafkaBroker
	Topics              []topicRow
	Groups              []groupRow
	More, GroupsUnknown bool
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
	shown := func(name, prefix string, rows int) bool {
		matches := strings.Contains(strings.ToLower(name), strings.ToLower(query)) && access.IdentityOf(ctx).Has(access.Read, prefix)
		s.More = s.More || matches && rows == pageNames
		return matches && rows < pageNames
	}
	// The cause may name a group.
	s.Brokers, s.GroupsUnknown = all.Brokers, all.GroupsProblem != ""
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
