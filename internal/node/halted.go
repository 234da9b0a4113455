package node

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"time"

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

// HaltedConfig configures StartHalted.
type HaltedConfig struct {
	Bookie bookie.Config
	// Listener is closed by Halted.Close, or by StartHalted if that fails.
	Listener net.Listener
	Guard    *access.Guard
	// Reason is why the server has halted. Refused calls get its text, with the code Unavailable.
	Reason error
	// Restore handles the RestoreMetadata call. Only a standalone server sets it.
	Restore restoreFunc
}

// Halted runs in place of a Node while the cluster's metadata is lost or out of date. It serves discovery and
// the calls by which a restore reads the bookie's journal and list of ledgers, and refuses other calls with the
// reason for the halt.
type Halted struct {
	config  HaltedConfig
	bookie  *bookie.Halted
	server  *rpc.Server
	serving sync.WaitGroup
}

// StartHalted opens the bookie's directory and starts to serve on config.Listener.
func StartHalted(config HaltedConfig) (*Halted, error) {
	halted, err := bookie.OpenHalted(config.Bookie)
	if err != nil {
		return nil, errors.Join(err, config.Listener.Close())
	}
	h := &Halted{config: config, bookie: halted}
	h.server = rpc.NewServer(halted.ClusterID(), config.Guard.ServerTLS("h2"), h.admit, config.Guard.Interceptors()...)
	halted.Register(h.server)
	gatewayv1.RegisterDiscoveryServiceServer(h.server, haltedDiscovery{clusterID: halted.ClusterID()})
	adminv1.RegisterRestoreServiceServer(h.server, restoreService{restore: config.Restore})
	h.serving.Go(func() { _ = h.server.Serve(config.Listener) })
	return h, nil
}

// admit checks the caller's rights, and then lets through only discovery and the calls that a restore makes.
func (h *Halted) admit(ctx context.Context, method string) error {
	if err := h.config.Guard.Admit(ctx, method); err != nil {
		return err
	}
	if !isServedWhileHalted(method) {
		return status.Error(codes.Unavailable, h.config.Reason.Error())
	}
	return nil
}

func isServedWhileHalted(method string) bool {
	return strings.HasPrefix(method, "/daybook.bookie.v1.JournalService/") ||
		method == "/daybook.bookie.v1.BookieService/ListLedgers" ||
		method == gatewayv1.DiscoveryService_Discover_FullMethodName ||
		method == adminv1.RestoreService_RestoreMetadata_FullMethodName
}

// haltedDiscovery answers discovery with the cluster's id and no gateways. That lets a client connect to a
// halted server, and keep the addresses that it knows. Its calls are then refused as Unavailable (see admit),
// so it retries them through a short halt as it would through any outage.
type haltedDiscovery struct {
	gatewayv1.UnimplementedDiscoveryServiceServer
	clusterID string
}

func (d haltedDiscovery) Discover(context.Context, *gatewayv1.DiscoverRequest) (*gatewayv1.DiscoverResponse, error) {
	return &gatewayv1.DiscoverResponse{ClusterId: d.clusterID}, nil
}

// announcement returns the record that tells a restore where this bookie is. It returns nil if the directory
// has never joined a cluster, since a restore has nothing to read there.
func (h *Halted) announcement() *recordsv1.HaltedBookie {
	if h.bookie.ID() == "" {
		return nil
	}
	return &recordsv1.HaltedBookie{FormatVersion: cluster.Format2, ClusterId: h.bookie.ClusterID(), Address: h.config.Bookie.Address}
}

// awaitRestore waits until the metadata is fit for the bookie to join again, and announces the bookie to
// restores meanwhile. It fails only when ctx ends.
func (h *Halted) awaitRestore(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var announcing sync.WaitGroup
	defer announcing.Wait()
	defer cancel()
	if h.announcement() != nil {
		announcing.Go(func() { h.Announce(ctx) })
	}

	for {
		// A restore rewrites the cluster's record and removes the halt node. Both watches also fire when the
		// connection is lost, which is wanted: the next connection may reach different metadata.
		replaced, replacedErr := h.config.Bookie.Metadata.Watch(ctx, cluster.RecordPath)
		resumed, resumedErr := h.config.Bookie.Metadata.Watch(ctx, journal.HaltPath)
		err := errors.Join(replacedErr, resumedErr)
		if err == nil {
			err = h.bookie.Check(ctx)
		}
		if err == nil {
			return nil
		}
		if !errors.Is(err, bookie.ErrHalted) {
			// The check could not be made, so there may be no watch to wait for.
			if err := background.Pause(ctx, restorePollPause); err != nil {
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

// Announce keeps an ephemeral record of the bookie's address in the metadata store until ctx ends, so that a
// restore can find the bookie. It writes the record again whenever the session is lost.
func (h *Halted) Announce(ctx context.Context) {
	for ctx.Err() == nil {
		hold, err := journal.Announce(ctx, h.config.Bookie.Metadata, h.bookie.ID(), h.announcement())
		if err != nil {
			_ = background.Pause(ctx, restorePollPause)
			continue
		}
		select {
		case <-hold.Lost():
		case <-ctx.Done():
			hold.Abandon()
		}
	}
}

// Close stops serving and closes the bookie's directory. Calls in progress get drainTimeout to finish.
func (h *Halted) Close() error {
	forcedStop := time.AfterFunc(drainTimeout, h.server.Stop)
	defer forcedStop.Stop()
	h.server.GracefulStop()
	h.serving.Wait()
	return h.bookie.Close()
}

// restoreFunc handles the RestoreMetadata call.
type restoreFunc func(context.Context, *adminv1.RestoreMetadataRequest) (*adminv1.RestoreMetadataResponse, error)

// restoreService lets ledgerctl restore a standalone server's embedded metadata, which only that server can
// open. If the metadata is in ZooKeeper, restore is nil and the call is refused: ledgerctl then writes to
// ZooKeeper itself.
type restoreService struct {
	adminv1.UnimplementedRestoreServiceServer
	restore restoreFunc
}

func (s restoreService) RestoreMetadata(
	ctx context.Context, request *adminv1.RestoreMetadataRequest,
) (*adminv1.RestoreMetadataResponse, error) {
	if s.restore == nil {
		return nil, status.Error(codes.FailedPrecondition,
			"this server's metadata is in ZooKeeper; give the restore the --metadata URL that the servers have")
	}
	report, err := s.restore(ctx, request)
	if err != nil && status.Code(err) != codes.Unavailable {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return report, err
}
