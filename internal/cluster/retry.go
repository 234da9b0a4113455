package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/daybook-storage/daybook/metadata"
)

// retryPatience is how long Retry keeps trying.
const retryPatience = 10 * time.Second

// Retry repeats attempt, with backoff, while it fails with a conflict or an unknown outcome. Each attempt
// must read the metadata again and decide from what it finds, because an earlier attempt may have been
// committed, or may still be.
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
