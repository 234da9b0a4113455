package storageledger

import (
	"bytes"
	"context"
	"fmt"

	"github.com/daybook-storage/daybook/internal/chain/classify"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/tier2"
)

// UpdateAttributes makes all of updates, in order, or fails with
// ErrFailedPrecondition and makes none. It works on a sealed segment too.
func (s *Store) UpdateAttributes(ctx context.Context, handle tier2.Handle, updates []tier2.AttributeUpdate, token []byte) error {
	if err := validateChange(handle, token); err != nil {
		return err
	}
	if err := tier2.ValidateAttributeUpdates(handle.Name, updates); err != nil {
		return err
	}
	var description []byte
	for _, update := range updates {
		description = fmt.Appendf(description, " %q %x %t %d %x", update.Key, update.Value, update.Remove, update.If, update.Expected)
	}
	change := newChange(token, handle.Epoch, "attributes%s", description)

	segment := failure.Segment(handle.Name)
	err := s.changeOnce(ctx, handle, change, func(h head) ([]metadata.Op, error) {
		if err := checkOwner(h, handle); err != nil {
			return nil, err
		}
		if h.Record.Attributes == nil {
			h.Record.Attributes = map[string][]byte{}
		}
		attributes := h.Record.Attributes
		for _, update := range updates {
			switch {
			case !conditionHolds(update, attributes):
				return nil, segment.Errorf(tier2.ErrFailedPrecondition, "attribute %.200q is not as expected; read it again", update.Key)
			case update.Remove:
				delete(attributes, update.Key)
			default:
				attributes[update.Key] = update.Value
			}
		}
		return nil, segment.ValidateAttributes(attributes)
	})
	return classify.Change(ctx, segment, err)
}

func conditionHolds(update tier2.AttributeUpdate, attributes map[string][]byte) bool {
	value, present := attributes[update.Key]
	switch update.If {
	case tier2.IfAbsent:
		return !present
	case tier2.IfEqual:
		return present && bytes.Equal(value, update.Expected)
	}
	return true
}
