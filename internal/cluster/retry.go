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

// Retry repeats attempt, with backoff, while it fails with a conflict or an unknown outcome. After
// retryPatience it returns the last such error. An earlier attempt may have been committed, or may still be. So
// each attempt must read the metadata again and decide from what it finds, or else be safe to repeat.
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
