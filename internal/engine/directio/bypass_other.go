//go:build !linux

package directio

import "github.com/cockroachdb/pebble/v2/vfs"

func bypassCache(vfs.File, bool) {}

func transferMemory(size int) []byte { return make([]byte, size) }

func freeBeyond(vfs.File, int64) {}

// HugePages does nothing here, since only Linux can move memory into huge pages.
type HugePages struct{}

// Prepare does nothing.
func (*HugePages) Prepare([]byte) {}
