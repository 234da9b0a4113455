package tier2

import (
	"context"
	"math"

	"google.golang.org/grpc"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

func newToken() []byte { return wire.Token(nil) }

// change calls a method that changes the segment of that name.
func change[Request, Response any](ctx context.Context, c *Client, name string,
	method func(storagev1.StorageServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) error {
	_, err := failover.Change(ctx, c.gateways, failure.Segment(name), storagev1.NewStorageServiceClient, method, request)
	return err
}

// Seal makes writes fail with ErrSealed until Unseal.
func (c *Client) Seal(ctx context.Context, handle Handle) error {
	request := &storagev1.SealRequest{Handle: handleMessage(handle), Token: newToken()}
	return change(ctx, c, handle.Name, storagev1.StorageServiceClient.Seal, request)
}

// Unseal allows writes again. Unlike the other changes, it also accepts the owner's handle from OpenRead.
func (c *Client) Unseal(ctx context.Context, handle Handle) error {
	request := &storagev1.UnsealRequest{Handle: handleMessage(handle), Token: newToken()}
	return change(ctx, c, handle.Name, storagev1.StorageServiceClient.Unseal, request)
}

// Concat moves source, which must be sealed and not truncated, to the end of target. It is atomic, copies no
// data, and removes source. Unless source is empty, its write and ack quorums must be at least the target's.
func (c *Client) Concat(ctx context.Context, target, source Handle) error {
	return c.concat(ctx, target, nil, source)
}

// ConcatAt is Concat on condition that the target's length is offset.
func (c *Client) ConcatAt(ctx context.Context, target Handle, offset int64, source Handle) error {
	return c.concat(ctx, target, &offset, source)
}

func (c *Client) concat(ctx context.Context, target Handle, offset *int64, source Handle) error {
	if err := failure.Segment(source.Name).ValidateName(); err != nil {
		return err
	}
	request := &storagev1.ConcatRequest{Target: handleMessage(target), Source: handleMessage(source), Offset: offset, Token: newToken()}
	return c.noteStart(source, math.MaxInt64, change(ctx, c, target.Name, storagev1.StorageServiceClient.Concat, request))
}

// noteStart returns the outcome of a change. After a success, the client's reads of the segment fail before start.
func (c *Client) noteStart(handle Handle, start int64, outcome error) error {
	if outcome == nil {
		c.starts.Raise(handle.Incarnation, start)
	}
	return outcome
}

// Truncate drops the bytes before offset. No offset changes, and the disk is freed later.
func (c *Client) Truncate(ctx context.Context, handle Handle, offset int64) error {
	request := &storagev1.TruncateRequest{Handle: handleMessage(handle), Offset: offset, Token: newToken()}
	return c.noteStart(handle, offset, change(ctx, c, handle.Name, storagev1.StorageServiceClient.Truncate, request))
}

// Delete removes a segment, sealed or not. Its name is free at once, and the disk is freed later.
func (c *Client) Delete(ctx context.Context, handle Handle) error {
	err := change(ctx, c, handle.Name, storagev1.StorageServiceClient.Delete, &storagev1.DeleteRequest{Handle: handleMessage(handle)})
	return c.noteStart(handle, math.MaxInt64, failover.DeletionOutcome(err))
}
