package bookie

import (
	"context"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// damageReports is how many reports of damage may wait to be sent. Further ones are dropped, which is safe
// because the next read or the scrub finds the damage again.
const damageReports = 64

// damage identifies a read that failed on damaged data, by its ledger and the first entry that it asked for.
type damage struct {
	ledger, identity uint64
	entry            int64
}

func (b *Bookie) noteDamage(found damage) {
	select {
	case b.damaged <- found:
	default:
	}
}

// reportDamage asks repair to inspect the ledgers that could not be read here.
func (b *Bookie) reportDamage(ctx context.Context) {
	for {
		select {
		case found := <-b.damaged:
			if err := b.requestInspection(ctx, found); err != nil {
				b.log.Debug("cannot report damage", "ledger", found.ledger, "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

// requestInspection sets NeedsInspection in the ledger's record, which makes repair verify the ledger's
// copies. It does nothing if the flag is set already, or if a gap already records that this bookie may lack
// the entry.
func (b *Bookie) requestInspection(ctx context.Context, found damage) error {
	path := cluster.Ledgers.Path(found.ledger)
	record := &recordsv1.Ledger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	covers := func(gap *recordsv1.Gap) bool {
		return gap.Member.GetBookieId() == b.dirIdentity.BookieId &&
			gap.FirstEntry <= found.entry && (gap.EndEntry == 0 || found.entry < gap.EndEntry)
	}
	if err != nil || record.Identity != found.identity || record.NeedsInspection || slices.ContainsFunc(record.Gaps, covers) {
		return err
	}
	record.NeedsInspection = true
	_, err = b.config.Metadata.Commit(ctx, metadata.Set(path, cluster.Encode(record), version))
	return err
}
