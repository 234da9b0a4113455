package storageledger

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/metadata"
)

// UnfinishedAttribute is the key by which a writer says that a segment does not have all its content yet.
const UnfinishedAttribute = "daybook.unfinished"

// Condition is what must hold for an AttributeUpdate.
type Condition int

// The conditions.
const (
	Always Condition = iota
	IfAbsent
	// IfEqual holds if the attribute has the Expected value.
	IfEqual
)

// AttributeUpdate sets an attribute to Value, or removes it.
type AttributeUpdate struct {
	// Key is UTF-8, and not empty.
	Key      string
	Value    []byte
	Remove   bool
	If       Condition
	Expected []byte
}

// UpdateAttributes makes all of updates, in order, or fails with
// ErrFailedPrecondition and makes none. The segment may be sealed.
func (s *Store) UpdateAttributes(ctx context.Context, handle Handle, updates []AttributeUpdate, token []byte) error {
	if err := cmp.Or(validateChange(handle, token), ValidateAttributeUpdates(handle.Name, updates)); err != nil {
		return err
	}
	var spelled []byte
	for _, update := range updates {
		spelled = fmt.Appendf(spelled, " %q %x %t %d %x", update.Key, update.Value, update.Remove, update.If, update.Expected)
	}
	_, err := s.changeOnce(ctx, handle, named(token, handle.Epoch, "attributes%s", spelled), func(h head) ([]metadata.Op, error) {
		if err := h.checkOwner(handle); err != nil {
			return nil, err
		}
		if h.Attributes == nil {
			h.Attributes = map[string][]byte{}
		}
		for _, update := range updates {
			switch value, present := h.Attributes[update.Key]; {
			case update.If == IfAbsent && present, update.If == IfEqual && (!present || !bytes.Equal(value, update.Expected)):
				return nil, errorf(ErrFailedPrecondition, h.Name, "attribute %.200q is not as expected; read it again", update.Key)
			case update.Remove:
				delete(h.Attributes, update.Key)
			default:
				h.Attributes[update.Key] = update.Value
			}
		}
		return nil, validateAttributes(h.Name, h.Attributes)
	})
	return failure.Segment(handle.Name).ReportChange(ctx, err)
}

// ValidateAttributeUpdates checks what needs no cluster to check.
func ValidateAttributeUpdates(name string, updates []AttributeUpdate) error {
	size := 0
	for _, update := range updates {
		if err := validateKey(name, update.Key); err != nil {
			return err
		}
		if update.If < Always || update.If > IfEqual {
			return errorf(ErrInvalidArgument, name, "attribute %.200q has an unknown condition", update.Key)
		}
		size += len(update.Key) + len(update.Value) + len(update.Expected)
	}
	// Enough to replace every attribute with another.
	if size > 2*MaxAttributeBytes {
		return errorf(ErrTooLarge, name, "the updates have %d bytes, and a segment's attributes take at most %d", size, MaxAttributeBytes)
	}
	return nil
}

func validateKey(name, key string) error {
	if key == "" || !utf8.ValidString(key) {
		return errorf(ErrInvalidArgument, name, "an attribute's key is UTF-8 text and not empty, unlike %.200q", key)
	}
	return nil
}

func validateAttributes(name string, attributes map[string][]byte) error {
	size := 0
	for key, value := range attributes {
		if err := validateKey(name, key); err != nil {
			return err
		}
		size += len(key) + len(value)
	}
	if size > MaxAttributeBytes {
		return errorf(ErrTooLarge, name, "its attributes would have %d bytes, and the limit is %d", size, MaxAttributeBytes)
	}
	return nil
}
