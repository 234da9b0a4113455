package sim

import (
	"context"
	"flag"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed    = flag.Uint64("first-seed", 0, "the first seed")
	ledgerSeeds  = flag.Uint64("ledger-seeds", 8000, "how many seeds TestLedger runs")
	tierSeeds    = flag.Uint64("tier-seeds", 200, "how many seeds TestSegment and TestLog run")
	restoreSeeds = flag.Uint64("restore-seeds", enoughRestoreSeeds, "how many seeds the tests with rollbacks of the metadata run")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // the live heap is tiny
	_ = os.Setenv("GODEBUG", "tracebacklabels=1")
	m.Run()
}

// scenario runs one world, and leaves nothing of it running.
type scenario func(*testing.T, *world)

func ledgerScenario(_ *testing.T, w *world) { oneLedger(w) }

// play runs one seed, and returns the first violation, if any. It labels its goroutines with the seed, so
// that a panic in the code under test shows the seed.
func (s scenario) play(t *testing.T, seed uint64, reached map[string]int, trace *strings.Builder) (violation string) {
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		w := newWorld(seed, reached, trace)
		s(t, w)
		violation = w.violation
	})
	return violation
}

func (s scenario) traceOf(t *testing.T, seed uint64) string {
	var trace strings.Builder
	s.play(t, seed, map[string]int{}, &trace)
	return trace.String()
}

// explore plays that many seeds. If they are 100 or more, it also requires that each of situations was
// reached by some seed.
func (s scenario) explore(t *testing.T, seeds uint64, situations ...string) {
	s.exploreExpecting(t, seeds, 100, situations)
}

// exploreExpecting is explore with another threshold: it requires the situations if seeds is at least enough.
func (s scenario) exploreExpecting(t *testing.T, seeds, enough uint64, situations []string) {
	reached := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
		if violation := s.play(t, seed, reached, nil); violation != "" {
			t.Fatalf("\n%s\nSeed %d: %s\nReplay: go test ./test/sim -run '^%s$' -first-seed %d -ledger-seeds 1 -tier-seeds 1 -restore-seeds 1",
				s.traceOf(t, seed), seed, violation, t.Name(), seed)
		}
	}
	t.Logf("%d seeds passed, and met: %v", seeds, reached)
	for _, situation := range situations {
		require.True(t, reached[situation] > 0 || seeds < enough, "no seed met %s", situation)
	}
}

func TestLedger(t *testing.T) {
	scenario(ledgerScenario).explore(t, *ledgerSeeds, "a wiped disk", "a crash before a sync", "a commit that lands unanswered",
		"an add to a deleted ledger", "an unacknowledged entry that recovery keeps", "a writer that outlives the faults",
		"an ensemble change, published in LEDGER_STATE_OPEN", "an ensemble change, published in LEDGER_STATE_CLOSED",
		"a gap that is filled, in LEDGER_STATE_OPEN", "a member that repair replaces, in LEDGER_STATE_OPEN", "a member that repair replaces, in LEDGER_STATE_CLOSED")
}

func TestReturningDisks(t *testing.T) {
	scenario(func(_ *testing.T, w *world) { returningDisks(w) }).explore(t, *ledgerSeeds/2,
		"an unclosed ledger whose disks have all returned", "a disk that returns rolled back")
}

func TestSalvage(t *testing.T) {
	scenario(func(_ *testing.T, w *world) { salvaging(w) }).explore(t, *ledgerSeeds/8, "a salvage that loses an acknowledged entry")
}

// A duplicate of an add arrives after the writer has used that add's memory again.
func TestLateDuplicateCarriesTheBytesThatWereSent(t *testing.T) {
	require.Empty(t, scenario(ledgerScenario).play(t, 41643, map[string]int{}, nil))
}

func TestSegment(t *testing.T) {
	tierScenario(newSegmentClient).explore(t, *tierSeeds, "an old owner's write", "a write that is sent again", "a concat", "a truncation",
		"a fence check that answers true", "a fence check that answers false", "a writer that has waited for its turn",
		"a write after a deletion")
}

// A truncation's intent meets a ledger whose only disk is gone.
func TestTrimOfLostDataIsGivenUp(t *testing.T) {
	require.Empty(t, tierScenario(newSegmentClient).play(t, 6960, map[string]int{}, nil))
}

func TestLog(t *testing.T) {
	tierScenario(newLogClient).explore(t, *tierSeeds, "an old owner's write", "a write that is sent again", "a truncation", "a write after a deletion")
}

// enoughRestoreSeeds is how many it takes to meet every one of restoreSituations.
const enoughRestoreSeeds = 30

var restoreSituations = []string{
	"a gateway that dies between a commit and the journal", "a rollback of acknowledged changes", "a rollback that goes unnoticed",
	"a wipe of the metadata", "a restore", "a replay without one bookie", "a change that a standby takes", "a truncation",
}

func TestSegmentThroughRestores(t *testing.T) {
	restoreScenario(newSegmentClient).exploreExpecting(t, *restoreSeeds, enoughRestoreSeeds, append(restoreSituations, "a concat"))
}

func TestLogThroughRestores(t *testing.T) {
	restoreScenario(newLogClient).exploreExpecting(t, *restoreSeeds, enoughRestoreSeeds, restoreSituations)
}

func TestLaggingBookieThroughRestores(t *testing.T) {
	restoreScenario(newLogClient, (*restoreRun).leaveBehind).exploreExpecting(t, *restoreSeeds/2, enoughRestoreSeeds/2, []string{"a rollback to what a lagging bookie holds"})
}

// A commit that begins a generation lands just after a rollback, and puts the metadata past all that the bookies hold.
// The seeds of this test and those like it change their meaning when the code makes other calls. If `make mutants`
// then misses its rule, run the scenario without that rule over many seeds, and take one that fails.
func TestLateGenerationHidesNoRollback(t *testing.T) {
	require.Empty(t, restoreScenario(newLogClient).play(t, 211, map[string]int{}, nil))
}

// A change that a rollback undid is followed, on one bookie, by changes that were built on it.
func TestReplayFollowsOneHistory(t *testing.T) {
	require.Empty(t, restoreScenario(newLogClient).play(t, 102, map[string]int{}, nil))
}

func TestSeedsReplayExactly(t *testing.T) {
	requireExactReplay(t, *tierSeeds/10, ledgerScenario, reusedID, tierScenario(newSegmentClient), tierScenario(newLogClient))
}

// Two of a gateway's segments lose the answers to their commits, and sync after pauses of random length.
func TestRetriesAtOneTimeReplayExactly(t *testing.T) {
	s := tierScenario(newSegmentClient)
	first := s.traceOf(t, 2301)
	for range 20 {
		require.Equal(t, first, s.traceOf(t, 2301))
	}
}

func TestSeedsWithRestoresReplayExactly(t *testing.T) {
	requireExactReplay(t, min(*restoreSeeds/10, 200), restoreScenario(newSegmentClient), restoreScenario(newLogClient))
}

func requireExactReplay(t *testing.T, seeds uint64, scenarios ...scenario) {
	for _, s := range scenarios {
		for seed := *firstSeed; seed < *firstSeed+seeds; seed++ {
			first, second := strings.Split(s.traceOf(t, seed), "\n"), strings.Split(s.traceOf(t, seed), "\n")
			for i := range first {
				if first[i] != second[i] {
					t.Fatalf("seed %d forks after\n%s\ninto\n%s\n%s", seed, strings.Join(first[max(0, i-15):i], "\n"), first[i], second[i])
				}
			}
		}
		require.NotEqual(t, s.traceOf(t, 0), s.traceOf(t, uint64(len(quorums))))
	}
}

// An undone change has more copies than the one that the cluster went on from.
func TestReplayFollowsTheLaterOfTwoChanges(t *testing.T) {
	require.Empty(t, restoreScenario(newSegmentClient).play(t, 1260, map[string]int{}, nil))
}
