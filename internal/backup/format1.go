package backup

import (
	"context"
	"errors"

	"github.com/daybook-storage/daybook/internal/backup/format1"
	"github.com/daybook-storage/daybook/metadata"
)

// errFormat1 tells Restore to hand over to package format1: the source is a backup file, the file and every
// bookie are at format 1, and the store is empty or holds an unfinished restore.
var errFormat1 = errors.New("the cluster is at format 1")

// restoreFormat1 runs format1.Restore, and converts its report.
func restoreFormat1(ctx context.Context, store metadata.Store, options Options) (*Report, error) {
	found, err := format1.Restore(ctx, store, options.File.Format1(), format1.Options{
		Credentials: options.Credentials, Without: options.Without, Bookies: options.Bookies,
		Wait: options.Wait, Settle: options.Settle, Progress: options.Progress,
	})
	if err != nil {
		return nil, err
	}

	report := &Report{
		Source: "backup", Bookies: found.Bookies,
		Segments: int64(found.Segments), Logs: int64(found.Logs), Ledgers: int64(found.Ledgers),
	}
	for _, f := range found.Findings {
		report.Findings = append(report.Findings, &finding{Verdict: f.Verdict, Kind: f.Kind, Name: f.Name, Detail: f.Detail})
	}
	report.Findings = append(report.Findings, &finding{
		Verdict: doubtful, Kind: "cluster", Name: options.File.ClusterID,
		Detail: "format 1 has no journal, so any seal, concat, attribute or setting since the backup is undone",
	})
	return report, nil
}
