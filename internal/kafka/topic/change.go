package topic

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/kafka/segment"
	"github.com/daybook-storage/daybook/storageledger"
	"github.com/daybook-storage/daybook/tier2"
)

// CheckNew says why a topic with so many partitions cannot be made now.
func (c *Catalog) CheckNew(ctx context.Context, name string, partitions int32) error {
	switch _, err := c.Reload(ctx, name); {
	case err == nil:
		return errExists(name)
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
		return err
	case len(*c.known.Load()) >= MaxTopics:
		return fmt.Errorf("%w: a cluster has at most %d topics", kerr.PolicyViolation, MaxTopics)
	}
	return c.CheckRoom(partitions)
}

func errExists(name string) error {
	return fmt.Errorf("%w: topic %s exists", kerr.TopicAlreadyExists, name)
}

// CheckRoom says why so many partitions cannot be added.
func (c *Catalog) CheckRoom(partitions int32) error {
	total := int64(partitions)
	for _, t := range c.All() {
		total += int64(t.Partitions)
	}
	if partitions < 1 || total > MaxPartitions {
		return fmt.Errorf("%w: add at least one partition; a cluster has at most %d", kerr.InvalidPartitions, MaxPartitions)
	}
	return nil
}

// Create gives record an id, and the cluster's quorum if it has none. It raises the ack quorum to leastAcks.
func (c *Catalog) Create(ctx context.Context, name string, record *recordsv1.Topic, leastAcks uint32) (*Topic, error) {
	if err := c.CheckNew(ctx, name, record.Partitions); err != nil {
		return nil, err
	}
	t := &Topic{Topic: record, Name: name}
	t.Id = make([]byte, 16)
	_, _ = rand.Read(t.Id) // never fails
	// Leaders create their partitions. Trying one here shows whether the quorum can be had.
	probe, err := segment.Own(ctx, c.store, t.Segment(0), tier2.CreateOptions{Quorum: t.Copies()})
	if errors.Is(err, tier2.ErrTooFewBookies) {
		return nil, fmt.Errorf("%w: %w", kerr.InvalidReplicationFactor, err)
	} else if err == nil {
		err = c.store.Delete(ctx, probe.Handle)
	}
	if err != nil {
		return nil, err
	}
	quorum := probe.Info.Quorum
	t.Quorum = &recordsv1.Quorum{Ensemble: uint32(quorum.Ensemble), Write: uint32(quorum.Write), Ack: max(uint32(quorum.Ack), leastAcks)}
	if t.Quorum.Ack > t.Quorum.Write {
		return nil, fmt.Errorf("%w: min.insync.replicas cannot be above the replication factor, %d", kerr.InvalidConfig, quorum.Write)
	}
	return t, c.change(ctx, name, func(_ segment.Segment, old *Topic) (*recordsv1.Topic, error) {
		switch {
		case string(old.Id) == string(t.Id):
			return nil, nil
		case old.exists():
			return nil, errExists(name)
		case old.Deleted:
			return record, c.deleteSegments(ctx, old)
		}
		return record, nil
	})
}

// Update may call edit more than once, also on a record that has its change.
func (c *Catalog) Update(ctx context.Context, t *Topic, edit func(*recordsv1.Topic)) error {
	return c.change(ctx, t.Name, func(_ segment.Segment, old *Topic) (*recordsv1.Topic, error) {
		if string(old.Id) != string(t.Id) {
			return nil, errUnknown(t.Name)
		}
		record := proto.CloneOf(old.Topic)
		edit(record)
		return record, nil
	})
}

// Delete hides a topic at once. Sweep frees its space.
func (c *Catalog) Delete(ctx context.Context, t *Topic) error {
	return c.Update(ctx, t, func(record *recordsv1.Topic) { record.Deleted = true })
}

// Sweep deletes the segments of deleted topics, and then their definitions.
func (c *Catalog) Sweep(ctx context.Context) (failures error) {
	for name, t := range *c.known.Load() {
		if !t.Deleted {
			continue
		}
		failures = errors.Join(failures, c.change(ctx, name, func(s segment.Segment, latest *Topic) (*recordsv1.Topic, error) {
			if latest.exists() {
				return nil, nil
			}
			if err := c.deleteSegments(ctx, latest); err != nil {
				return nil, err
			}
			return nil, c.store.Delete(ctx, s.Handle)
		}))
	}
	return failures
}

func (c *Catalog) deleteSegments(ctx context.Context, t *Topic) error {
	var deletions errgroup.Group
	deletions.SetLimit(parallelCalls)
	err := c.each(ctx, t.segments(), func(info tier2.Info) {
		deletions.Go(func() error {
			handle, err := c.store.Open(ctx, info.Name, storageledger.OpenOptions{Mode: tier2.ModeWrite})
			if err == nil {
				err = c.store.Delete(ctx, handle)
			}
			if errors.Is(err, tier2.ErrNotFound) {
				return nil
			}
			return err
		})
	})
	return errors.Join(err, deletions.Wait())
}

// Discard deletes a segment that a leader has made for a topic which was deleted meanwhile, and then fails.
func (c *Catalog) Discard(ctx context.Context, t *Topic, s segment.Segment) error {
	latest, err := c.Reload(ctx, t.Name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && string(latest.Id) != string(t.Id) {
		return errors.Join(errUnknown(t.Name), c.store.Delete(ctx, s.Handle))
	}
	return err
}

// change takes the definition over, which fences any other change, and stores what decide returns.
func (c *Catalog) change(ctx context.Context, name string, decide func(segment.Segment, *Topic) (*recordsv1.Topic, error)) error {
	err := c.tryChange(ctx, name, decide)
	for ctx.Err() == nil && (errors.Is(err, tier2.ErrNotOwner) || errors.Is(err, tier2.ErrNotFound) || errors.Is(err, tier2.ErrSealed)) {
		_ = background.Pause(ctx, segment.RetryPause)
		err = c.tryChange(ctx, name, decide)
	}
	if err == nil {
		// The change stands without these: every broker reads all definitions now and then.
		_, _ = c.Reload(ctx, name)
		_ = c.notices.Set(ctx, []byte(rand.Text()))
	}
	return err
}

func (c *Catalog) tryChange(ctx context.Context, name string, decide func(segment.Segment, *Topic) (*recordsv1.Topic, error)) error {
	s, err := segment.Own(ctx, c.store, definitions+name, tier2.CreateOptions{})
	if err != nil {
		return err
	}
	old, err := decode(ctx, s, name)
	if err != nil {
		return err
	}
	record, err := decide(s, old)
	if err != nil || record == nil {
		return err
	}
	record.FormatVersion = segment.FormatVersion
	if _, err := s.Append(ctx, s.Info.Length, record); err != nil {
		return err
	}
	// Both only save work: a sealed segment has no open ledger for a listing to ask about.
	_ = c.store.Seal(ctx, s.Handle, nil)
	_ = c.store.Truncate(ctx, s.Handle, s.Info.Length, nil)
	return nil
}
