package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/node/admin"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
)

type topicJSON struct {
	Name       string          `json:"name"`
	Records    int64           `json:"records"`
	Partitions []partitionJSON `json:"partitions"`
}

type partitionJSON struct {
	Partition   int    `json:"partition"`
	Leader      int32  `json:"leader"`
	Address     string `json:"address"`
	Epoch       int32  `json:"epoch"`
	StartOffset int64  `json:"start_offset"`
	EndOffset   int64  `json:"end_offset"`
}

type groupJSON struct {
	Name    string       `json:"name"`
	State   string       `json:"state"`
	Members int32        `json:"members"`
	Lag     int64        `json:"lag"`
	Commits []commitJSON `json:"commits"`
}

type commitJSON struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Lag       int64  `json:"lag"`
}

// streamCommand builds a command about Kafka's topics or groups. It fetches the description of all of them,
// picks out the items with describe, and calls run with the items and the command's arguments.
func streamCommand[Item any](a *app, use, short string,
	describe func(*adminv1.DescribeStreamsResponse) ([]Item, error), run func([]Item, []string) error,
) *cobra.Command {
	return command(use, short, a.dialAdmin, func(ctx context.Context, set *failover.Set, args []string) error {
		streams, err := callAdmin(ctx, set, adminv1.AdminServiceClient.DescribeStreams, &adminv1.DescribeStreamsRequest{})
		if err != nil {
			return err
		} else if len(streams.Brokers) == 0 {
			return errors.New("no server of this cluster is a Kafka broker; start one with --kafka ADDRESS")
		}
		items, err := describe(streams)
		if err != nil {
			return err
		}
		return run(items, args)
	})
}

func topicsOf(streams *adminv1.DescribeStreamsResponse) ([]topicJSON, error) {
	addresses := map[int32]string{}
	for _, b := range streams.Brokers {
		addresses[b.Id] = b.Address
	}
	topics := []topicJSON{}
	for _, t := range streams.Topics {
		one := topicJSON{Name: t.Name, Records: admin.Records(t)}
		for number, p := range t.Partitions {
			one.Partitions = append(one.Partitions, partitionJSON{number, p.Leader, addresses[p.Leader], p.Epoch, p.StartOffset, p.EndOffset})
		}
		topics = append(topics, one)
	}
	return topics, nil
}

func groupsOf(streams *adminv1.DescribeStreamsResponse) ([]groupJSON, error) {
	if streams.GroupsProblem != "" {
		return nil, fmt.Errorf("a coordinator does not answer; try again: %s", streams.GroupsProblem)
	}
	groups := []groupJSON{}
	for _, g := range streams.Groups {
		one := groupJSON{g.Name, g.State, g.Members, admin.Lag(g), []commitJSON{}}
		for _, c := range g.Commits {
			one.Commits = append(one.Commits, commitJSON{c.Topic, c.Partition, c.Offset, c.Lag})
		}
		groups = append(groups, one)
	}
	return groups, nil
}

func (a *app) topicList() *cobra.Command {
	return streamCommand(a, "ls", "List the topics", topicsOf, func(topics []topicJSON, _ []string) error {
		rows := []row{{"NAME", "PARTITIONS", "RECORDS"}}
		for _, t := range topics {
			rows = append(rows, row{t.Name, len(t.Partitions), orUnknown(t.Records)})
		}
		return a.show(topics, rows...)
	})
}

func (a *app) topicInfo() *cobra.Command {
	return streamCommand(a, "info NAME", "Show each partition's leader and offsets", topicsOf,
		func(topics []topicJSON, args []string) error {
			i := slices.IndexFunc(topics, func(t topicJSON) bool { return t.Name == args[0] })
			if i < 0 {
				return fmt.Errorf("no such topic: %q; `ledgerctl topic ls` lists them", args[0])
			}
			rows := []row{{"PARTITION", "LEADER", "ADDRESS", "EPOCH", "START", "END"}}
			for _, p := range topics[i].Partitions {
				rows = append(rows, row{p.Partition, p.Leader, p.Address, p.Epoch, orUnknown(p.StartOffset), orUnknown(p.EndOffset)})
			}
			return a.show(topics[i], rows...)
		})
}

func (a *app) groupList() *cobra.Command {
	return streamCommand(a, "ls", "List the groups, with their lag", groupsOf, func(groups []groupJSON, _ []string) error {
		rows := []row{{"NAME", "STATE", "MEMBERS", "LAG"}}
		for _, g := range groups {
			rows = append(rows, row{g.Name, g.State, g.Members, orUnknown(g.Lag)})
		}
		return a.show(groups, rows...)
	})
}

func (a *app) groupInfo() *cobra.Command {
	return streamCommand(a, "info NAME", "Show a group's commit and lag in each partition", groupsOf,
		func(groups []groupJSON, args []string) error {
			i := slices.IndexFunc(groups, func(g groupJSON) bool { return g.Name == args[0] })
			if i < 0 {
				return fmt.Errorf("no such group: %q; `ledgerctl group ls` lists them", args[0])
			}
			rows := []row{{"TOPIC", "PARTITION", "OFFSET", "LAG"}}
			for _, c := range groups[i].Commits {
				var offset any = c.Offset
				if c.Offset < 0 {
					offset = "none"
				}
				rows = append(rows, row{c.Topic, c.Partition, offset, orUnknown(c.Lag)})
			}
			return a.show(groups[i], rows...)
		})
}
