package tier2

import (
	"context"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// UnfinishedAttribute is the key by which a writer says that a segment does not have all its content yet.
// `ledgerctl segment put` sets it until it has stored all its input. Servers only report it, as
// Info.Unfinished.
const UnfinishedAttribute = "daybook.unfinished"

// Condition is what must hold for an AttributeUpdate. The zero value always holds.
type Condition int

// The conditions.
const (
	// IfAbsent holds if the segment does not have the attribute.
	IfAbsent Condition = iota + 1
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

// ValidateAttributeUpdates checks updates for the segment of that name, without asking the cluster.
func ValidateAttributeUpdates(name string, updates []AttributeUpdate) error {
	segment := failure.Segment(name)
	size := 0
	for _, update := range updates {
		if err := segment.ValidateAttributeKey(update.Key); err != nil {
			return err
		}
		if update.If < 0 || update.If > IfEqual {
			return segment.Errorf(ErrInvalidArgument, "attribute %.200q has an unknown condition", update.Key)
		}
		size += len(update.Key) + len(update.Value) + len(update.Expected)
	}
	// Twice the limit is enough to replace every attribute, each with its expected value.
	if size > 2*MaxAttributeBytes {
		return segment.Errorf(ErrTooLarge, "the updates have %d bytes, and a segment's attributes take at most %d", size, MaxAttributeBytes)
	}
	return nil
}

// UpdateAttributes makes all of updates, in order, or fails with
// ErrFailedPrecondition and makes none. Info returns the attributes.
func (c *Client) UpdateAttributes(ctx context.Context, handle Handle, updates ...AttributeUpdate) error {
	if err := ValidateAttributeUpdates(handle.Name, updates); err != nil {
		return err
	}
	request := &storagev1.UpdateAttributesRequest{Handle: handleMessage(handle), Token: newToken()}
	for _, update := range updates {
		request.Updates = append(request.Updates, updateMessage(update))
	}
	return change(ctx, c, handle.Name, storagev1.StorageServiceClient.UpdateAttributes, request)
}
