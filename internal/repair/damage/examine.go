package damage

import (
	"context"
	"errors"
	"slices"

	adminv1 "github.com/daybook-storage/daybook/api/proto/daybook/admin/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// maxLooks bounds how often a scan follows a head that keeps changing.
const maxLooks = 4

// finding is what is wrong with one segment or log.
type finding struct {
	// name is empty if neither the index nor the head tells it.
	name  string
	flaws []flaw
	// undecodable is set if the head's own record is.
	undecodable *RecordError
}

// whole is a finding that nothing of a segment or log can be read.
func whole(name string, first int64, cause adminv1.DamageCause, path string) finding {
	return finding{name: name, flaws: []flaw{{span{first, noEnd}, cause, path}}}
}

// examine judges the head of an id, which the index listed under name unless that is empty.
//
// A merge, truncation, concat or deletion changes the head before it takes away a ledger or a page.
// So a flaw counts only if the head is unchanged when it is read again after a Sync.
func (s *Scan) examine(ctx context.Context, t tier, id uint64, name string) (finding, error) {
	var earlier finding
	h, err := t.readHead(ctx, s.store, id)
	for look := 1; err == nil; look++ {
		var found finding
		if found, err = s.suspect(ctx, t, id, name, h); err != nil || len(found.flaws) == 0 {
			return finding{}, err
		}
		if err := s.store.Sync(ctx); err != nil {
			return finding{}, err
		}
		version := h.version
		if h, err = t.readHead(ctx, s.store, id); err == nil && h.version == version {
			return found, nil
		}
		if err == nil && look == maxLooks {
			// A busy head must not hide damage. What is unlinked is never linked again, so a flaw
			// is real if the head still led to it after it was first seen.
			found.flaws = slices.DeleteFunc(found.flaws, func(f flaw) bool { return !slices.Contains(earlier.flaws, f) })
			return found, nil
		}
		earlier = found
	}
	return s.examineUnreadable(ctx, t, id, name, err)
}

// suspect looks for flaws in a head, as read at one version.
func (s *Scan) suspect(ctx context.Context, t tier, id uint64, name string, h head) (finding, error) {
	if name == "" {
		// Most likely the head was created after the scan had passed its name.
		indexed, err := t.index(s.store).Lookup(ctx, h.name)
		if err != nil && !errors.Is(err, cluster.ErrBadRecord) && !errors.Is(err, metadata.ErrNotFound) {
			return finding{}, err
		}
		if indexed != id {
			return whole(h.name, h.first, adminv1.DamageCause_DAMAGE_CAUSE_NOT_INDEXED, t.heads.Path(id)), nil
		}
	} else if name != h.name {
		return whole(name, h.first, adminv1.DamageCause_DAMAGE_CAUSE_MISMATCHED, t.heads.Path(id)), nil
	}
	flaws, err := s.follow(ctx, h, t.unit)
	return finding{name: h.name, flaws: flaws}, err
}

// examineUnreadable judges a head whose read failed with readErr.
func (s *Scan) examineUnreadable(ctx context.Context, t tier, id uint64, name string, readErr error) (finding, error) {
	cause, ok := causeOf(readErr)
	if !ok {
		return finding{}, readErr
	}
	found := whole(name, 0, cause, t.heads.Path(id))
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
