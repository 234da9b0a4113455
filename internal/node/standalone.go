package node

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/daybook-storage/daybook/bookie"
	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/pebbledir"
	"github.com/daybook-storage/daybook/metadata/embedded"
)

// Standalone starts a whole cluster on embedded metadata. The first bookie has
// the directory itself, so that Serve and Standalone refuse each other's.
func Standalone(ctx context.Context, settings Settings) (*Process, error) {
	p := &Process{settings: settings}
	return p, p.start(func() error {
		count, err := standaloneBookies(settings)
		if err != nil {
			return err
		}
		replicas := min(count, 3)
		p.Quorum = fencing.Quorum{Ensemble: replicas, Write: replicas, Ack: replicas/2 + 1}
		if p.store, err = embedded.Open(filepath.Join(settings.Dir, metadataDir)); err != nil {
			return err
		}
		p.closers = append(p.closers, p.store)
		if err := p.listen(); err != nil {
			return err
		}
		p.guard.Own = expectingOnly(p.guard.Own, p.Address)
		// The first starts last: clients come to it, and must find the others up.
		for number := 2; number <= count; number++ {
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
			if err == nil {
				err = p.startNode(ctx, standaloneDir(settings, number), standaloneID(number), listener.Addr().String(), listener)
			}
			if err != nil {
				return err
			}
		}
		return p.startNode(ctx, settings.Dir, standaloneID(1), p.Address, p.listener)
	})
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
	if exists(settings.Dir, pebbledir.StoreName) && !exists(settings.Dir, metadataDir) {
		return 0, fmt.Errorf("%w: %s has a bookie's data and no embedded metadata; use `bookie serve`, or another directory",
			bookie.ErrWrongCluster, settings.Dir)
	}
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
