// Package failover finds a cluster's gateways from any one of them, and moves
// calls to another when one fails.
package failover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// DefaultPatience is how long calls are retried, from the first failure.
	DefaultPatience = 10 * time.Second
	// silenceLimit gives up on a gateway that answers pings and nothing else.
	// It is above every wait that a working gateway has.
	silenceLimit = time.Minute
	roundPause   = 100 * time.Millisecond
)

// Failures of a Set.
var (
	ErrUnavailable = errors.New("no server can answer")
	ErrBadAddress  = errors.New("invalid server address")
)

// Set is the gateways of one cluster. It is safe for concurrent use.
type Set struct {
	pool     *rpc.Pool
	seeds    []string
	patience time.Duration

	mu sync.Mutex
	// addresses[0] is the gateway in use.
	addresses []string
}

// Dial asks each address in turn, once, until one answers.
func Dial(ctx context.Context, addresses []string, patience time.Duration, own auth.Credentials) (*Set, error) {
	if own.Token != nil && own.TLS == nil {
		return nil, fmt.Errorf("%w: a token is only sent over TLS", failure.ErrInvalidArgument)
	}
	var seeds []string
	for _, address := range addresses {
		if address = strings.TrimSpace(address); address == "" {
			continue
		}
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
			return nil, fmt.Errorf("%w %q: write it as host:port", ErrBadAddress, address)
		}
		seeds = append(seeds, address)
	}
	if len(seeds) == 0 {
		return nil, fmt.Errorf("%w: none was given", ErrBadAddress)
	}
	bootstrap := rpc.NewPool("", own)
	defer bootstrap.Close()
	causes := map[string]error{}
	for _, address := range seeds {
		found, err := discover(ctx, bootstrap, address)
		if err == nil {
			s := &Set{pool: rpc.NewPool(found.ClusterId, own), seeds: seeds, patience: patience}
			s.learn(address, found.Gateways)
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if verdict, ok := failure.FromStatus(err); ok && failure.IsRefusedCaller(verdict) {
			return nil, verdict
		}
		causes[address] = err
	}
	return nil, unavailable(causes)
}

func discover(ctx context.Context, pool *rpc.Pool, address string) (*gatewayv1.DiscoverResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, rpc.ConnectTimeout)
	defer cancel()
	conn, err := pool.Get(address)
	if err != nil {
		return nil, err
	}
	return gatewayv1.NewDiscoveryServiceClient(conn).Discover(ctx, &gatewayv1.DiscoverRequest{})
}

func unavailable(causes map[string]error) error {
	var lines []string
	for _, address := range slices.Sorted(maps.Keys(causes)) {
		lines = append(lines, address+": "+status.Convert(causes[address]).Message())
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(lines, "; "))
}

// learn makes current the gateway in use. An empty list only means that the
// gateway could not read the metadata store.
func (s *Set) learn(current string, gateways []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(gateways) == 0 {
		gateways = s.addresses
	}
	s.addresses = []string{current}
	for _, address := range slices.Concat(s.seeds, gateways) {
		if !slices.Contains(s.addresses, address) {
			s.addresses = append(s.addresses, address)
		}
	}
}

func (s *Set) known() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addresses
}

// Close ends every call in progress.
func (s *Set) Close() { s.pool.Close() }

// Attempt is one try of a call. A long one calls progress whenever it gets
// somewhere, which renews the Set's patience.
type Attempt func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error

// Do repeats attempt, on one gateway after another, while it fails as
// unavailable. The call must be safe to repeat.
func (s *Set) Do(ctx context.Context, attempt Attempt) error {
	causes := map[string]error{}
	var giveUp time.Time
	for {
		round := s.known()
		for _, address := range round {
			progressed, err := s.try(ctx, address, len(causes) > 0, attempt)
			switch code := status.Code(err); {
			case err == nil:
				return nil
			case ctx.Err() != nil:
				return ctx.Err()
			// With ctx alive, a cancellation is the server's or the silence limit's.
			case code != codes.Unavailable && code != codes.Canceled && code != codes.DeadlineExceeded:
				return err
			}
			if progressed || giveUp.IsZero() {
				giveUp = time.Now().Add(s.patience)
			}
			causes[address] = err
		}
		if time.Now().After(giveUp) {
			return unavailable(causes)
		}
		if err := background.Pause(ctx, roundPause); err != nil {
			return err
		}
	}
}

func (s *Set) try(ctx context.Context, address string, failingOver bool, attempt Attempt) (progressed bool, err error) {
	if failingOver {
		found, err := discover(ctx, s.pool, address)
		if err != nil {
			return false, err
		}
		s.learn(address, found.Gateways)
	}
	conn, err := s.pool.Get(address)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(silenceLimit, cancel)
	defer silence.Stop()
	var progress atomic.Bool
	err = attempt(ctx, conn, func() {
		progress.Store(true)
		silence.Reset(silenceLimit)
	})
	return progress.Load(), err
}

// Call is Do for a unary method of the service that newClient makes.
func Call[Client, Request, Response any](ctx context.Context, s *Set, newClient func(grpc.ClientConnInterface) Client,
	method func(Client, context.Context, Request, ...grpc.CallOption) (*Response, error), request Request,
) (*Response, error) {
	var response *Response
	err := s.Do(ctx, func(ctx context.Context, conn grpc.ClientConnInterface, _ func()) (err error) {
		response, err = method(newClient(conn), ctx, request)
		return err
	})
	return response, err
}

// Receive passes a stream's messages to take, until it ends or take wants no more.
// The data of a segment is reused once take returns.
func Receive[Message any](stream grpc.ServerStreamingClient[Message], progress func(), take func(*Message) (more bool)) error {
	for {
		message := new(Message)
		borrowed := rpc.Borrowed{Message: any(message).(proto.Message)}
		if err := stream.RecvMsg(&borrowed); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if progress(); !take(message) {
			return nil
		}
		borrowed.Release()
	}
}
