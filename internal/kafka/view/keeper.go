package view

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/metadata"
)

const (
	// membersPath is the coord.Group that every running broker joins.
	membersPath = "/kafka/brokers"
	// viewPath is the node that holds the view. The metadata journal (internal/journal) keeps a copy of this
	// path.
	viewPath = "/kafka/view"
	// absent stands in for the node's version while no view has been stored.
	absent = -2
	// maxEpochLead sets the highest segment epoch that RaiseEpochs accepts: the current time plus maxEpochLead,
	// in Unix microseconds. The bound is a time because a restore takes its epochs from the clock. It also has
	// to grow: a fixed bound would leave no room for a later raise once a segment had been given an epoch at
	// the bound.
	maxEpochLead = 24 * time.Hour
)

// Keeper keeps one broker in the view, and follows the view's changes. No broker is in charge of the view:
// each Keeper compares it with the group of running brokers, and corrects it by compare-and-swap.
type Keeper struct {
	Store metadata.Store
	// Self has this broker's name, host and port.
	Self *recordsv1.Broker
	// Peers is how the brokers ask each other (peers.go).
	Peers *Peers
	// Changed is called whenever the result of Current may have changed. It must not block.
	Changed func()

	// latest is the latest view that was read and found to match the running brokers.
	latest atomic.Pointer[recordsv1.BrokerView]
	// registrations has the running brokers as they were read with latest, in order of name.
	registrations atomic.Pointer[[]*recordsv1.Broker]
	// token is the random token of this broker's latest membership. It is nil before the first, and after WatchPeers
	// has found that the other brokers have gone on without this one.
	token atomic.Pointer[string]
	// isMember is set while that membership lasts.
	isMember atomic.Bool
}

// Current returns the latest view that was read, and this broker's entry in it. self is nil if the broker is
// not in that view yet, or has been replaced. The end of its membership alone does not take its partitions away,
// since during an outage of the metadata store no other broker can take them.
func (k *Keeper) Current() (v View, self *recordsv1.Broker) {
	v = View{k.latest.Load()}
	if token := k.token.Load(); token != nil {
		for _, b := range v.GetBrokers() {
			if b.Token == *token {
				return v, b
			}
		}
	}
	return v, nil
}

func (k *Keeper) members() coord.Group { return coord.Group{Store: k.Store, Path: membersPath} }

// Serve joins the group of running brokers, and follows the view until ctx ends, the metadata session ends,
// or an error occurs. The caller calls it again to rejoin.
func (k *Keeper) Serve(ctx context.Context) error {
	members := k.members()
	self := proto.CloneOf(k.Self)
	self.FormatVersion = segment.FormatVersion
	self.Token = rand.Text()
	self.PeerAddress = k.Peers.Address
	// The name belongs to a data directory that this process has locked, so any earlier member with the name
	// is dead.
	if err := members.Evict(ctx, self.Name); err != nil {
		return err
	}
	hold, err := members.Join(ctx, self.Name, segment.Encode(self))
	if err != nil {
		return err
	}
	defer hold.Abandon()

	k.isMember.Store(true)
	defer k.isMember.Store(false)
	k.token.Store(&self.Token)
	k.Changed()
	return hold.During(ctx, func(ctx context.Context) error {
		for ctx.Err() == nil {
			err := k.follow(ctx, members, self.Token)
			if err != nil && !errors.Is(err, metadata.ErrUnavailable) && !errors.Is(err, metadata.ErrOutcomeUnknown) {
				return err
			}
			// Wait out an outage of the metadata store, which the session may survive.
			if err != nil {
				_ = background.Pause(ctx, segment.RetryPause)
			}
		}
		return ctx.Err()
	})
}

// follow compares the stored view with the running brokers. If they differ, it tries to store a corrected
// view. Otherwise it publishes the view, and waits until the view or the brokers change.
func (k *Keeper) follow(ctx context.Context, group coord.Group, token string) error {
	viewChanged, err := k.Store.Watch(ctx, viewPath)
	if err != nil {
		return err
	}
	membersChanged, err := k.Store.WatchChildren(ctx, membersPath)
	if err != nil {
		return err
	}
	v, version, err := read(ctx, k.Store)
	if err != nil {
		return err
	}
	members, err := group.Members(ctx)
	if err != nil {
		return err
	}
	brokers := make([]*recordsv1.Broker, len(members))
	for i, member := range members {
		brokers[i] = &recordsv1.Broker{}
		if err := segment.Decode(member.Data, brokers[i]); err != nil {
			return err
		}
	}

	if !slices.ContainsFunc(brokers, func(b *recordsv1.Broker) bool { return b.Token == token }) {
		return errors.New("another broker has taken this one for dead")
	}
	if next, changed := v.With(brokers); changed {
		return k.replace(ctx, version, next)
	}
	k.latest.Store(v.BrokerView)
	k.registrations.Store(&brokers)
	k.Peers.viewNumber.Store(v.Number)
	k.Changed()
	select {
	case <-viewChanged:
	case <-membersChanged:
	case <-ctx.Done():
	}
	return nil
}

// RaiseEpochs raises the leader epochs of all partitions, so that a leader that was fenced can take its
// segments back. refused is the leader epoch that a segment of the given partition has refused, and found is
// the epoch that the new ones must exceed. A segment's epoch gets ahead of the view when the metadata is
// restored, or when an operator takes the segment over.
//
// RaiseEpochs does nothing if the stored view no longer gives the partition the refused epoch, because the
// segment may then simply belong to a newer leader.
func (k *Keeper) RaiseEpochs(ctx context.Context, topic string, partition int32, refused, found int64) error {
	if found > time.Now().Add(maxEpochLead).UnixMicro() {
		return fmt.Errorf("epoch %d is too high for every partition to go above it; delete the topic", found)
	}
	v, version, err := read(ctx, k.Store)
	if err != nil || v.Role(topic, partition).Epoch != refused {
		return err
	}
	return k.replace(ctx, version, v.above(found))
}

// replace stores next if the view's node is still at version. Losing the race to another broker is no error,
// since the caller reads the view again in any case.
func (k *Keeper) replace(ctx context.Context, version int64, next View) error {
	op := metadata.Set(viewPath, segment.Encode(next.BrokerView), version)
	if version == absent {
		op = metadata.Create(viewPath, op.Data)
	}
	if _, err := k.Store.Commit(ctx, op); !errors.Is(err, metadata.ErrConflict) && !errors.Is(err, metadata.ErrExists) {
		return err
	}
	return nil
}

// Read returns the current view from the metadata store. It needs no Keeper, so a server that is not a broker
// can use it.
func Read(ctx context.Context, store metadata.Store) (View, error) {
	v, _, err := read(ctx, store)
	return v, err
}

// read returns the current view and its node's version. If no view is stored, it returns an empty view and
// absent.
func read(ctx context.Context, store metadata.Store) (v View, version int64, err error) {
	v = View{&recordsv1.BrokerView{}}
	if err := store.Sync(ctx); err != nil {
		return v, 0, err
	}
	node, err := store.Get(ctx, viewPath)
	if errors.Is(err, metadata.ErrNotFound) {
		return v, absent, nil
	} else if err != nil {
		return v, 0, err
	}
	return v, node.Version, segment.Decode(node.Data, v.BrokerView)
}
