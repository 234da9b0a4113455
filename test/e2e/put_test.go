package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestAnInterruptedPutShowsAndResumes(t *testing.T) {
	_, ctl := standalone(t)
	put, write := pipeTo(t, ctl, "segment", "put", "s", "-", "--attr", "k=v")
	write("first,")
	harness.Await(t, "the first part is stored", func() bool {
		stored, _, _ := ctl.Try(nil, "segment", "cat", "s")
		return stored == "first,"
	})
	require.Regexp(t, `s +6 +0 +1 +false +unfinished\n`, run(ctl, "segment ls"))
	require.Contains(t, run(ctl, "segment info s"), "--resume")
	require.Contains(t, ctl.Fail("first,second", "segment", "put", "s", "-"), "add --resume")
	for want, args := range map[string][]string{
		"differs from segment":  {"other,second"},
		"the input has 3 bytes": {"fir"},
		"--pool is fast":        {"first,second", "--pool", "fast"},
		"created without k=w":   {"first,second", "--attr", "k=w"},
	} {
		require.Contains(t, ctl.Fail(args[0], append([]string{"segment", "put", "s", "-", "--resume"}, args[1:]...)...), want)
	}
	require.EqualValues(t, 1, infoOf(ctl, "s").Epoch, "a refusal fences no one")
	put.Kill()

	for _, want := range []string{"wrote 6 ", "wrote 0 "} {
		require.Contains(t, ctl.Run("first,second", "segment", "put", "s", "-", "--resume", "--attr", "k=v"), want)
	}
	require.Contains(t, ctl.Run("first,second,third", "segment", "put", "s", "-", "--resume", "--atomic"), "wrote 6 ")
	ctl.Run("new", "segment", "put", "t", "-", "--resume")
	require.Equal(t, "first,second,thirdnew", run(ctl, "segment cat s")+run(ctl, "segment cat t"))
	require.NotContains(t, run(ctl, "segment ls")+run(ctl, "segment attr ls s"), "unfinished")
}

func TestFlagsThatAnExistingLogWouldIgnoreAreRefused(t *testing.T) {
	_, ctl := standalone(t)
	for range 2 {
		ctl.Run("a\n", "log", "append", "l", "--quorum", "1/1/1", "--rollover-size", "1MiB", "--pool", "default")
	}
	refuses(t, ctl, map[string]string{
		"log append l --quorum 3/3/2":       `--quorum is 3/3/2, and "l" was created with 1/1/1`,
		"log append l --pool fast":          "--pool is fast",
		"log append l --rollover-size 2MiB": "--rollover-size is 2097152",
		"log read l --from 1 --from 2":      `was given "1" before`,
	})
	require.Contains(t, run(ctl, "log info l --json"), `"epoch": 2`)
}
