package main

import (
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
	"github.com/daybook-storage/daybook/test/inproc"
)

func TestTheSuccessorReplaysTheLog(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(harness.Context(t), inproc.Start(t, 3).Nodes[0].Config.Address, log.New(&out, "", 0)))
	require.Equal(t, "The first owner is fenced: true\n2: deposit 10\n3: withdraw 3\n", out.String())
}
