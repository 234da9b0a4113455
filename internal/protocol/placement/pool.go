package placement

import (
	"errors"
	"fmt"
	"regexp"
)

// DefaultPool is the pool of a bookie or ledger that names none.
const DefaultPool = "default"

// ErrInvalidPool means that a pool's name is not valid.
var ErrInvalidPool = errors.New("invalid pool")

var validPool = regexp.MustCompile(`^[[:alnum:]][[:alnum:]._-]{0,62}$`)

// ValidatePool checks the name of a pool, which is a group of bookies that a ledger's ensembles are chosen from.
// It accepts the empty name, which stands for a default.
func ValidatePool(name string) error {
	if name != "" && !validPool.MatchString(name) {
		return fmt.Errorf("%w %.80q: a name has up to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit",
			ErrInvalidPool, name)
	}
	return nil
}
