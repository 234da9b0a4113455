package journal

import (
	"context"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/coord"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// haltedGroup returns the coord group that each halted bookie joins while it waits for a restore. Metadata
// that is lost or out of date cannot tell the restore where the bookies are, so they publish their addresses
// here.
func haltedGroup(store metadata.Store) coord.Group { return coord.Group{Store: store, Path: "/halted"} }

// Announce makes a halted bookie visible to a restore for as long as the returned Hold lasts. It replaces any
// announcement left by an earlier process of the same bookie.
func Announce(ctx context.Context, store metadata.Store, bookieID string, record *recordsv1.HaltedBookie) (*coord.Hold, error) {
	if err := haltedGroup(store).Evict(ctx, bookieID); err != nil {
		return nil, err
	}
	return haltedGroup(store).Join(ctx, bookieID, cluster.Encode(record))
}

// Announced returns the halted bookies by id.
func Announced(ctx context.Context, store metadata.Store) (map[string]*recordsv1.HaltedBookie, error) {
	members, err := haltedGroup(store).Members(ctx)
	if err != nil {
		return nil, err
	}
	bookies := map[string]*recordsv1.HaltedBookie{}
	for _, member := range members {
		bookies[member.Name] = &recordsv1.HaltedBookie{}
		if err := cluster.Decode(member.Data, bookies[member.Name]); err != nil {
			return nil, err
		}
	}
	return bookies, nil
}
