package kafka

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/semaphore"

	"github.com/daybook-storage/daybook/internal/kafka/topic"
	"github.com/daybook-storage/daybook/internal/rpc/buffers"
)

const (
	// decodingFactor covers what kmsg allocates for the arrays that a request claims to have.
	decodingFactor = 128
	// itemCost is the memory for one topic, partition or other item of a request, with its part of the
	// response.
	itemCost = 512
	maxItems = topic.MaxTopics + topic.MaxPartitions
	// maxPooledBytes is the largest body that is taken from the buffer pool. A larger body is allocated at
	// its exact size, so that rounding cannot take it past its budget.
	maxPooledBytes = 16 << 20
	// minPooledBytes is the capacity of the pool's smallest buffer.
	minPooledBytes = 256
)

var (
	errManyItems = errors.New("it has too many items")
	errBusy      = errors.New("the broker has no memory for it")
)

// budgets count bytes. A request takes from each once at most, and in this order, so that none waits for one
// that waits for it.
type budgets struct {
	// producing has the bodies of Produce requests, and placing their items.
	producing, placing *semaphore.Weighted
	// Other requests pass through the first two of these, and stay in the third until they are answered.
	receiving, decoding, asking *semaphore.Weighted
	// sending has records on their way to consumers.
	sending *semaphore.Weighted
}

const sendingBudget = 128 << 20

func (b *budgets) sizes() map[**semaphore.Weighted]int64 {
	return map[**semaphore.Weighted]int64{
		&b.producing: 112 << 20, &b.placing: 16 << 20, &b.receiving: 32 << 20, &b.decoding: decodingFactor * maxRequestBytes, &b.asking: 96 << 20,
		&b.sending: sendingBudget,
	}
}

func (r *request) hold(ctx context.Context, budget *semaphore.Weighted, bytes int) error {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	if err := budget.Acquire(ctx, int64(bytes)); err != nil {
		return fmt.Errorf("%w: %w", errBusy, err)
	}
	r.held = append(r.held, func() { budget.Release(int64(bytes)) })
	return nil
}

// allocate returns room for a body. That of a Produce request is pooled, since fresh memory costs more than
// filling it.
func (r *request) allocate(ctx context.Context, key kmsg.Key, size int, budget *semaphore.Weighted, cost int) ([]byte, error) {
	pooled := key == kmsg.Produce && size <= maxPooledBytes
	if pooled {
		// The pool rounds a buffer's capacity up, but never past the next power of two.
		cost = max(minPooledBytes, 1<<bits.Len(uint(size-1)))
	}
	if err := r.hold(ctx, budget, cost); err != nil {
		return nil, err
	} else if !pooled {
		return make([]byte, size), nil
	}
	r.pooled = buffers.Shared.Get(size)
	return *r.pooled, nil
}

func (r *request) release() {
	for _, release := range r.held {
		release()
	}
	r.held = nil
}

// decode leaves a request holding what it takes once decoded.
func (r *request) decode(ctx context.Context, decoded kmsg.Request, body []byte) error {
	if decoded.Key() == kmsg.Produce.Int16() {
		if err := r.holdForPartitions(ctx, decoded.GetVersion(), body); err != nil {
			return err
		}
		return decoded.ReadFrom(body)
	}
	if err := r.hold(ctx, r.decoding, decodingFactor*len(body)); err != nil {
		return err
	}
	if err := decoded.ReadFrom(body); err != nil {
		return err
	}
	items := countItems(reflect.ValueOf(decoded).Elem())
	most, cost := maxItems, 2*len(body)+items*itemCost
	// A stranger must not hold what others wait for.
	if isForStrangers(kmsg.Key(decoded.Key())) {
		most, cost = maxStrangerItems, 0
	}
	if items > most {
		return fmt.Errorf("%w: the limit is %d", errManyItems, most)
	}
	passed := r.held
	r.held = nil
	defer (&request{held: passed}).release()
	return r.hold(ctx, r.asking, cost)
}

func countItems(value reflect.Value) (items int) {
	switch kind := value.Kind(); {
	case kind == reflect.Map:
		return value.Len()
	case kind == reflect.Struct:
		for i := range value.NumField() {
			items += countItems(value.Field(i))
		}
	case kind == reflect.Slice && value.Type().Elem().Kind() != reflect.Uint8:
		for i := range value.Len() {
			items += 1 + countItems(value.Index(i))
		}
	}
	return items
}
