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

// Standalone starts a whole cluster in this process, with its metadata in an embedded store. The caller must
// then call Run.
//
// The first bookie keeps its data in settings.Dir itself, as the bookie of Serve does, and the others in
// subdirectories. So `bookie standalone` and `bookie serve` each notice a directory that the other has used,
// and do not take it for an empty one.
func Standalone(ctx context.Context, settings Settings) (*Process, error) {
	settings.standalone = true
	return launch(ctx, settings, deployment{serve: (*Process).serveStandalone, halt: (*Process).haltStandalone}, false)
}

func (p *Process) serveStandalone(ctx context.Context) error {
	count, err := standaloneBookieCount(p.settings)
	if err != nil {
		return err
	}
	replicas := min(count, 3)
	p.Quorum = fencing.Quorum{Ensemble: replicas, Write: replicas, Ack: replicas/2 + 1}
	p.store, err = openEmbedded(p.settings.Dir)
	if err != nil {
		return err
	}
	p.closers = append(p.closers, p.store)
	return p.startBookies(ctx, count, p.startNode)
}

// haltStandalone starts a Halted for each bookie. It does not open the embedded store, so that a restore can
// open or replace it.
func (p *Process) haltStandalone(ctx context.Context) error {
	count, err := standaloneBookieCount(p.settings)
	if err != nil {
		return err
	}
	return p.startBookies(ctx, count, p.startHalted)
}

// startFunc is Process.startNode or Process.startHalted.
type startFunc func(ctx context.Context, dir, id, address string, listener net.Listener) error

// startBookies binds the process's listeners and calls start for each of count bookies. Bookie 1 gets the gRPC
// listener, and each other bookie a free port on loopback.
func (p *Process) startBookies(ctx context.Context, count int, start startFunc) error {
	if err := p.listen(count); err != nil {
		return err
	}
	p.guard.Own = withServerName(p.guard.Own, p.Address)

	// Bookie 1 starts last: clients connect to its node, and their first writes need the other bookies.
	for number := 2; number <= count; number++ {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		err = start(ctx, standaloneDir(p.settings, number), standaloneID(number), listener.Addr().String(), listener)
		if err != nil {
			return err
		}
	}
	return start(ctx, p.settings.Dir, standaloneID(1), p.Address, p.listener)
}

// openEmbedded opens or creates the embedded metadata store below dir. If the store is missing or damaged, and
// the first bookie has a journal to restore it from, the error is a *journal.HaltError, which makes launch
// halt the server.
func openEmbedded(dir string) (metadata.Store, error) {
	hasBookie := exists(dir, pebbledir.StoreName)
	if hasBookie && !exists(dir, metadataDir) {
		if isRestorable(dir) {
			return nil, &journal.HaltError{Reason: fmt.Sprintf("the metadata in %s is gone", filepath.Join(dir, metadataDir))}
		}
		return nil, fmt.Errorf("%w: %s has a bookie's data and no embedded metadata; use `bookie serve`, or another directory",
			bookie.ErrWrongCluster, dir)
	}

	// The ballast is a file that a bookie keeps in order to delete it when the disk is full. The first bookie
	// would do that as it opens, but the embedded store opens earlier and needs the room too.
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

// isRestorable reports whether the bookie in dir last ran in a standalone server, at a format that has a
// journal.
func isRestorable(dir string) bool {
	halted, err := bookie.OpenHalted(bookie.Config{Dir: dir})
	if err != nil {
		return false
	}
	defer func() { _ = halted.Close() }()
	return halted.IsRestorableStandalone()
}

// metadataDir is the subdirectory of Settings.Dir that holds the embedded store.
const metadataDir = "metadata"

func standaloneID(number int) string { return "bookie-" + strconv.Itoa(number) }

// standaloneDir returns the directory of a standalone bookie other than the first.
func standaloneDir(settings Settings, number int) string {
	return filepath.Join(settings.Dir, standaloneID(number))
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

// standaloneBookieCount returns how many bookies to run. It refuses a --bookies that would leave out the
// directory of a bookie that has run before.
func standaloneBookieCount(settings Settings) (int, error) {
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
