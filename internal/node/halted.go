package node

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	gatewayv1 "github.com/daybook-storage/daybook/api/proto/daybook/gateway/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/internal/background"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/node/access"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// HaltedConfig describes a Halted.
type HaltedConfig struct {
	Bookie bookie.Config
	// Listener becomes the Halted's, even if StartHalted fails.
	Listener net.Listener
	Guard    *access.Guard
	// Reason is what clients are told.
	Reason error
	// Restore, if set, answers RestoreMetadata.
	Restore restoreFunc
}

// Halted takes the place of a Node while the metadata is lost or out of date. It lets a restore
// read the bookie's directory, and tells everyone else what has happened.
type Halted struct {
	config  HaltedConfig
	bookie  *bookie.Halted
	server  *grpc.Server
	serving sync.WaitGroup
}

// StartHalted returns once it listens.
func StartHalted(config HaltedConfig) (*Halted, error) {
	halted, err := bookie.OpenHalted(config.Bookie)
	if err != nil {
		return nil, errors.Join(err, config.Listener.Close())
	}
	h := &Halted{config: config, bookie: halted}
	h.server = rpc.NewServer(halted.ClusterID(), h.admit, config.Guard.ServerOptions()...)
	halted.Register(h.server)
	gatewayv1.RegisterDiscoveryServiceServer(h.server, haltedDiscovery{clusterID: halted.ClusterID()})
	adminv1.RegisterRestoreServiceServer(h.server, restoreService{restore: config.Restore})
	h.serving.Go(func() { _ = h.server.Serve(config.Listener) })
	return h, nil
}

func (h *Halted) admit(ctx context.Context, method string) error {
	if err := h.config.Guard.Admit(ctx, method); err != nil {
		return err
	}
	switch {
	case strings.HasPrefix(method, "/daybook.bookie.v1.JournalService/"), method == "/daybook.bookie.v1.BookieService/ListLedgers":
	case method == gatewayv1.DiscoveryService_Discover_FullMethodName, method == adminv1.RestoreService_RestoreMetadata_FullMethodName:
	default:
		return status.Error(codes.Unavailable, h.config.Reason.Error())
	}
	return nil
}

// haltedDiscovery lets a client connect, so that it waits out a short halt as it would any outage.
type haltedDiscovery struct {
	gatewayv1.UnimplementedDiscoveryServiceServer
	clusterID string
}

func (d haltedDiscovery) Discover(context.Context, *gatewayv1.DiscoverRequest) (*gatewayv1.DiscoverResponse, error) {
	return &gatewayv1.DiscoverResponse{ClusterId: d.clusterID}, nil
}

// record is nil for an empty directory, which has nothing for a restore.
func (h *Halted) record() *recordsv1.HaltedBookie {
	if h.bookie.ID() == "" {
		return nil
	}
	return &recordsv1.HaltedBookie{FormatVersion: cluster.Format2, ClusterId: h.bookie.ClusterID(), Address: h.config.Bookie.Address}
}

// AwaitRestore announces the bookie to a restore, and returns nil once the bookie can join again.
func (h *Halted) AwaitRestore(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var announcing sync.WaitGroup
	defer announcing.Wait()
	defer cancel()
	if h.record() != nil {
		announcing.Go(func() { h.Announce(ctx) })
	}
	for {
		// Both watches also end with the connection, over which other metadata may come.
		replaced, replacedErr := h.config.Bookie.Metadata.Watch(ctx, cluster.IdentityPath)
		resumed, resumedErr := h.config.Bookie.Metadata.Watch(ctx, journal.HaltPath)
		err := errors.Join(replacedErr, resumedErr)
		if err == nil {
			err = h.bookie.Check(ctx)
		}
		if err == nil {
			return nil
		} else if !errors.Is(err, bookie.ErrHalted) {
			if err := background.Pause(ctx, restoredPause); err != nil {
				return err
			}
			continue
		}
		select {
		case <-replaced:
		case <-resumed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Announce tells a restore where the bookie is, until ctx ends.
func (h *Halted) Announce(ctx context.Context) {
	for ctx.Err() == nil {
		hold, err := journal.Announce(ctx, h.config.Bookie.Metadata, h.bookie.ID(), h.record())
		if err != nil {
			_ = background.Pause(ctx, restoredPause)
			continue
		}
		select {
		case <-hold.Lost():
		case <-ctx.Done():
			hold.Abandon()
		}
	}
}

// Close releases the directory and the listener, once the calls in progress are answered.
func (h *Halted) Close() error {
	defer time.AfterFunc(drainTimeout, h.server.Stop).Stop()
	h.server.GracefulStop()
	h.serving.Wait()
	return h.bookie.Close()
}

type restoreFunc func(context.Context, *adminv1.RestoreMetadataRequest) (*adminv1.RestoreMetadataResponse, error)

// restoreService has no restore on a server whose metadata is in ZooKeeper.
type restoreService struct {
	adminv1.UnimplementedRestoreServiceServer
	restore restoreFunc
}

func (s restoreService) RestoreMetadata(ctx context.Context, request *adminv1.RestoreMetadataRequest) (*adminv1.RestoreMetadataResponse, error) {
	if s.restore == nil {
		return nil, status.Error(codes.FailedPrecondition, "this server's metadata is in ZooKeeper; give the restore the --metadata URL that the servers have")
	}
	report, err := s.restore(ctx, request)
	if err != nil && status.Code(err) != codes.Unavailable {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return report, err
}
