// Package view decides which broker leads each partition, and at which leader epoch. The broker (package
// kafka) runs a Keeper, and asks the Keeper's current View.
//
// The brokers agree on one small record in the metadata store, the view, which lists the brokers and says
// which are up. Every partition's leader and leader epoch are computed from the view, so nothing is stored or
// watched for each partition. A change of leader always raises the leader epoch.
//
// view.go has the computation, keeper.go keeps the stored view up to date, and peers.go notices a dead broker.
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

// View is one version of the view, and is never changed. Versions are numbered. For each broker, Token
// identifies its current membership and is empty while the broker is down, and Since is the number of the
// view in which Token last changed. No leader epoch is below LeastEpoch.
type View struct{ *recordsv1.BrokerView }

// Role says which broker leads a partition, and at which leader epoch.
type Role struct {
	// Brokers are the brokers that are up: the leader first, and the others in the order in which they would
	// take over.
	Brokers []*recordsv1.Broker
	Epoch   int64
}

// Up returns the brokers that are up, in order of id.
func (v View) Up() []*recordsv1.Broker { return onlyUp(slices.Clone(v.GetBrokers())) }

func onlyUp(brokers []*recordsv1.Broker) []*recordsv1.Broker {
	return slices.DeleteFunc(brokers, func(b *recordsv1.Broker) bool { return b.Token == "" })
}

// Role ranks all brokers for a partition, and makes the first broker that is up the leader. The first rank
// goes round-robin over a topic's partitions. The other ranks are pseudo-random, so that the partitions of a
// failed broker spread over all the others.
//
// The leader epoch is the number of the latest view in which the leader, or a broker ranked before it, came
// up or went down, and at least LeastEpoch. Only those changes can move the partition.
func (v View) Role(topic string, partition int32) Role {
	ranked := slices.Clone(v.GetBrokers())
	if len(ranked) == 0 {
		return Role{}
	}

	seed := uint64(crc32.ChecksumIEEE([]byte(topic))) + uint64(partition)
	first := ranked[seed%uint64(len(ranked))]
	rank := func(b *recordsv1.Broker) uint64 {
		if b == first {
			return 0
		}
		return rand.NewPCG(seed, uint64(b.Id)).Uint64() | 1 // never 0
	}
	slices.SortStableFunc(ranked, func(a, b *recordsv1.Broker) int { return cmp.Compare(rank(a), rank(b)) })

	epoch := v.LeastEpoch
	for _, b := range ranked {
		epoch = max(epoch, b.Since)
		if b.Token != "" {
			break
		}
	}
	return Role{onlyUp(ranked), epoch}
}

// successor returns a copy of the view, with the next number.
func (v View) successor() *recordsv1.BrokerView {
	next := &recordsv1.BrokerView{}
	proto.Merge(next, v.BrokerView)
	next.FormatVersion = segment.FormatVersion
	next.Number++
	return next
}

// With returns the next view, in which exactly the given brokers are up, and reports whether any broker has
// changed.
//
// A broker with a new name changes the ranking of all partitions, so every leader epoch is raised. The
// brokers that are down are forgotten at the same time, since removing them changes the ranking too.
func (v View) With(members []*recordsv1.Broker) (updated View, changed bool) {
	next := v.successor()
	for _, known := range next.Brokers {
		now := &recordsv1.Broker{}
		if i := slices.IndexFunc(members, func(m *recordsv1.Broker) bool { return m.Name == known.Name }); i >= 0 {
			now = members[i]
		}
		if now.Token != known.Token {
			known.Host, known.Port = now.Host, now.Port
			known.Token = now.Token
			known.Since = next.Number
			changed = true
		}
	}

	for _, m := range members {
		if !slices.ContainsFunc(next.Brokers, func(b *recordsv1.Broker) bool { return b.Name == m.Name }) {
			next.LastId++
			joined := proto.CloneOf(m)
			joined.PeerAddress = ""
			joined.Id = next.LastId
			joined.Since = next.Number
			next.Brokers = append(onlyUp(next.Brokers), joined)
			next.LeastEpoch = next.Number
			changed = true
		}
	}
	return View{next}, changed
}

// above returns the next view, which has the same leaders, and in which every leader epoch is above epoch.
func (v View) above(epoch int64) View {
	next := v.successor()
	next.Number = max(next.Number, epoch+1)
	next.LeastEpoch = next.Number
	return View{next}
}
