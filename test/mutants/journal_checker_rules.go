package main

// The simulation must find the harm that the removal of these does, with rollbacks and wipes of the metadata among its faults.
const (
	segmentRestoreSim = "test/sim TestSegmentThroughRestores -restore-seeds=300"
	logRestoreSim     = "test/sim TestLogThroughRestores -restore-seeds=300"
	laggingSim        = "test/sim TestLaggingBookieThroughRestores -restore-seeds=400"
)

var journalCheckerRules = []mutant{
	without("checker: a change is acknowledged after the journal has it", logRestoreSim,
		"internal/journal/store.go", "s.flushOwn(ctx, own, marked[len(ops)].Data); err != nil", "error(nil); err != nil && own.token != 0"),
	without("checker: a refusal waits for the journal", logRestoreSim,
		"internal/journal/store.go", "return nil, s.afterJournal(ctx, err)", "return nil, err"),
	without("checker: the journal gets the earlier changes too", logRestoreSim,
		"internal/journal/flush.go", "s.advanceUnstored(Position{request.Generation, completeBefore})",
		"s.advanceUnstored(Position{request.Generation, max(completeBefore, request.Entries[len(request.Entries)-1].Index+1)})"),
	without("checker: a bookie vouches for nothing past a gap in the journal", logRestoreSim,
		"internal/journal/progress.go", "end <= p.completeBefore", "end > 0"),
	without("checker: an unchanged head waits for the journal", segmentRestoreSim,
		"internal/catalog/catalog.go", "return h, reads.AwaitJournal(ctx)", "_ = reads\nreturn h, nil"),
	without("checker: each reconnection is checked against the journal", logRestoreSim,
		"internal/journal/check.go", "s.checked.Store(&checked)", "checked = make(chan struct{})\ns.checked.Store(&checked)"),
	without("checker: a read across a reconnection is not taken for journalled", logRestoreSim,
		"internal/journal/store.go", "read(ctx, path); !isClosed(checked)", "read(ctx, path); checked != nil"),
	without("checker: a check asks enough of the journal's members", laggingSim,
		journalEnsemble, "members < e.ackQuorum() &&", "members <= e.ackQuorum() &&"),
	without("checker: a wiped member of the journal is no witness", laggingSim,
		journalEnsemble, " || description.Incarnation != b.Incarnation", ""),
	without("checker: a generation of the journal that ends early shows a rollback", "test/sim TestLateGenerationHidesNoRollback",
		"internal/journal/state.go", "&& !slices.ContainsFunc(markers, reachesHeld):", "&& !slices.ContainsFunc(markers, reachesHeld) && false:"),
	without("checker: the journal's ack quorum is two", logRestoreSim,
		journalEnsemble, "min(len(e.members), 2)", "min(len(e.members), 1)"),
	without("checker: a replay of the journal follows one history", "test/sim TestReplayFollowsOneHistory",
		"internal/journal/replay.go", " && v.entry.PreviousToken == last.Token", ""),
	without("checker: a replay of the journal takes only a whole snapshot", logRestoreSim,
		"internal/journal/replay.go", " || parts[len(parts)-1].entry.SnapshotEnd == nil", ""),
	without("checker: a replay of the journal goes on into the next generation", logRestoreSim,
		"internal/journal/replay.go", "last, next = transaction, transaction.Next", "last = transaction"),
}
