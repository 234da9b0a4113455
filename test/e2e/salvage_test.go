package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestALostRackHidesNothingBeforeTheTailsAndTheyCanBeSalvaged(t *testing.T) {
	t.Parallel()
	path, inRack := rand.Text(), func(rack string) []string { return []string{"--rack", rack} }
	bookies := startOn(t, path, inRack("a"), inRack("a"), inRack("b"))
	doomed, ctl := bookies[0].Ledgerctl(t), bookies[2].Ledgerctl(t)
	require.Regexp(t, `warning +rack a +it can hold an ack quorum`, run(ctl, "cluster check"))
	require.NotContains(t, run(ctl, "cluster check"), "rack b")
	run(ctl, "config set repair off")
	require.Regexp(t, `warning +repair +it is off`, run(ctl, "cluster check"))

	doomed.Run("closed,", "segment", "put", "s", "-")
	doomed.Run("open", "segment", "append", "s", "-")
	doomed.Run("closed\n", "log", "append", "l")
	owner, write := pipeTo(t, doomed, "log", "append", "l")
	write("open\n")
	owner.AwaitOutput(t, "2\n")
	require.Contains(t, run(ctl, "segment salvage s"), "this run has dropped nothing")
	harness.Await(t, "the survivor has every entry", func() bool {
		for _, l := range ledgersOf(ctl) {
			if _, _, err := ctl.Try(nil, "ledger", "verify", fmt.Sprint(l.ID)); err != nil {
				return false
			}
		}
		return true
	})
	spare := startOn(t, path, inRack("b"))[0]
	bookies[0].Kill()
	bookies[1].Kill()
	owner.Kill()

	// The gateway also returns as much of a tail as it has heard to be acknowledged.
	for command, want := range map[string]string{"segment cat s": "^closed,(open)?$", "log read l": "^closed\n(open\n)?$"} {
		stdout, stderr, err := ctl.Try(nil, strings.Fields(command)...)
		require.Regexp(t, want, stdout)
		require.Error(t, err)
		require.Contains(t, stderr, "too few bookies")
	}
	gone := bookies[0].Address + "," + bookies[1].Address
	refuses(t, ctl, map[string]string{
		"segment salvage s --without nobody":                "no such bookie",
		"segment salvage s --without " + spare.Address:      "runs, and may hold what is missing",
		"segment salvage s --without " + bookies[0].Address: "not named as gone",
		"segment salvage mistyped --without " + gone:        "not found",
	})
	require.Contains(t, run(ctl, "segment salvage s --without "+gone), "s ends before offset 11; any writes from there on")
	require.Contains(t, run(ctl, "log salvage l --without "+gone), "l ends before address 3;")
	ctl.Run(",more", "segment", "append", "s", "-")
	require.Equal(t, "closed,open,more", run(ctl, "segment cat s"))
	require.Equal(t, "closed\nopen\n", run(ctl, "log read l"))

	harness.StartBookies(t, bookies[0], bookies[1])
	run(ctl, "config unset repair")
	awaitReplicated(t, ctl)
	require.Equal(t, "closed,open,more", run(doomed, "segment cat s"))
}
