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

// CheckNew returns an error if a topic with this name and number of partitions cannot be created now.
func (c *Catalog) CheckNew(ctx context.Context, name string, partitions int32) error {
	_, err := c.Reload(ctx, name)
	switch {
	case err == nil:
		return errExists(name)
	case !errors.Is(err, kerr.UnknownTopicOrPartition):
		return err
	case len(*c.cache.Load()) >= MaxTopics:
		return fmt.Errorf("%w: a cluster has at most %d topics", kerr.PolicyViolation, MaxTopics)
	}
	return c.CheckRoom(partitions)
}

func errExists(name string) error {
	return fmt.Errorf("%w: topic %s exists", kerr.TopicAlreadyExists, name)
}

// CheckRoom returns an error unless partitions is positive and the cluster has room for that many more.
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

// Create stores a new topic. It gives record a random id, and the cluster's default quorum if record has no
// quorum. It raises the ack quorum to minAcks if it is lower.
func (c *Catalog) Create(ctx context.Context, name string, record *recordsv1.Topic, minAcks uint32) (*Topic, error) {
	if err := c.CheckNew(ctx, name, record.Partitions); err != nil {
		return nil, err
	}
	t := &Topic{Topic: record, Name: name}
	t.Id = make([]byte, 16)
	_, _ = rand.Read(t.Id) // never fails

	// Partitions are created later, by their leaders. Creating and deleting a segment here shows whether
	// there are enough bookies for the quorum, and what the default quorum is.
	probe, err := segment.Own(ctx, c.store, t.Segment(0), tier2.CreateOptions{Quorum: t.Replication()})
	if errors.Is(err, tier2.ErrTooFewBookies) {
		return nil, fmt.Errorf("%w: %w", kerr.InvalidReplicationFactor, err)
	}
	if err == nil {
		err = c.store.Delete(ctx, probe.Handle)
	}
	if err != nil {
		return nil, err
	}

	quorum := probe.Info.Quorum
	t.Quorum = &recordsv1.Quorum{Ensemble: uint32(quorum.Ensemble), Write: uint32(quorum.Write), Ack: max(uint32(quorum.Ack), minAcks)}
	if t.Quorum.Ack > t.Quorum.Write {
		return nil, fmt.Errorf("%w: min.insync.replicas cannot be above the replication factor, %d", kerr.InvalidConfig, quorum.Write)
	}

	return t, c.change(ctx, name, func(_ segment.Segment, old *Topic) (*recordsv1.Topic, error) {
		switch {
		case string(old.Id) == string(t.Id):
			// An earlier attempt of this call has stored the definition.
			return nil, nil
		case old.exists():
			return nil, errExists(name)
		case old.Deleted:
			// Sweep finds a deleted topic's segments through its definition, which is about to be replaced.
			return record, c.deleteSegments(ctx, old)
		}
		return record, nil
	})
}

// Update applies edit to a copy of the topic's latest definition, and stores the result. edit must be
// idempotent: after a retry it is called again, perhaps on a definition that already has its change.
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

// Delete records that a topic is deleted, which hides it at once. Sweep frees its space later.
func (c *Catalog) Delete(ctx context.Context, t *Topic) error {
	return c.Update(ctx, t, func(record *recordsv1.Topic) { record.Deleted = true })
}

// Sweep deletes the segments of deleted topics, and then their definitions.
func (c *Catalog) Sweep(ctx context.Context) (failures error) {
	for name, t := range *c.cache.Load() {
		if !t.Deleted {
			continue
		}
		failures = errors.Join(failures, c.change(ctx, name, func(s segment.Segment, latest *Topic) (*recordsv1.Topic, error) {
			// The name may have been used for a new topic since the cache was read.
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
	err := c.eachSegment(ctx, t.segmentPrefix(), func(info tier2.Info) {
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

// DiscardIfDeleted is called after a partition leader has created the segment s for the topic t. If the topic
// has been deleted meanwhile, Sweep may have missed s, so DiscardIfDeleted deletes s and returns an error.
func (c *Catalog) DiscardIfDeleted(ctx context.Context, t *Topic, s segment.Segment) error {
	latest, err := c.Reload(ctx, t.Name)
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && string(latest.Id) != string(t.Id) {
		return errors.Join(errUnknown(t.Name), c.store.Delete(ctx, s.Handle))
	}
	return err
}

// change takes over the segment of a topic's definition, which fences any concurrent change, and calls decide
// with the stored definition. It stores the record that decide returns, unless that is nil. If another
// broker's change gets in between, change starts over.
func (c *Catalog) change(ctx context.Context, name string, decide func(segment.Segment, *Topic) (*recordsv1.Topic, error)) error {
	err := c.tryChange(ctx, name, decide)
	for ctx.Err() == nil && (errors.Is(err, tier2.ErrNotOwner) || errors.Is(err, tier2.ErrNotFound) || errors.Is(err, tier2.ErrSealed)) {
		_ = background.Pause(ctx, segment.RetryPause)
		err = c.tryChange(ctx, name, decide)
	}
	if err == nil {
		// Failures here do not undo the change, and every broker rereads all definitions from time to time.
		_, _ = c.Reload(ctx, name)
		_ = c.notices.Set(ctx, []byte(rand.Text()))
	}
	return err
}

// tryChange is one attempt of change.
func (c *Catalog) tryChange(ctx context.Context, name string, decide func(segment.Segment, *Topic) (*recordsv1.Topic, error)) error {
	s, err := segment.Own(ctx, c.store, definitionPrefix+name, tier2.CreateOptions{})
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
	// Both steps are only optimizations. A sealed segment has no open ledger whose length a listing would
	// have to ask for, and truncation spares readers the older definitions.
	_ = c.store.Seal(ctx, s.Handle, nil)
	_ = c.store.Truncate(ctx, s.Handle, s.Info.Length, nil)
	return nil
}
