package tier2

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/gateways"
	"github.com/daybook-storage/daybook/storageledger"
)

const (
	// clientBudget bounds the bytes of a client's unanswered writes.
	clientBudget    = 2 * MaxWriteBytes
	knownSegments   = 4096
	pooledWriterIDs = 64
)

// NextEpoch asks OpenWrite or OpenRead for the epoch after the segment's.
const NextEpoch = 0

// Options tune Dial. The zero value is ready to use.
type Options struct {
	// Patience is how long a call is retried while no gateway can serve it.
	// The default is 10 seconds.
	Patience time.Duration
}

// Client is safe for concurrent use. When a gateway fails, its calls move to
// another and take effect once.
type Client struct {
	gateways *gateways.Set
	budget   *semaphore.Weighted
	// lengths has, by incarnation, a length that the segment has reached.
	lengths *lru.Cache[uint64, int64]
	// idleWriters are reused, so that segments have few writers to remember.
	idleWriters chan *writerID
}

// Dial connects through the first of addresses that answers, and learns the
// cluster's other gateways from it.
func Dial(ctx context.Context, addresses []string, options Options) (*Client, error) {
	set, err := gateways.Dial(ctx, addresses, cmp.Or(options.Patience, gateways.DefaultPatience))
	switch {
	case errors.Is(err, gateways.ErrUnavailable):
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	case errors.Is(err, gateways.ErrBadAddress):
		return nil, fmt.Errorf("%w: %w", ErrInvalidArgument, err)
	case err != nil:
		return nil, err
	}
	lengths, _ := lru.New[uint64, int64](knownSegments) // fails only for a size below 1
	return &Client{
		gateways: set, budget: semaphore.NewWeighted(clientBudget), lengths: lengths, idleWriters: make(chan *writerID, pooledWriterIDs),
	}, nil
}

// Close fails the calls in progress. Close Writers first.
func (c *Client) Close() { c.gateways.Close() }

func call[Request, Response any](ctx context.Context, c *Client, name string,
	method func(storagev1.StorageServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	if err := storageledger.ValidateName(name); err != nil {
		return nil, err
	}
	response, err := gateways.Call(ctx, c.gateways, storagev1.NewStorageServiceClient, method, request)
	return response, errorOf(name, err)
}

func newToken() []byte {
	token := make([]byte, 12)
	_, _ = rand.Read(token) // never fails
	return token
}

// Create makes an empty segment and returns a write handle.
func (c *Client) Create(ctx context.Context, name string, options CreateOptions) (Handle, error) {
	if options.Quorum != (fencing.Quorum{}) {
		if err := options.Quorum.Validate(); err != nil {
			return Handle{}, &Error{Kind: ErrInvalidArgument, Segment: name, Detail: err.Error()}
		}
	}
	if len(options.Token) == 0 {
		options.Token = newToken()
	}
	ageMs := options.RolloverAge.Milliseconds()
	if ageMs == 0 {
		ageMs = int64(cmp.Compare(options.RolloverAge, 0)) // a fraction must not turn into "default"
	}
	response, err := call(ctx, c, name, storagev1.StorageServiceClient.Create, &storagev1.CreateRequest{
		Name: name, Epoch: options.Epoch, Quorum: quorumMessage(options.Quorum),
		RolloverBytes: options.RolloverBytes, RolloverAgeMs: ageMs, Token: options.Token,
	})
	return handleOf(response.GetHandle()), err
}

// OpenWrite takes ownership if epoch is above the segment's, or is NextEpoch: on
// return the previous owner is fenced, and every byte ever acknowledged can be
// read. An equal epoch leaves the live writer alone; a lower one gets ErrNotOwner.
func (c *Client) OpenWrite(ctx context.Context, name string, epoch int64) (Handle, error) {
	return c.open(ctx, name, storagev1.Mode_MODE_WRITE, epoch)
}

// OpenRead takes ownership just as OpenWrite does, and returns a read handle.
// With a lower epoch it reads without ownership.
func (c *Client) OpenRead(ctx context.Context, name string, epoch int64) (Handle, error) {
	return c.open(ctx, name, storagev1.Mode_MODE_READ, epoch)
}

// Observe returns a read handle and leaves the owner alone.
func (c *Client) Observe(ctx context.Context, name string) (Handle, error) {
	return c.open(ctx, name, storagev1.Mode_MODE_OBSERVE, 0)
}

func (c *Client) open(ctx context.Context, name string, mode storagev1.Mode, epoch int64) (Handle, error) {
	response, err := call(ctx, c, name, storagev1.StorageServiceClient.Open,
		&storagev1.OpenRequest{Name: name, Mode: mode, Epoch: epoch, Token: newToken()})
	return handleOf(response.GetHandle()), err
}

// Info sees every acknowledged byte and leaves the owner alone.
func (c *Client) Info(ctx context.Context, name string) (Info, error) {
	return c.info(ctx, name, 0)
}

func (c *Client) info(ctx context.Context, name string, incarnation uint64) (Info, error) {
	response, err := call(ctx, c, name, storagev1.StorageServiceClient.Info, &storagev1.InfoRequest{Name: name, Incarnation: incarnation})
	if err != nil {
		return Info{}, err
	}
	info := infoOf(response.Info)
	c.lengths.Add(info.Incarnation, info.Length)
	return info, nil
}

// Append writes data, up to MaxWriteBytes, at the end and returns where it
// starts. It is atomic, and durable on return. If ctx ends first, data may
// still be stored.
func (c *Client) Append(ctx context.Context, handle Handle, data []byte) (int64, error) {
	return c.writeOne(ctx, handle, nil, data)
}

// Write is Append on condition that the segment's length is offset.
func (c *Client) Write(ctx context.Context, handle Handle, offset int64, data []byte) error {
	_, err := c.writeOne(ctx, handle, &offset, data)
	return err
}

func (c *Client) writeOne(ctx context.Context, handle Handle, at *int64, data []byte) (offset int64, err error) {
	if err := storageledger.ValidateWrite(handle, int64(len(data))); err != nil {
		return 0, err
	}
	if err := c.budget.Acquire(ctx, int64(len(data))); err != nil {
		return 0, err
	}
	defer c.budget.Release(int64(len(data)))
	p := c.newPipeline(ctx, handle)
	if err := p.submit(data, at, true, func(start int64, _ error) { offset = start }); err != nil {
		return 0, err
	}
	err = p.close()
	return offset, err
}

// Read fills p from offset. It reads less only at the end of the segment, which
// is no error; past the end is ErrOutOfRange.
func (c *Client) Read(ctx context.Context, handle Handle, offset int64, p []byte) (int, error) {
	if err := storageledger.ValidateName(handle.Name); err != nil {
		return 0, err
	}
	n := 0
	err := c.gateways.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
		stream, err := storagev1.NewStorageServiceClient(conn).Read(ctx, &storagev1.ReadRequest{
			Handle: handleMessage(handle), Offset: offset + int64(n), Length: new(int64(len(p) - n)),
		})
		for err == nil {
			var frame *storagev1.ReadResponse
			if frame, err = stream.Recv(); err == nil {
				n += copy(p[n:], frame.Data)
				progress()
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	return n, errorOf(handle.Name, err)
}
