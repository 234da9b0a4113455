package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/daybook-storage/daybook/metadata"
)

// retryPatience bounds Retry.
const retryPatience = 10 * time.Second

// Retry repeats attempt while it ends in a conflict or a lost reply. Each
// attempt must read again and judge by what it finds: an earlier one may have
// landed, or may land yet.
func Retry[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: time.Millisecond, RandomizationFactor: 1, Multiplier: 2, MaxInterval: 100 * time.Millisecond,
	}
	return backoff.Retry(ctx, func() (T, error) {
		value, err := attempt()
		if err == nil || errors.Is(err, metadata.ErrConflict) || errors.Is(err, metadata.ErrOutcomeUnknown) {
			return value, err
		}
		return value, backoff.Permanent(err)
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(retryPatience))
}
