package tier1

import (
	"cmp"
	"context"
	"iter"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"

	logv1 "github.com/daybook-storage/daybook/api/proto/daybook/log/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/rpc/failover"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
	"github.com/daybook-storage/daybook/internal/rpc/wire"
)

// clientBudget bounds the bytes of a client's unanswered records.
const clientBudget = 32 << 20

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
	// starts is keyed by name. A deletion needs no note, since a gateway resolves names exactly.
	starts *failover.Starts[string]
}

// Dial connects through a random one of the addresses that answer, and learns the
// cluster's other gateways from it.
func Dial(ctx context.Context, addresses []string, options Options) (*Client, error) {
	set, err := failover.Dial(ctx, addresses, cmp.Or(options.Patience, failover.DefaultPatience), options.Credentials)
	if err != nil {
		return nil, failover.DialError(err)
	}
	return &Client{gateways: set, budget: semaphore.NewWeighted(clientBudget), starts: failover.NewStarts[string]()}, nil
}

// Close fails the calls in progress. Close Logs first.
func (c *Client) Close() { c.gateways.Close() }

// change calls a method that changes the log of that name.
func change[Request, Response any](ctx context.Context, c *Client, name string,
	method func(logv1.LogServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	return failover.Change(ctx, c.gateways, failure.Log(name), logv1.NewLogServiceClient, method, request)
}

// Open creates a log or takes it over. When it returns, the previous owner is
// fenced, and every record ever acknowledged can be read. Close the Log.
func (c *Client) Open(ctx context.Context, name string, options OpenOptions) (*Log, error) {
	if err := options.Validate(name); err != nil {
		return nil, err
	}
	response, err := change(ctx, c, name, logv1.LogServiceClient.Open, &logv1.OpenRequest{
		Name:          name,
		MustExist:     options.MustExist,
		Quorum:        wire.LogQuorum(options.Quorum),
		Pool:          options.Pool,
		RolloverBytes: options.RolloverBytes,
		Token:         wire.Token(options.Token),
	})
	if err != nil {
		return nil, err
	}
	// This may be a new log of the name. If it is not, no gateway can go by a head from before the takeover.
	c.starts.Forget(name)
	return newLog(c, response.Handle, response.NextAddress), nil
}

// Info describes a log. It counts every acknowledged record, and leaves the owner alone.
func (c *Client) Info(ctx context.Context, name string) (Info, error) {
	log := failure.Log(name)
	if err := log.ValidateName(); err != nil {
		return Info{}, err
	}
	response, err := failover.Call(ctx, c.gateways, logv1.NewLogServiceClient, logv1.LogServiceClient.Info, &logv1.InfoRequest{Name: name})
	if err != nil {
		return Info{}, failover.TypedError(log, err)
	}
	return infoOf(response.Info), nil
}

// List yields, in byte order, the logs whose names start with prefix and sort above after.
func (c *Client) List(ctx context.Context, prefix, after string) iter.Seq2[Info, error] {
	return failover.Pages(failure.Log(prefix), failure.Log(after), infoOf, func(after string) ([]*logv1.LogInfo, string, error) {
		page, err := c.listPage(ctx, &logv1.ListRequest{Prefix: prefix, After: after})
		return page.GetLogs(), page.GetNextAfter(), err
	})
}

func (c *Client) listPage(ctx context.Context, request *logv1.ListRequest) (*logv1.ListResponse, error) {
	return failover.Call(ctx, c.gateways, logv1.NewLogServiceClient, logv1.LogServiceClient.List, request)
}

func infoOf(m *logv1.LogInfo) Info {
	return Info{
		Name:          m.GetName(),
		Incarnation:   m.GetIncarnation(),
		Epoch:         m.GetEpoch(),
		FirstAddress:  m.GetFirstAddress(),
		NextAddress:   m.GetNextAddress(),
		Disabled:      m.GetDisabled(),
		Quorum:        wire.Quorum(m.GetQuorum()),
		Pool:          m.GetPool(),
		Ledgers:       m.GetLedgers(),
		Created:       time.UnixMilli(m.GetCreatedUnixMs()),
		RolloverBytes: m.GetRolloverBytes(),
	}
}

// Enable undoes Log.Disable, and does nothing to a log that is enabled. It needs no ownership, and takes none.
func (c *Client) Enable(ctx context.Context, name string) error {
	_, err := change(ctx, c, name, logv1.LogServiceClient.Enable, &logv1.EnableRequest{Name: name})
	return err
}

// Delete fences the owner and removes a log, disabled or not. The disk is freed later.
func (c *Client) Delete(ctx context.Context, name string) error {
	log := failure.Log(name)
	if err := log.ValidateName(); err != nil {
		return err
	}
	// The deletion names an incarnation, so that a retry cannot delete a later log of this name. The incarnation
	// comes from a listing, because Info fails for a log whose open ledger cannot be recovered.
	page, err := c.listPage(ctx, &logv1.ListRequest{Prefix: name, Limit: 1})
	if err != nil {
		return failover.TypedError(log, err)
	}
	if len(page.Logs) == 0 || page.Logs[0].Name != name {
		return log.Errorf(ErrNotFound, "")
	}
	_, err = change(ctx, c, name, logv1.LogServiceClient.Delete, &logv1.DeleteRequest{Name: name, Incarnation: page.Logs[0].Incarnation})
	if err := failover.DeletionOutcome(err); err != nil {
		return err
	}
	c.starts.Forget(name)
	return nil
}

// Read yields the records from an address on, or for 0 from the first that is not truncated.
// It sees every record acknowledged before the call, and leaves the owner alone.
func (c *Client) Read(ctx context.Context, name string, from int64) iter.Seq2[Record, error] {
	return c.read(ctx, name, from, false)
}

// Follow is Read that waits at the end for more. It ends only with an error.
func (c *Client) Follow(ctx context.Context, name string, from int64) iter.Seq2[Record, error] {
	return c.read(ctx, name, from, true)
}

func (c *Client) read(ctx context.Context, name string, from int64, follow bool) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		// The request is advanced past each reply, so that after a failure another gateway goes on from there.
		request := &logv1.ReadRequest{Name: name, FromAddress: from, Follow: follow, KnownStart: c.starts.Of(name)}
		take := func(batch *logv1.ReadResponse) bool {
			request.Incarnation = batch.Incarnation
			request.FromAddress = batch.FirstAddress + int64(len(batch.Records))
			for i, data := range batch.Records {
				if !yield(Record{Address: batch.FirstAddress + int64(i), Data: data}, nil) {
					return false
				}
			}
			return true
		}
		err := failure.Log(name).ValidateName()
		if err == nil {
			err = c.gateways.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
				stream, err := logv1.NewLogServiceClient(conn).Read(ctx, request)
				if err != nil {
					return err
				}
				return failover.Receive(stream, progress, take)
			})
		}
		if err != nil {
			yield(Record{}, failover.TypedError(failure.Log(name), err))
		}
	}
}
