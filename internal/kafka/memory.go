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
	// decodingFactor bounds the bytes that kmsg allocates to decode one byte of a request. It is large
	// because kmsg allocates each array at the length that the request claims.
	decodingFactor = 128
	// itemCost is the memory charged for one topic, partition or other item of a request, including the
	// item's part of the response.
	itemCost = 512
	// maxItems lets one request name every topic and partition of a cluster.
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

// budgets bound a broker's memory, in bytes. A request reserves from each budget at most once, and in the
// order of these fields, so requests cannot deadlock by waiting for each other's memory.
type budgets struct {
	// produceBodies covers the bodies of Produce requests, and produceItems their decoded topics and
	// partitions.
	produceBodies, produceItems *semaphore.Weighted
	// These three are for all other requests. receiving covers a request's body, and decoding the most that
	// parsing it can allocate. Once parsed, the request releases both, and reserves its real cost from the
	// third budget, handling, until it is answered.
	receiving, decoding, handling *semaphore.Weighted
	// sending covers fetched records until they have been written to the consumer.
	sending *semaphore.Weighted
}

const sendingBudget = 128 << 20

// sizes maps the address of each field of b to that budget's size.
func (b *budgets) sizes() map[**semaphore.Weighted]int64 {
	return map[**semaphore.Weighted]int64{
		&b.produceBodies: 112 << 20,
		&b.produceItems:  16 << 20,
		&b.receiving:     32 << 20,
		&b.decoding:      decodingFactor * maxRequestBytes,
		&b.handling:      96 << 20,
		&b.sending:       sendingBudget,
	}
}

// reserve takes bytes from budget until the request is released. It fails with errBusy if the bytes do not
// become free within storageTimeout.
func (r *request) reserve(ctx context.Context, budget *semaphore.Weighted, bytes int) error {
	ctx, cancel := context.WithTimeout(ctx, storageTimeout)
	defer cancel()
	if err := budget.Acquire(ctx, int64(bytes)); err != nil {
		return fmt.Errorf("%w: %w", errBusy, err)
	}
	r.releases = append(r.releases, func() { budget.Release(int64(bytes)) })
	return nil
}

// allocate reserves cost from budget, and returns a buffer for a request body of the given size. A Produce
// body comes from the pool, because allocating fresh memory takes longer than filling it, and is charged for
// the pool's rounding too.
func (r *request) allocate(ctx context.Context, key kmsg.Key, size int, budget *semaphore.Weighted, cost int) ([]byte, error) {
	pooled := key == kmsg.Produce && size <= maxPooledBytes
	if pooled {
		// The pool rounds a buffer's capacity up, but never past the next power of two.
		cost = max(minPooledBytes, 1<<bits.Len(uint(size-1)))
	}
	if err := r.reserve(ctx, budget, cost); err != nil {
		return nil, err
	}
	if !pooled {
		return make([]byte, size), nil
	}
	r.pooled = buffers.Shared.Get(size)
	return *r.pooled, nil
}

// release gives back everything that the request has reserved so far.
func (r *request) release() {
	for _, release := range r.releases {
		release()
	}
	r.releases = nil
}

// decode parses body into decoded. Afterwards the request has reserved the memory that its decoded form takes.
func (r *request) decode(ctx context.Context, decoded kmsg.Request, body []byte) error {
	if decoded.Key() == kmsg.Produce.Int16() {
		if err := r.reserveProduceItems(ctx, decoded.GetVersion(), body); err != nil {
			return err
		}
		return decoded.ReadFrom(body)
	}

	if err := r.reserve(ctx, r.decoding, decodingFactor*len(body)); err != nil {
		return err
	}
	if err := decoded.ReadFrom(body); err != nil {
		return err
	}

	items := countItems(reflect.ValueOf(decoded).Elem())
	limit := maxItems
	cost := 2*len(body) + items*itemCost
	// An unauthenticated client must not reserve memory that others wait for, so it gets a low limit instead.
	if isPreAuth(kmsg.Key(decoded.Key())) {
		limit = maxPreAuthItems
		cost = 0
	}
	if items > limit {
		return fmt.Errorf("%w: the limit is %d", errManyItems, limit)
	}

	// The decoded request takes up memory while it waits for the handling budget. So keep its reservations from
	// the receiving and decoding budgets until that wait is over.
	earlier := request{releases: r.releases}
	r.releases = nil
	defer earlier.release()
	return r.reserve(ctx, r.handling, cost)
}

// countItems counts the elements of all slices and maps in a decoded request, apart from byte slices.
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
