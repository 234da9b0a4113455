package ledger

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/local"
)

const (
	// suspicionTime is how long a bookie that failed or lagged is asked last.
	suspicionTime = 10 * time.Second
	// relookupTimeout is short because the known address is most likely right.
	relookupTimeout = 500 * time.Millisecond
)

// peer is the client's connection to one bookie id.
type peer struct {
	client *Client
	id     string
	probed recent[candidate]

	mu      sync.Mutex
	address string
	// unreachable makes the next call look the address up again.
	unreachable bool
	suspectedAt time.Time
	stream      *addStream
}

func (c *Client) peer(id string) *peer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers[id] == nil {
		c.peers[id] = &peer{client: c, id: id}
	}
	return c.peers[id]
}

func (p *peer) setAddress(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.address, p.unreachable = address, false
}

func (p *peer) suspect(unreachable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.suspectedAt, p.unreachable = time.Now(), p.unreachable || unreachable
}

func (p *peer) suspected() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.suspectedAt) < suspicionTime
}

// connect needs the metadata store only for a bookie that it has never seen.
func (p *peer) connect(ctx context.Context, pool *rpc.Pool) (bookiev1.BookieServiceClient, error) {
	p.mu.Lock()
	address, unreachable := p.address, p.unreachable
	p.mu.Unlock()
	if address != "" && unreachable {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, relookupTimeout)
		defer cancel()
	}
	if address == "" || unreachable {
		record := &recordsv1.Bookie{}
		if _, err := cluster.Get(ctx, p.client.store, cluster.BookiePath(p.id), record); err == nil {
			address = record.Address
		} else if address == "" {
			// Not wrapped: it must not read as "ledger not found" further up.
			return nil, status.Errorf(codes.Unavailable, "its address is unknown: %v", err)
		}
		p.setAddress(address)
	}
	conn, err := pool.Get(address)
	return local.To(p.client.clusterID, p.id, bookiev1.NewBookieServiceClient(conn)), err
}

// call makes one unary call, allowing the bookie wait on top of the usual timeout.
func call[Request, Response any](ctx context.Context, p *peer, wait time.Duration,
	method func(bookiev1.BookieServiceClient, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request, options ...grpc.CallOption,
) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, wait+p.client.options.BookieTimeout)
	defer cancel()
	pool := p.client.pool
	if wait > 0 {
		pool = p.client.polls
	}
	service, err := p.connect(ctx, pool)
	if err != nil {
		return nil, rpc.Plain(err)
	}
	response, err := method(service, rpc.ForBookie(ctx, p.id), request, options...)
	if code := status.Code(err); code == codes.Unavailable || code == codes.DeadlineExceeded {
		p.suspect(true)
	}
	return response, rpc.Plain(err)
}
