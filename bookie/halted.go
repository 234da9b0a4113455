package bookie

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	bookiev1 "github.com/daybook-storage/daybook/api/proto/daybook/bookie/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/rpc"
)

// Halted is a bookie that waits for a restore. It tells the restore what it holds, and changes nothing in its store.
type Halted struct {
	config  Config
	engine  *engine.Engine
	replica *journalReplica
	// identity is nil for an empty directory.
	identity *recordsv1.DirectoryIdentity
}

// OpenHalted opens a directory for which Open has failed with ErrHalted.
func OpenHalted(config Config) (*Halted, error) {
	if config.FS == nil {
		config.FS = vfs.Default
	}
	store, err := engine.Open(config.Dir, config.FS, config.MaxOpenFiles, cmp.Or(config.Logger, slog.Default()))
	if err != nil {
		return nil, err
	}
	return &Halted{config: config, engine: store, replica: openJournalReplica(store), identity: store.Identity()}, nil
}

// ClusterID is empty for a directory that has never joined a cluster, and so is ID.
func (h *Halted) ClusterID() string { return h.identity.GetClusterId() }

// ID is the name by which ledgers know the bookie.
func (h *Halted) ID() string { return h.identity.GetBookieId() }

// IsRestorableStandalone reports whether the bookie last ran in a standalone server whose format has a journal.
func (h *Halted) IsRestorableStandalone() bool {
	return h.identity.GetStandalone() && h.describe().Format >= cluster.Format2
}

// Check fails with ErrHalted for as long as the bookie cannot join.
func (h *Halted) Check(ctx context.Context) error {
	clusterID := h.ClusterID()
	if h.identity == nil {
		found, err := cluster.ID(ctx, h.config.Metadata)
		if errors.Is(err, cluster.ErrNoCluster) {
			return errEmptyBesideHalted
		} else if err != nil {
			return err
		}
		clusterID = found
	}
	_, _, err := journal.CheckOrHalt(ctx, h.config.Metadata, clusterID, h.describe())
	return err
}

func (h *Halted) describe() *journal.Description {
	description := h.replica.describe(h.identity)
	if description.Halted = true; h.engine.Loss() != "" {
		description.Incarnation = 0
	}
	return description
}

// Register adds what a restore calls to a gRPC server.
func (h *Halted) Register(server grpc.ServiceRegistrar) {
	refuse := func(context.Context, *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
		return nil, status.Error(codes.Unavailable, "it is halted")
	}
	bookiev1.RegisterJournalServiceServer(server, journalService{bookieID: h.ID(), replica: h.replica, describe: h.describe, store: refuse})
	bookiev1.RegisterBookieServiceServer(server, haltedService{bookie: h})
}

// Close releases the directory. Stop the gRPC server first, and wait for its handlers.
func (h *Halted) Close() error { return h.engine.Close() }

type haltedService struct {
	bookiev1.UnimplementedBookieServiceServer
	bookie *Halted
}

func (s haltedService) ListLedgers(ctx context.Context, request *bookiev1.ListLedgersRequest) (*bookiev1.ListLedgersResponse, error) {
	if err := rpc.CheckBookie(ctx, s.bookie.ID()); err != nil {
		return nil, err
	}
	return listLedgers(ctx, s.bookie.engine, request)
}
