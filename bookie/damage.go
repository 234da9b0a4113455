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

func (b *Bookie) noteDamage(ledger uint64) {
	select {
	case b.damaged <- ledger:
	default:
	}
}

// reportDamage asks repair to inspect the ledgers that could not be read here.
func (b *Bookie) reportDamage(ctx context.Context) {
	for {
		select {
		case ledger := <-b.damaged:
			if err := b.askInspection(ctx, ledger); err != nil {
				b.log.Debug("cannot report damage", "ledger", ledger, "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bookie) askInspection(ctx context.Context, ledger uint64) error {
	path, record := cluster.Ledgers.Path(ledger), &recordsv1.Ledger{}
	version, err := cluster.Get(ctx, b.config.Metadata, path, record)
	isOwn := func(gap *recordsv1.Gap) bool { return gap.Member.GetBookieId() == b.identity.BookieId }
	if err != nil || record.NeedsInspection || slices.ContainsFunc(record.Gaps, isOwn) {
		return err
	}
	record.NeedsInspection = true
	_, err = b.config.Metadata.Commit(ctx, metadata.Set(path, cluster.Encode(record), version))
	return err
}
