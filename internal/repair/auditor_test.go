package repair

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/cluster/roster"
)

func TestAuditWaitsOnceForTheTakeoverOfALoneServer(t *testing.T) {
	view := View{}
	for id, mode := range map[string]recordsv1.BookieMode{"a": cluster.Normal, "b": cluster.Normal, "retired": cluster.Decommissioned} {
		view[id] = &Bookie{Bookie: roster.Bookie{Bookie: &recordsv1.Bookie{Mode: mode}}}
	}
	// The bookie goes down in the future, so that it has only just gone however slowly the test runs.
	now := time.Now().Add(time.Hour)
	earlier := time.Now().Add(-time.Minute)
	afterAudit := func(last *Audit, downSince map[string]time.Time) *auditor {
		a := newAuditor(&Repairer{})
		a.latest.Store(last)
		a.downSince = downSince
		return a
	}
	due := func(downSince map[string]time.Time, repairDelay time.Duration) time.Time {
		return afterAudit(&Audit{}, downSince).dueAfterChange(view, repairDelay)
	}
	require.Equal(t, now.Add(takeoverTime), due(map[string]time.Time{"a": now, "retired": earlier}, time.Hour))
	require.Equal(t, now.Add(time.Second), due(map[string]time.Time{"a": now}, time.Second))
	require.Zero(t, due(nil, time.Hour))
	require.Zero(t, due(map[string]time.Time{"a": earlier}, time.Hour))
	require.Zero(t, due(map[string]time.Time{"a": now, "b": now}, time.Hour))

	lone := map[string]time.Time{"a": now}
	require.Zero(t, afterAudit(nil, lone).dueAfterChange(view, time.Hour), "a new auditor knows of no healthy past")
	require.Zero(t, afterAudit(&Audit{UnderReplicated: 1}, lone).dueAfterChange(view, time.Hour))
	repairing := afterAudit(&Audit{}, lone)
	repairing.pending = make([]workItem, 1)
	require.Zero(t, repairing.dueAfterChange(view, time.Hour))

	flapping := afterAudit(&Audit{}, lone)
	require.NotZero(t, flapping.dueAfterChange(view, time.Hour))
	require.Zero(t, flapping.dueAfterChange(view, time.Hour))
}
