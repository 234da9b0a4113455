package bookie

import (
	"context"
	"slices"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/metadata"
)

// damageReports bounds the reports on their way. One that is dropped comes again with the next read, or the scrub.
const damageReports = 64

// damage is where a read that failed began.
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
			if err := b.askInspection(ctx, found); err != nil {
				b.log.Debug("cannot report damage", "ledger", found.ledger, "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bookie) askInspection(ctx context.Context, found damage) error {
	path, record := cluster.Ledgers.Path(found.ledger), &recordsv1.Ledger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	covers := func(gap *recordsv1.Gap) bool {
		return gap.Member.GetBookieId() == b.identity.BookieId && gap.FirstEntry <= found.entry && (gap.EndEntry == 0 || found.entry < gap.EndEntry)
	}
	if err != nil || record.Identity != found.identity || record.NeedsInspection || slices.ContainsFunc(record.Gaps, covers) {
		return err
	}
	record.NeedsInspection = true
	_, err = b.config.Metadata.Commit(ctx, metadata.Set(path, cluster.Encode(record), version))
	return err
}
