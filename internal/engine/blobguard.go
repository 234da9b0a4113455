package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/sstable/blob"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// blobGuard checks each blob file as it is opened. Pebble v2.1 panics when it
// finds one missing or its footer damaged, but passes on any other error.
type blobGuard struct{ vfs.FS }

func (g blobGuard) Unwrap() vfs.FS { return g.FS }

func (g blobGuard) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if strings.HasSuffix(name, ".blob") {
		if err := g.check(name); err != nil {
			// Not wrapped, or Pebble would recognise it.
			return nil, fmt.Errorf("%w: %s: %s", ErrCorrupt, name, err.Error())
		}
	}
	return g.FS.Open(name, options...)
}

func (g blobGuard) check(name string) error {
	file, err := g.FS.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	readable, err := sstable.NewSimpleReadable(file)
	if err == nil {
		_, err = blob.NewFileReader(context.Background(), readable, blob.FileReaderOptions{})
	}
	return err
}
