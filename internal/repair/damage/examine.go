package damage

import (
	"context"
	"errors"
	"slices"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// maxAttempts limits how many times a scan follows the chain of a head that keeps changing.
const maxAttempts = 4

// finding is what is wrong with one segment or log.
type finding struct {
	// name is empty if the head is unreadable and the index does not lead to it.
	name  string
	flaws []flaw
	// undecodable is set if the head itself cannot be decoded.
	undecodable *RecordError
}

// wholeFinding returns the finding that nothing of a segment or log can be read, from position first on.
func wholeFinding(name string, first int64, cause adminv1.DamageCause, path string) finding {
	return finding{name: name, flaws: []flaw{{span{first, noEnd}, cause, path}}}
}

// examine returns what is wrong with the segment or log that has the given head id. name is its name in the
// index, or empty if the walk of the index did not meet it.
//
// A merge, truncation, concat or deletion changes the head and then removes ledgers or pages, which looks like
// damage to a scan that has the old head. So a flaw counts only if the head is unchanged when it is read again
// after a Sync.
func (s *Scan) examine(ctx context.Context, t tier, id uint64, name string) (finding, error) {
	var earlier finding
	h, err := t.readHead(ctx, s.store, id)
	for attempt := 1; err == nil; attempt++ {
		var found finding
		found, err = s.findFlaws(ctx, t, id, name, h)
		if err != nil || len(found.flaws) == 0 {
			return finding{}, err
		}

		if err := s.store.Sync(ctx); err != nil {
			return finding{}, err
		}
		version := h.version
		h, err = t.readHead(ctx, s.store, id)
		if err == nil && h.version == version {
			return found, nil
		}
		if err == nil && attempt == maxAttempts {
			// A head that changes all the time must not hide damage, so report the flaws that the last two
			// attempts both saw. They are real: a record is removed only after it is unlinked, and is never
			// linked again, yet the head still led to it after the flaw was first seen.
			found.flaws = slices.DeleteFunc(found.flaws, func(f flaw) bool { return !slices.Contains(earlier.flaws, f) })
			return found, nil
		}
		earlier = found
	}
	return s.examineUnreadable(ctx, t, id, name, err)
}

// findFlaws checks one version of a head against the index of names, and follows its chain. The flaws are
// unconfirmed, since the head may have changed.
func (s *Scan) findFlaws(ctx context.Context, t tier, id uint64, name string, h head) (finding, error) {
	if name == "" {
		// Most likely the head was created after the walk of the index had passed its name, so look the name
		// up.
		indexed, err := t.index(s.store).Lookup(ctx, h.name)
		if err != nil && !errors.Is(err, cluster.ErrBadRecord) && !errors.Is(err, metadata.ErrNotFound) {
			return finding{}, err
		}
		if indexed != id {
			return wholeFinding(h.name, h.first, adminv1.DamageCause_DAMAGE_CAUSE_NOT_INDEXED, t.heads.Path(id)), nil
		}
	} else if name != h.name {
		return wholeFinding(name, h.first, adminv1.DamageCause_DAMAGE_CAUSE_MISMATCHED, t.heads.Path(id)), nil
	}
	flaws, err := s.follow(ctx, h, t.unit)
	return finding{name: h.name, flaws: flaws}, err
}

// examineUnreadable returns the finding for a head whose read failed with readErr. An undecodable head is
// always damage. A missing head is damage only if its name still leads to it; otherwise it was simply deleted.
func (s *Scan) examineUnreadable(ctx context.Context, t tier, id uint64, name string, readErr error) (finding, error) {
	cause, ok := causeOf(readErr)
	if !ok {
		return finding{}, readErr
	}
	found := wholeFinding(name, 0, cause, t.heads.Path(id))
	if errors.As(readErr, &found.undecodable) {
		return found, nil
	}
	if name == "" {
		return finding{}, nil
	}
	dangling, err := t.index(s.store).IsDangling(ctx, name, id, t.heads)
	if err != nil || !dangling {
		return finding{}, err
	}
	return found, nil
}
