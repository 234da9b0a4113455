package repair

import (
	"context"
	"sync"

	"golang.org/x/time/rate"

	"github.com/daybook-storage/daybook/internal/cli"
)

// throttle limits the combined bytes per second of the goroutines that share it. The zero value is ready to
// use.
type throttle struct {
	once    sync.Once
	limiter *rate.Limiter
}

// wait blocks until the rate allows the given bytes. limit returns the bytes per second, or 0 for no limit.
// wait calls it again after each tenth of a second's worth of bytes, so that a changed setting takes effect at
// once.
func (t *throttle) wait(ctx context.Context, bytes int64, limit func() (cli.Size, error)) error {
	const maxSlice = 1 << 20
	t.once.Do(func() { t.limiter = rate.NewLimiter(1, maxSlice) })
	for bytes > 0 {
		perSecond, err := limit()
		if err != nil || perSecond == 0 {
			return err
		}
		slice := min(bytes, maxSlice, 1+int64(perSecond)/10)
		t.limiter.SetLimit(rate.Limit(perSecond))
		if err := t.limiter.WaitN(ctx, int(slice)); err != nil {
			return err
		}
		bytes -= slice
	}
	return nil
}
