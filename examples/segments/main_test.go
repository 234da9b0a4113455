package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/inproc"
)

func TestItPrintsWhatIsLeft(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(inproc.Start(t, 3).Nodes[0].Config.Address, &out))
	require.Equal(t, "first event\nsecond event\nthird event\n", out.String())
}
