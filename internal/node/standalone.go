package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/journal"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/metadata"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

// Standalone starts a whole cluster on embedded metadata. The first bookie has
// the directory itself, so that Serve and Standalone refuse each other's.
func Standalone(ctx context.Context, settings Settings) (*Process, error) {
	settings.standalone = true
	return launch(ctx, settings, kind{serve: (*Process).serveStandalone, halt: (*Process).haltStandalone}, false)
}

func (p *Process) serveStandalone(ctx context.Context) error {
	count, err := standaloneBookies(p.settings)
	if err != nil {
		return err
	}
	replicas := min(count, 3)
	p.Quorum = fencing.Quorum{Ensemble: replicas, Write: replicas, Ack: replicas/2 + 1}
	if p.store, err = openEmbedded(p.settings.Dir); err != nil {
		return err
	}
	p.closers = append(p.closers, p.store)
	return p.startBookies(ctx, count, p.startNode)
}

// haltStandalone leaves the embedded store closed, for the restore to open or replace.
func (p *Process) haltStandalone(ctx context.Context) error {
	count, err := standaloneBookies(p.settings)
	if err != nil {
		return err
	}
	return p.startBookies(ctx, count, p.startHalted)
}

func (p *Process) startBookies(ctx context.Context, count int, start func(ctx context.Context, dir, id, address string, listener net.Listener) error) error {
	if err := p.listen(count); err != nil {
		return err
	}
	p.guard.Own = expectingOnly(p.guard.Own, p.Address)
	// The first starts last: clients come to it, and must find the others up.
	for number := 2; number <= count; number++ {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err == nil {
			err = start(ctx, standaloneDir(p.settings, number), standaloneID(number), listener.Addr().String(), listener)
		}
		if err != nil {
			return err
		}
	}
	return start(ctx, p.settings.Dir, standaloneID(1), p.Address, p.listener)
}

// openEmbedded halts a server whose metadata is missing or damaged, if its bookies have a journal to restore it from.
func openEmbedded(dir string) (metadata.Store, error) {
	hasBookie := exists(dir, pebbledir.StoreName)
	if hasBookie && !exists(dir, metadataDir) {
		if isRestorable(dir) {
			return nil, &journal.HaltError{Reason: fmt.Sprintf("the metadata in %s is gone", filepath.Join(dir, metadataDir))}
		}
		return nil, fmt.Errorf("%w: %s has a bookie's data and no embedded metadata; use `bookie serve`, or another directory", bookie.ErrWrongCluster, dir)
	}
	// Opening the first bookie would give its ballast up, but on a full disk this store needs the room first.
	if usage, err := vfs.Default.GetDiskUsage(dir); err == nil && usage.AvailBytes < bookie.DefaultDiskReserve/8 {
		_ = os.Remove(filepath.Join(dir, pebbledir.BallastName))
	}
	store, err := embedded.Open(filepath.Join(dir, metadataDir))
	if errors.Is(err, embedded.ErrDamaged) && hasBookie && isRestorable(dir) {
		return nil, &journal.HaltError{Reason: err.Error()}
	} else if errors.Is(err, embedded.ErrDamaged) {
		return nil, fmt.Errorf("%w; put back what is missing, or a copy of the whole of %s", err, dir)
	}
	return store, err
}

func isRestorable(dir string) bool {
	halted, err := bookie.OpenHalted(bookie.Config{Dir: dir})
	if err != nil {
		return false
	}
	defer func() { _ = halted.Close() }()
	return halted.IsRestorableStandalone()
}

const metadataDir = "metadata"

func standaloneID(number int) string { return "bookie-" + strconv.Itoa(number) }

func standaloneDir(settings Settings, number int) string {
	return filepath.Join(settings.Dir, standaloneID(number))
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func standaloneBookies(settings Settings) (int, error) {
	before := 1
	for number := 2; number <= fencing.MaxEnsemble; number++ {
		if exists(standaloneDir(settings, number)) {
			before = number
		}
	}
	switch count := settings.Bookies; {
	case count == 0:
		return before, nil
	case count < 0 || count > fencing.MaxEnsemble:
		return 0, fmt.Errorf("--bookies is %d; give 1 to %d", count, fencing.MaxEnsemble)
	case count < before:
		return 0, fmt.Errorf("--bookies is %d, but %s has the data of %d; fewer would hide some of it", count, settings.Dir, before)
	}
	return settings.Bookies, nil
}
