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

// Halted is a bookie that cannot join because the metadata is lost or rolled back, and that waits for a
// restore. It tells the restore what it holds, and changes nothing in its store.
type Halted struct {
	config  Config
	engine  *engine.Engine
	replica *journalReplica
	// dirIdentity is nil for an empty directory.
	dirIdentity *recordsv1.DirectoryIdentity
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
	return &Halted{config: config, engine: store, replica: openJournalReplica(store), dirIdentity: store.DirectoryIdentity()}, nil
}

// ClusterID is the id of the directory's cluster, or empty if the directory has never joined one.
func (h *Halted) ClusterID() string { return h.dirIdentity.GetClusterId() }

// ID is the name by which ledgers know the bookie, or empty if the directory has never joined a cluster.
func (h *Halted) ID() string { return h.dirIdentity.GetBookieId() }

// IsRestorableStandalone reports whether the bookie last ran in a standalone server, at a format that has a
// journal to restore the metadata from.
func (h *Halted) IsRestorableStandalone() bool {
	return h.dirIdentity.GetStandalone() && h.describe().Format >= cluster.Format2
}

// Check returns nil once the metadata is fit for the bookie to join again. Until then it fails with ErrHalted,
// or with the error from reading the metadata.
func (h *Halted) Check(ctx context.Context) error {
	clusterID := h.ClusterID()
	if h.dirIdentity == nil {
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
	description := h.replica.describe(h.dirIdentity)
	description.Halted = true
	// An incarnation of 0 tells the restore that this bookie may have lost a part of the journal.
	if h.engine.Loss() != "" {
		description.Incarnation = 0
	}
	return description
}

// Register adds to a gRPC server the calls that a restore needs: reading the journal, and listing ledgers.
func (h *Halted) Register(server grpc.ServiceRegistrar) {
	refuse := func(context.Context, *bookiev1.StoreJournalRequest) (*bookiev1.StoreJournalResponse, error) {
		return nil, status.Error(codes.Unavailable, "it is halted")
	}
	bookiev1.RegisterJournalServiceServer(server, journalService{
		bookieID: h.ID(), replica: h.replica, describe: h.describe, store: refuse,
	})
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
