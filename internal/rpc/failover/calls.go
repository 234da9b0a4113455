package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// DialError gives an error of Dial the kind that users of the tiers match.
func DialError(err error) error {
	switch {
	case errors.Is(err, ErrUnavailable):
		return fmt.Errorf("%w: %w", failure.ErrUnavailable, err)
	case errors.Is(err, ErrBadAddress):
		return fmt.Errorf("%w: %w", failure.ErrInvalidArgument, err)
	}
	return err
}

// TypedError turns the outcome of a call about subject into a *failure.Error: the server's own, or
// ErrUnavailable if no server answered. It returns any other error, and nil, as it is.
func TypedError(subject failure.Subject, err error) error {
	if errors.Is(err, ErrUnavailable) {
		return subject.Errorf(failure.ErrUnavailable, "%v", err)
	}
	if refusal, ok := failure.FromStatus(err); ok {
		return refusal
	}
	return err
}

// Call is Do for a unary method of the service that newClient makes.
func Call[Client, Request, Response any](ctx context.Context, s *Set, newClient func(grpc.ClientConnInterface) Client,
	method func(Client, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	var response *Response
	err := s.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
		response, err = method(newClient(conn), ctx, request)
		return err
	})
	return response, err
}

// Change is like Call, for a method that changes subject. Its error is typed, and has
// MaybeApplied set if an earlier attempt may have taken effect in spite of it.
func Change[Client, Request, Response any](ctx context.Context, s *Set, subject failure.Subject, newClient func(grpc.ClientConnInterface) Client,
	method func(Client, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	if err := subject.ValidateName(); err != nil {
		return nil, err
	}
	var response *Response
	maybeApplied := false
	err := s.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
		response, err = method(newClient(conn), ctx, request)
		if refusal, answered := failure.FromStatus(err); !answered || refusal.MaybeApplied {
			maybeApplied = true
		}
		return err
	})
	err = TypedError(subject, err)
	if refusal, ok := errors.AsType[*failure.Error](err); ok && hidesEarlierAttempts(refusal) {
		refusal.MaybeApplied = maybeApplied
	}
	return response, err
}

// hidesEarlierAttempts reports whether a server gives this error even to a retry of a change that
// has taken effect. Other errors keep the MaybeApplied that the server gave them.
func hidesEarlierAttempts(refusal *failure.Error) bool {
	// A log, unlike a segment, does not remember its changes. So it refuses an old owner's retry like a new call.
	oldOwnerOfLog := refusal.Log != "" && errors.Is(refusal, failure.ErrNotOwner)
	return oldOwnerOfLog || errors.Is(refusal, failure.ErrUnavailable) || errors.Is(refusal, failure.ErrNotFound) || failure.IsRefusedCaller(refusal)
}

// DeletionOutcome returns the outcome of a deletion for which Change has returned err. "Not found" after
// an unanswered attempt counts as success, because that attempt is the likely cause.
func DeletionOutcome(err error) error {
	if errors.Is(err, failure.ErrNotFound) && errors.Is(err, failure.ErrOutcomeUnknown) {
		return nil
	}
	return err
}

// Receive passes a stream's messages to take, until the stream ends or take wants no more.
// take must not keep a segment's data, because its memory is used again once take returns.
func Receive[Message any](stream grpc.ServerStreamingClient[Message], progress func(), take func(*Message) (more bool)) error {
	for {
		message := new(Message)
		borrowed := rpc.Borrowed{Message: any(message).(proto.Message)}
		err := stream.RecvMsg(&borrowed)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		progress()
		if !take(message) {
			return nil
		}
		borrowed.Release()
	}
}

// Pages yields the items of a listing, and ends at the first error. fetch returns the page that follows the
// name that it is given. Its next is the name to give it for the following page, or empty after the last.
func Pages[Message, Item any](prefix, after failure.Subject, convert func(Message) Item,
	fetch func(after string) (page []Message, next string, err error),
) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		if err := cmp.Or(prefix.ValidateBound(), after.ValidateBound()); err != nil {
			yield(none, err)
			return
		}
		last := after.Name
		for {
			page, next, err := fetch(last)
			if err != nil {
				yield(none, TypedError(prefix, err))
				return
			}
			for _, message := range page {
				if !yield(convert(message), nil) {
					return
				}
			}
			if next == "" {
				return
			}
			last = next
		}
	}
}
