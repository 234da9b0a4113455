package admission

import (
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
)

func TestADiskAnswersOnlyForIncarnationsOfWhichItHasLostNothing(t *testing.T) {
	const fresh = 99
	identity := &recordsv1.DirectoryIdentity{Incarnation: 3, ReplacedIncarnation: 2, FormerIncarnations: []uint64{1}}
	own := func() *recordsv1.Bookie { return &recordsv1.Bookie{Incarnation: 3, CommitMark: 10} }
	retired := own()
	cluster.RetireIncarnation(retired, 4)
	// A salvage retires an incarnation that never ran, each time. That must not push the real incarnation out of the record.
	for successor := range uint64(2 * cluster.MaxRetired) {
		cluster.RetireIncarnation(retired, 5+successor)
	}
	for name, c := range map[string]struct {
		disk   Disk
		record *recordsv1.Bookie
		want   Gate
	}{
		"a restart":                      {Disk{identity, 10, ""}, own(), Gate{3, []uint64{1}}},
		"a start that did not finish":    {Disk{identity, 10, ""}, &recordsv1.Bookie{Incarnation: 2, CommitMark: 50}, Gate{3, []uint64{1}}},
		"empty":                          {Disk{}, own(), Gate{fresh, nil}},
		"rolled back":                    {Disk{identity, 9, ""}, own(), Gate{fresh, nil}},
		"returned":                       {Disk{identity, 10, ""}, retired, Gate{fresh, []uint64{1, 3}}},
		"returned, and rolled back":      {Disk{identity, 9, ""}, retired, Gate{fresh, nil}},
		"returned, with a damaged log":   {Disk{identity, 10, "behind its mark"}, retired, Gate{fresh, nil}},
		"returned, and no mark was kept": {Disk{identity, 10, ""}, &recordsv1.Bookie{Incarnation: 4}, Gate{fresh, nil}},
	} {
		require.Equal(t, c.want, c.disk.Start(c.record, fresh).Gate, name)
	}
}
