package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTimerSlackIsRaisedUnlessTheOperatorHasSetIt(t *testing.T) {
	const childVariable = "REPORT_TIMER_SLACK"
	if os.Getenv(childVariable) != "" {
		fmt.Println("slacks:", slacksOfThreads(t, 20))
		return
	}

	// A child inherits the slack of the thread that starts it. This thread ends with the test, since it stays locked.
	runtime.LockOSThread()
	for inherited, want := range map[time.Duration]string{50 * time.Microsecond: "300µs", time.Microsecond: "1µs"} {
		require.NoError(t, unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(inherited), 0, 0, 0))
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
		child.Env = append(os.Environ(), childVariable+"=1")
		output, err := child.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "slacks: map["+want+":20]")
	}
}

// slacksOfThreads occupies that many threads, and counts how many of them have each slack.
func slacksOfThreads(t *testing.T, threads int) map[time.Duration]int {
	found := make(chan time.Duration)
	for range threads {
		go func() {
			runtime.LockOSThread()
			slack, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0) // the count shows a failure
			found <- time.Duration(slack)
			<-t.Context().Done()
		}()
	}
	counts := map[time.Duration]int{}
	for range threads {
		counts[<-found]++
	}
	return counts
}
