// Package validate checks paths and transactions for both metadata stores, so that they refuse the same input.
package validate

import (
	"fmt"
	"math"
	"path"
	"strings"

	"github.com/daybook-storage/daybook/metadata"
)

// opOverhead is what each operation is charged beyond its path and data. It allows for the framing, ACL and
// root prefix that a request to ZooKeeper adds.
const opOverhead = 256

// Path accepts clean, absolute paths of visible ASCII, other than the root.
func Path(p string) error {
	invisible := func(r rune) bool { return r <= ' ' || r > '~' }
	if len(p) < 2 || p[0] != '/' || path.Clean(p) != p || strings.ContainsFunc(p, invisible) {
		return fmt.Errorf("%w: %q is not a clean, absolute path of visible ASCII", metadata.ErrInvalid, p)
	}
	return nil
}

// Parent accepts a path whose children can be listed: any that Path accepts, and the root.
func Parent(p string) error {
	if p == "/" {
		return nil
	}
	return Path(p)
}

// Ops checks a transaction's shape and size.
func Ops(ops []metadata.Op) error {
	size := 0
	for i, op := range ops {
		err := Path(op.Path)
		if op.Kind < metadata.OpCreate || op.Kind > metadata.OpCheck ||
			op.Version < metadata.AnyVersion || op.Version > math.MaxUint32 {
			err = metadata.ErrInvalid
		}
		if err != nil {
			return &metadata.OpError{Index: i, Path: op.Path, Err: err}
		}
		size += opOverhead + len(op.Path) + len(op.Data)
	}
	if size > metadata.MaxCommitBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", metadata.ErrTooLarge, size, metadata.MaxCommitBytes)
	}
	return nil
}
