package view

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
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
	membersPath = "/kafka/brokers"
	// viewPath is one of the paths that the journal of the metadata keeps.
	viewPath = "/kafka/view"
	// absent is the version of a view that has never been stored.
	absent = -2
	// A restore takes epochs from the clock, in microseconds. The bound on those that are outranked moves with it,
	// so that whoever picks one at the bound leaves room for the next.
	epochsAhead = 24 * time.Hour
)

// Keeper keeps one broker in the view. Every broker brings the view up to date with the members, by compare-and-swap.
type Keeper struct {
	Store metadata.Store
	Self  *recordsv1.Broker
	// Changed is called when Current may answer differently. It must not block.
	Changed func()

	latest atomic.Pointer[recordsv1.BrokerView]
	token  atomic.Pointer[string]
}

// Current returns the latest view that was read, and this broker's entry if it is up there and still a member.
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

// Serve is one membership. It ends with ctx, with the session, or with an error.
func (k *Keeper) Serve(ctx context.Context) error {
	members, self := coord.Group{Store: k.Store, Path: membersPath}, proto.CloneOf(k.Self)
	self.FormatVersion, self.Token = segment.FormatVersion, rand.Text()
	// The name is that of a data directory which this process has locked, so any earlier holder is dead.
	if err := members.Evict(ctx, self.Name); err != nil {
		return err
	}
	hold, err := members.Join(ctx, self.Name, segment.Encode(self))
	if err != nil {
		return err
	}
	defer hold.Abandon()
	k.token.Store(&self.Token)
	defer k.Changed()
	defer k.token.Store(nil)
	return hold.During(ctx, func(ctx context.Context) error {
		for ctx.Err() == nil {
			// An outage that the session outlasts costs no leadership.
			if err := k.follow(ctx, members); err != nil && !errors.Is(err, metadata.ErrUnavailable) && !errors.Is(err, metadata.ErrOutcomeUnknown) {
				return err
			} else if err != nil {
				_ = background.Pause(ctx, segment.RetryPause)
			}
		}
		return ctx.Err()
	})
}

// follow corrects the view, or else waits until it or the members change.
func (k *Keeper) follow(ctx context.Context, group coord.Group) error {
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
	if next, changed := v.With(brokers); changed {
		return k.replace(ctx, version, next)
	}
	k.latest.Store(v.BrokerView)
	k.Changed()
	select {
	case <-viewChanged:
	case <-membersChanged:
	case <-ctx.Done():
	}
	return nil
}

// Outrank raises every epoch above one that a segment has, unless that can be a later view's. Epochs
// get ahead of the view when the metadata is restored, and when an operator takes a segment over.
func (k *Keeper) Outrank(ctx context.Context, topic string, partition int32, refused, found int64) error {
	if found > time.Now().Add(epochsAhead).UnixMicro() {
		return fmt.Errorf("epoch %d is too high for every partition to go above it; delete the topic", found)
	}
	v, version, err := read(ctx, k.Store)
	if err != nil || v.Role(topic, partition).Epoch != refused {
		return err
	}
	return k.replace(ctx, version, v.above(found))
}

// replace leaves a lost race to the caller's next reading.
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

// Read is for a server that need not be a broker.
func Read(ctx context.Context, store metadata.Store) (View, error) {
	v, _, err := read(ctx, store)
	return v, err
}

func read(ctx context.Context, store metadata.Store) (v View, version int64, _ error) {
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
