// Package failover is the part that the clients of both tiers and ledgerctl share. It finds a
// cluster's gateways from any one of them, and moves a call to another gateway when one fails.
//
// A Set repeats a call until some gateway answers it (this file). routes.go sends a segment's calls to its
// holder, calls.go has the forms of call that the clients make on top of that, and pipeline.go keeps a stream of
// writes going across failures.
package failover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	"github.com/daybook-storage/daybook/auth"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/rpc"
	"github.com/daybook-storage/daybook/internal/rpc/failure"
)

const (
	// DefaultPatience is how long calls are retried, from the first failure since they last made progress.
	DefaultPatience = 10 * time.Second
	// stallLimit is how long an attempt may go without progress. It catches a gateway that answers
	// pings and nothing else, and is longer than any wait of a gateway that works.
	stallLimit = time.Minute
	// roundPause is the wait after every gateway has failed, before they are all tried again.
	roundPause = 100 * time.Millisecond
)

// Failures of a Set.
var (
	ErrUnavailable = errors.New("no server can answer")
	ErrBadAddress  = errors.New("invalid server address")
)

// Set is the gateways of one cluster. It is safe for concurrent use.
type Set struct {
	pool    *rpc.Pool
	monitor *rpc.Monitor
	routes  *routes
	// seeds are the addresses that the user gave, in a random order so that clients spread over them.
	seeds    []string
	patience time.Duration
	// isLone is set if the Set knows of only one gateway, though perhaps under two addresses.
	isLone atomic.Bool

	mu sync.Mutex
	// addresses[0] is the gateway in use.
	addresses []string
	// learnedAt is when that gateway last told of the others.
	learnedAt time.Time
}

// Dial asks the addresses in a random order, each once, until one answers. own is the caller's credentials.
func Dial(ctx context.Context, addresses []string, patience time.Duration, own auth.Credentials) (*Set, error) {
	if own.Token != nil && own.TLS == nil {
		return nil, fmt.Errorf("%w: a token is only sent over TLS", failure.ErrInvalidArgument)
	}
	seeds, err := parseAddresses(addresses)
	if err != nil {
		return nil, err
	}

	seeds = shuffled(seeds)
	// The cluster's id is not known yet, so these first calls name none.
	bootstrap := rpc.NewPool("", own)
	defer bootstrap.Close()
	causes := map[string]error{}
	for _, address := range seeds {
		found, err := discover(ctx, bootstrap, address)
		if err == nil {
			monitor := rpc.NewMonitor(found.ClusterId, own)
			s := &Set{pool: monitor.NewPool(), monitor: monitor, routes: newRoutes(), seeds: seeds, patience: patience}
			s.learn(address, found.Gateways)
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if refusal, ok := failure.FromStatus(err); ok && failure.IsRefusedCaller(refusal) {
			return nil, refusal
		}
		causes[address] = err
	}
	return nil, unavailable(causes)
}

func shuffled(addresses []string) []string {
	addresses = slices.Clone(addresses)
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return addresses
}

// parseAddresses trims spaces, leaves out empty addresses, and checks the others.
func parseAddresses(addresses []string) ([]string, error) {
	var parsed []string
	for _, address := range addresses {
		address = strings.TrimSpace(address)
		if address == "" {
			continue
		}
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
			return nil, fmt.Errorf("%w %q: write it as host:port", ErrBadAddress, address)
		}
		parsed = append(parsed, address)
	}
	if len(parsed) == 0 {
		return nil, fmt.Errorf("%w: none was given", ErrBadAddress)
	}
	return parsed, nil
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

// unavailable returns an error that says why each address has failed.
func unavailable(causes map[string]error) error {
	var lines []string
	for _, address := range slices.Sorted(maps.Keys(causes)) {
		lines = append(lines, address+": "+status.Convert(causes[address]).Message())
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(lines, "; "))
}

// learn starts to use the gateway at current, and takes its list of all gateways. If that list is
// empty, the gateway is halted or could not read the metadata store, and the known addresses are kept.
func (s *Set) learn(current string, gateways []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(gateways) == 0 {
		gateways = s.addresses
	}
	s.isLone.Store(len(s.seeds) == 1 && len(gateways) <= 1)
	s.addresses = []string{current}
	s.learnedAt = time.Now()
	for _, address := range slices.Concat(s.seeds, shuffled(gateways)) {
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

// hasJustLearned reports whether the Set has turned to a gateway within the last second. When one fails, all its
// calls fail together, and only the first of them need ask the next for the addresses.
func (s *Set) hasJustLearned(address string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addresses[0] == address && time.Since(s.learnedAt) < time.Second
}

// Close ends every call in progress.
func (s *Set) Close() {
	s.monitor.Close()
	s.pool.Close()
}

// Attempt is one try of a call. A long one, such as a stream, calls progress whenever it gets
// somewhere. That shows that the call has not stalled, and renews the Set's patience.
type Attempt func(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error

// Do repeats attempt, on one gateway after another, for as long as it fails as
// unavailable and the Set's patience lasts. The call must be safe to repeat.
func (s *Set) Do(ctx context.Context, attempt Attempt) error {
	causes := map[string]error{}
	var giveUp time.Time
	for {
		for _, address := range s.known() {
			progressed, err := s.try(ctx, address, len(causes) > 0, attempt)
			switch {
			case err == nil:
				return nil
			case ctx.Err() != nil:
				return ctx.Err()
			case !IsGatewayFailure(err):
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

// IsGatewayFailure reports whether Do tries another gateway after an attempt has failed with err. Do has
// checked the caller's own context by then, so a cancellation or a deadline comes from the server or from stallLimit.
func IsGatewayFailure(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.Canceled || code == codes.DeadlineExceeded
}

// try makes one attempt on one gateway, and gives up early if that falls silent. A lone gateway is waited for,
// since there is no other to turn to.
func (s *Set) try(ctx context.Context, address string, failingOver bool, attempt Attempt) (progressed bool, err error) {
	var progress atomic.Bool
	run := func(ctx context.Context) error {
		if failingOver && !s.hasJustLearned(address) {
			found, err := discover(ctx, s.pool, address)
			if err != nil {
				return err
			}
			s.learn(address, found.Gateways)
		}
		conn, err := s.pool.Dedicated(address)
		if err != nil {
			return err
		}

		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stall := time.AfterFunc(stallLimit, cancel)
		defer stall.Stop()
		return attempt(ctx, conn, func() {
			progress.Store(true)
			stall.Reset(stallLimit)
		})
	}
	if s.isLone.Load() {
		err = run(ctx)
	} else {
		err = s.monitor.Run(ctx, address, run)
	}
	return progress.Load(), err
}
