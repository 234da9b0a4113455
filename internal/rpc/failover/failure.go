package failover

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"

	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

// DialFailure gives an error of Dial the kind that clients match.
func DialFailure(err error) error {
	switch {
	case errors.Is(err, ErrUnavailable):
		return fmt.Errorf("%w: %w", failure.ErrUnavailable, err)
	case errors.Is(err, ErrBadAddress):
		return fmt.Errorf("%w: %w", failure.ErrInvalidArgument, err)
	}
	return err
}

// Failure turns the outcome of a call about subject into a *failure.Error, if it is one.
func Failure(subject failure.Subject, err error) error {
	if errors.Is(err, ErrUnavailable) {
		return subject.Errorf(failure.ErrUnavailable, "%v", err)
	}
	if verdict, ok := failure.FromStatus(err); ok {
		return verdict
	}
	return err
}

// Change is Call for a method that changes subject, with its error as Failure
// has it. An outage, a refused caller or a subject that is gone may hide what an earlier attempt did.
func Change[Client, Request, Response any](ctx context.Context, s *Set, subject failure.Subject, newClient func(grpc.ClientConnInterface) Client,
	method func(Client, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (response *Response, err error) {
	if err := subject.ValidateName(); err != nil {
		return nil, err
	}
	doubtful := false
	err = Failure(subject, s.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
		response, err = method(newClient(conn), ctx, request)
		verdict, answered := failure.FromStatus(err)
		doubtful = doubtful || !answered || verdict.MaybeApplied
		return err
	}))
	if verdict, ok := errors.AsType[*failure.Error](err); ok && (errors.Is(err, failure.ErrUnavailable) || errors.Is(err, failure.ErrNotFound) || failure.IsRefusedCaller(err)) {
		verdict.MaybeApplied = doubtful
	} else if ok && verdict.Log != "" && errors.Is(err, failure.ErrNotOwner) {
		// A log, unlike a segment, does not recognise a change that it has made.
		verdict.MaybeApplied = doubtful
	}
	return response, err
}

// Deleted is the outcome of a deletion for which Change returned err: what an
// unanswered attempt may have removed is gone as asked.
func Deleted(err error) error {
	if errors.Is(err, failure.ErrNotFound) && errors.Is(err, failure.ErrOutcomeUnknown) {
		return nil
	}
	return err
}
