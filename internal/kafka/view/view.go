// Package view decides which broker leads each partition, and at which epoch.
//
// The brokers agree on one small record, and every partition's leader and epoch follow from it. So nothing is
// stored or watched for a partition, and a change of leader always raises the epoch.
package view

import (
	"cmp"
	"hash/crc32"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
)

// View does not change.
type View struct{ *recordsv1.BrokerView }

// Role is who leads a partition.
type Role struct {
	// Brokers are those that are up: the leader, and then its successors.
	Brokers []*recordsv1.Broker
	Epoch   int64
}

// Up returns the brokers that are up, in order of id.
func (v View) Up() []*recordsv1.Broker { return onlyUp(slices.Clone(v.GetBrokers())) }

func onlyUp(brokers []*recordsv1.Broker) []*recordsv1.Broker {
	return slices.DeleteFunc(brokers, func(b *recordsv1.Broker) bool { return b.Token == "" })
}

// Role deals a topic's partitions to the brokers in turn, and scatters those of one that is down. The epoch is the latest
// change of the leader or of a broker ranked before it, which are just the changes that can move the partition.
func (v View) Role(topic string, partition int32) Role {
	ranked := slices.Clone(v.GetBrokers())
	if len(ranked) == 0 {
		return Role{}
	}
	turn := uint64(crc32.ChecksumIEEE([]byte(topic))) + uint64(partition)
	first := ranked[turn%uint64(len(ranked))]
	rank := func(b *recordsv1.Broker) uint64 {
		if b == first {
			return 0
		}
		return rand.NewPCG(turn, uint64(b.Id)).Uint64() | 1
	}
	slices.SortStableFunc(ranked, func(a, b *recordsv1.Broker) int { return cmp.Compare(rank(a), rank(b)) })
	epoch := v.LeastEpoch
	for _, b := range ranked {
		if epoch = max(epoch, b.Since); b.Token != "" {
			break
		}
	}
	return Role{onlyUp(ranked), epoch}
}

func (v View) successor() *recordsv1.BrokerView {
	next := &recordsv1.BrokerView{}
	proto.Merge(next, v.BrokerView)
	next.FormatVersion, next.Number = segment.FormatVersion, next.Number+1
	return next
}

// With returns the view in which just members are up, and whether that is another. A new name deals
// all partitions again, and is the moment to forget the brokers that are down.
func (v View) With(members []*recordsv1.Broker) (_ View, changed bool) {
	next := v.successor()
	for _, known := range next.Brokers {
		now := &recordsv1.Broker{}
		if i := slices.IndexFunc(members, func(m *recordsv1.Broker) bool { return m.Name == known.Name }); i >= 0 {
			now = members[i]
		}
		if now.Token != known.Token {
			known.Host, known.Port, known.Token, known.Since, changed = now.Host, now.Port, now.Token, next.Number, true
		}
	}
	for _, m := range members {
		if !slices.ContainsFunc(next.Brokers, func(b *recordsv1.Broker) bool { return b.Name == m.Name }) {
			joined := proto.CloneOf(m)
			next.LastId++
			joined.Id, joined.Since = next.LastId, next.Number
			next.Brokers, next.LeastEpoch, changed = append(onlyUp(next.Brokers), joined), next.Number, true
		}
	}
	return View{next}, changed
}

// above returns the view with the same leaders, all at an epoch above the one given.
func (v View) above(epoch int64) View {
	next := v.successor()
	next.Number = max(next.Number, epoch+1)
	next.LeastEpoch = next.Number
	return View{next}
}
