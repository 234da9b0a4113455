package tier2

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	storagev1 "github.com/daybook-storage/daybook/api/proto/daybook/storage/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

const (
	// clientBudget bounds the bytes of a client's unanswered writes. It lets one write of the largest size follow another.
	clientBudget = 2 * MaxWriteBytes
	// knownSegments is how many segments' lengths a client remembers.
	knownSegments = 4096
	// concurrentWrites bounds a client's calls of Append and Write on one segment. Each has a writer id of its
	// own, and a segment remembers only so many. Once a segment has forgotten a writer id, a write under it may
	// need a second round trip.
	concurrentWrites = wire.MaxWriters / 2
)

// NextEpoch asks OpenWrite or OpenRead for the epoch after the segment's.
const NextEpoch = 0

// Options tune Dial. The zero value is ready to use.
type Options struct {
	// Patience is how long a call is retried while no gateway can serve it.
	// The default is 10 seconds.
	Patience time.Duration
	// Credentials are for a cluster that uses TLS.
	Credentials auth.Credentials
}

// Client is safe for concurrent use. When a gateway fails, its calls move to
// another and take effect once.
type Client struct {
	gateways *failover.Set
	budget   *semaphore.Weighted
	// lengths maps a segment's incarnation to a length that it has reached. A write carries that as its known
	// length: it cannot have been stored earlier in the segment. So a segment that has forgotten only writers from
	// before that length can still tell that the write is no repeat.
	lengths *lru.Cache[uint64, int64]
	// starts is keyed by incarnation. A segment that is gone counts as truncated to the largest offset.
	starts *failover.Starts[uint64]
	// idleWriters are writer ids that are free to be used again, so that segments have few to remember.
	idleWriters chan *writerID
	// writing enforces concurrentWrites without a semaphore for each segment: a segment uses
	// the one at its incarnation modulo their number.
	writing [61]*semaphore.Weighted
}

// Dial connects through a random one of the addresses that answer, and learns the
// cluster's other gateways from it.
func Dial(ctx context.Context, addresses []string, options Options) (*Client, error) {
	set, err := failover.Dial(ctx, addresses, cmp.Or(options.Patience, failover.DefaultPatience), options.Credentials)
	if err != nil {
		return nil, failover.DialError(err)
	}
	lengths, _ := lru.New[uint64, int64](knownSegments) // fails only for a size below 1
	c := &Client{
		gateways: set, budget: semaphore.NewWeighted(clientBudget), lengths: lengths, idleWriters: make(chan *writerID, concurrentWrites),
		starts: failover.NewStarts[uint64](),
	}
	for i := range c.writing {
		c.writing[i] = semaphore.NewWeighted(concurrentWrites)
	}
	return c, nil
}

// Close fails the calls in progress. Close Writers first.
func (c *Client) Close() { c.gateways.Close() }

func typedError(segment string, err error) error {
	return failover.TypedError(failure.Segment(segment), err)
}

// call calls a method about the segment of that name that is safe to repeat as it is.
func call[Request, Response any](ctx context.Context, c *Client, name string,
	method func(storagev1.StorageServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	if err := failure.Segment(name).ValidateName(); err != nil {
		return nil, err
	}
	response, err := failover.Call(ctx, c.gateways, storagev1.NewStorageServiceClient, method, request)
	return response, typedError(name, err)
}

// Create makes an empty segment and returns a write handle.
func (c *Client) Create(ctx context.Context, name string, options CreateOptions) (Handle, error) {
	if err := options.Validate(name); err != nil {
		return Handle{}, err
	}
	request := &storagev1.CreateRequest{
		Name:           name,
		Epoch:          options.Epoch,
		Quorum:         wire.StorageQuorum(options.Quorum),
		Pool:           options.Pool,
		RolloverBytes:  options.RolloverBytes,
		RolloverAgeMs:  wire.Milliseconds(options.RolloverAge),
		RetentionBytes: options.RetentionBytes,
		RetentionAgeMs: wire.Milliseconds(options.RetentionAge),
		Attributes:     options.Attributes,
		Token:          wire.Token(options.Token),
	}
	response, err := failover.Change(ctx, c.gateways, failure.Segment(name), storagev1.NewStorageServiceClient, storagev1.StorageServiceClient.Create, request)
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
	// The length that the client remembers may be too long now: a salvage can shorten a segment. A salvage also
	// takes the next epoch, so a writer has to open the segment again, and comes here.
	c.lengths.Remove(response.GetHandle().GetIncarnation())
	return handleOf(response.GetHandle()), err
}

// Info describes a segment. It counts every acknowledged byte, and leaves the owner alone.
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
	if err := handle.ValidateWrite(int64(len(data))); err != nil {
		return 0, err
	}
	writing := c.writing[handle.Incarnation%uint64(len(c.writing))]
	if err := writing.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer writing.Release(1)
	if err := c.budget.Acquire(ctx, int64(len(data))); err != nil {
		return 0, err
	}
	defer c.budget.Release(int64(len(data)))
	p := c.newPipeline(ctx, handle)
	if err := p.submit(data, at, func(start int64, _ error) { offset = start }); err != nil {
		return 0, err
	}
	err = p.close()
	return offset, err
}

// Exists reports whether a segment has the name.
func (c *Client) Exists(ctx context.Context, name string) (bool, error) {
	response, err := call(ctx, c, name, storagev1.StorageServiceClient.Exists, &storagev1.ExistsRequest{Name: name})
	return response.GetExists(), err
}

// List yields, in byte order and without their attributes, the segments whose
// names start with prefix and sort above after. It fetches a page at a time.
func (c *Client) List(ctx context.Context, prefix, after string) iter.Seq2[Info, error] {
	return failover.Pages(failure.Segment(prefix), failure.Segment(after), infoOf, func(after string) ([]*storagev1.SegmentInfo, string, error) {
		page, err := failover.Call(ctx, c.gateways, storagev1.NewStorageServiceClient, storagev1.StorageServiceClient.List,
			&storagev1.ListRequest{Prefix: prefix, After: after})
		return page.GetSegments(), page.GetNextAfter(), err
	})
}

// Read fills p from offset. It reads less only at the end of the segment, which
// is no error; past the end is ErrOutOfRange, and before the start ErrTruncated.
func (c *Client) Read(ctx context.Context, handle Handle, offset int64, p []byte) (n int, err error) {
	err = c.stream(ctx, handle, &storagev1.ReadRequest{Offset: offset, Length: new(int64(len(p)))}, func(data []byte) bool {
		n += copy(p[n:], data)
		return true
	})
	return n, err
}

// Follow yields the bytes from offset on, in pieces that the caller may keep, and waits at the end for more.
// It ends at the end of a sealed segment, or with an error. Any handle will do, and the owner is not
// disturbed.
func (c *Client) Follow(ctx context.Context, handle Handle, offset int64) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		err := c.stream(ctx, handle, &storagev1.ReadRequest{Offset: offset, Follow: true}, func(data []byte) bool {
			return yield(bytes.Clone(data), nil)
		})
		if err != nil {
			yield(nil, err)
		}
	}
}

// stream reads what request asks for, and passes each piece to take, which must not keep it.
// It advances request past each piece, so that after a failure another gateway goes on from there.
func (c *Client) stream(ctx context.Context, handle Handle, request *storagev1.ReadRequest, take func([]byte) (more bool)) error {
	if err := failure.Segment(handle.Name).ValidateName(); err != nil {
		return err
	}
	request.Handle = handleMessage(handle)
	request.KnownStart = c.starts.Of(handle.Incarnation)
	err := c.gateways.DoAtHolder(ctx, handle.Incarnation, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
		stream, err := storagev1.NewStorageServiceClient(conn).Read(ctx, request)
		if err != nil {
			return err
		}
		return failover.Receive(stream, progress, func(frame *storagev1.ReadResponse) bool {
			request.Offset += int64(len(frame.Data))
			if request.Length != nil {
				*request.Length -= int64(len(frame.Data))
			}
			// An empty frame only shows a follower that the gateway is alive.
			return len(frame.Data) == 0 || take(frame.Data)
		})
	})
	return typedError(handle.Name, err)
}
