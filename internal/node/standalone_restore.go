package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/backup"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

var errNotHalted = errors.New("this server's metadata is up to date, so there is nothing to restore; --force rebuilds it all the same")

// restoreEmbedded handles RestoreMetadata on a standalone server. If the server is halted, it rebuilds the
// embedded metadata from the bookies' journal and requests a restart. A server that is not halted refuses,
// unless the request has Force: then the server halts, and the caller has to call again.
func (p *Process) restoreEmbedded(
	ctx context.Context, request *adminv1.RestoreMetadataRequest,
) (*adminv1.RestoreMetadataResponse, error) {
	if p.Halted == nil {
		if request.Force {
			return nil, p.haltForRestore(ctx)
		}
		return nil, errNotHalted
	}
	if !p.restoring.TryLock() {
		return nil, errors.New("another restore is running, or has just finished")
	}

	options := backup.Options{
		Credentials: p.guard.Own,
		Halted:      map[string]*recordsv1.HaltedBookie{},
		Without:     request.Without,
		AcceptLoss:  request.AcceptLoss,
		SaveDir:     p.settings.Dir,
		Progress:    func(step string) { slog.Info("restoring the metadata", "step", step) },
	}
	for _, h := range p.halted {
		if record := h.announcement(); record != nil {
			options.Halted[h.bookie.ID()] = record
		}
	}
	report, err := restoreInto(ctx, filepath.Join(p.settings.Dir, metadataDir), options)
	if err != nil {
		p.restoring.Unlock()
		return nil, err
	}
	p.requestRestart()
	return report, nil
}

// haltForRestore creates the halt node in the metadata, which makes Run halt the server. On success it returns
// Unavailable, so that the caller retries and reaches the halted Process, which can restore.
func (p *Process) haltForRestore(ctx context.Context) error {
	_, err := p.store.Commit(ctx, journal.CreateHalt("an operator has asked for a restore"))
	if err != nil && !errors.Is(err, metadata.ErrExists) {
		return err
	}
	return status.Error(codes.Unavailable, "the server is halting for the restore; try again")
}

// restoreInto restores the metadata into the embedded store in dir. If that store is too damaged to open,
// restoreInto builds a new store beside it and swaps the two, keeping the damaged one under another name.
func restoreInto(ctx context.Context, dir string, options backup.Options) (*backup.Report, error) {
	report, err := openAndRestore(ctx, dir, options)
	if !errors.Is(err, embedded.ErrDamaged) {
		return report, err
	}

	fresh := dir + ".new"
	aside := fmt.Sprintf("%s.damaged-%s", dir, time.Now().UTC().Format("20060102T150405"))
	if err := os.RemoveAll(fresh); err != nil {
		return nil, err
	}
	report, err = openAndRestore(ctx, fresh, options)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(dir, aside); err != nil {
		return nil, err
	}
	slog.Warn("the damaged metadata is kept, and can be deleted", "dir", aside)
	// The renames are not synced. If a crash undoes them, the server halts again and the restore can be repeated.
	return report, os.Rename(fresh, dir)
}

func openAndRestore(ctx context.Context, dir string, options backup.Options) (*backup.Report, error) {
	store, err := embedded.Open(dir)
	if err != nil {
		return nil, err
	}
	report, err := backup.Restore(ctx, store, options)
	return report, errors.Join(err, store.Close())
}
