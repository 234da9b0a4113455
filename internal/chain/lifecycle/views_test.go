package lifecycle

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/chain"
)

func newTestViews() *views[*recordsv1.LogHead] {
	return newViews(func(*recordsv1.LogHead) Chain { return Chain{} })
}

func TestLoadDoesNotUndoALaterChange(t *testing.T) {
	views := newTestViews()
	views.note(view{name: "l", id: 1, version: 1})
	keep := views.beginLoad(1)
	views.note(view{name: "l", id: 1, version: 2})
	keep(view{name: "l", id: 1, version: 1, changed: make(chan struct{})})
	cached, _ := views.get("l", 1)
	require.EqualValues(t, 2, cached.version)

	// A load that nothing has overtaken may find a lower version, after a rollback.
	views.beginLoad(1)(view{name: "l", id: 1, version: 1})
	cached, _ = views.get("l", 0)
	require.EqualValues(t, 1, cached.version)
}

func TestViewsAreBoundedByTheirSize(t *testing.T) {
	views, links := newTestViews(), make([]*chain.Link, 1000)
	for id := range uint64(1000) {
		views.note(view{name: fmt.Sprint(id), id: id + 1, Chain: Chain{Links: links}})
	}
	require.InDelta(t, viewBytes/linkCost/len(links), views.byID.Len(), 2)
	require.Len(t, views.idOf, views.byID.Len())
}
