package main

const (
	fenceCheck = "internal/protocol/fencecheck.go"
	cursorFile = "internal/chain/lifecycle/cursor.go"
	viewsFile  = "internal/chain/lifecycle/views.go"
	combiner   = "internal/journal/combiner.go"
)

// These edits serve two mutants each: one with a test of its own, and one for the simulation.
var (
	noFenceCheck   = []string{" && h.writer.IsUnfenced(ctx)", ""}
	noConfirmation = []string{"\t\treturn v, false\n\t}\n\tanswer", "return v, v.Tail == nil\n}\nanswer"}
	anyIncarnation = []string{"g.IsCurrent(question.Incarnation) && ", ""}
)

// cacheRules are the rules by which reads spare the metadata store, and by which its commits are combined.
var cacheRules = []mutant{
	without("the end of a cached tail needs a fence check", "tier2 TestFencedHolderHidesNothingThatALaterOwnerWrote",
		"internal/chain/tails/held.go", noFenceCheck...),
	without("the end of a cached head without a tail needs the metadata", "tier2 TestCachedHeadWithoutATailHidesNothing",
		"internal/chain/lifecycle/load.go", noConfirmation...),
	without("another incarnation answers no fence check", "ledger TestIdleWriterLearnsWhetherItIsFenced",
		"internal/engine/admission/admission.go", anyIncarnation...),
	without("a fence check shares no earlier question", "internal/background TestCallersShareOnlyARoundThatBeginsAfterTheirCall",
		"internal/background/rounds.go", "\tr.next = nil\n", "", "\t\tclose(current.done)\n", "r.mu.Lock()\nr.next = nil\nr.mu.Unlock()\nclose(current.done)\n"),
	without("a cached name needs a fence check", "tier1 TestCachedNameNeverLeadsToADeletedLog", cursorFile, "usable && r.ID == 0", "false"),
	without("a client's own truncation outranks the cache", "tier2 TestClientSeesItsOwnChangesThroughAnyGateway",
		cursorFile, " && v.Start >= r.KnownStart", ""),
	without("a gateway's own commit updates its cache", "tier2 TestGatewaySeesItsOwnChangesBeforeItsWatchDoes",
		viewsFile, "!found || cached.version < v.version", "!found || cached.version < 0"),
	without("a gateway's own deletion updates its cache", "tier2 TestGatewaySeesItsOwnChangesBeforeItsWatchDoes",
		viewsFile, "\tc.byID.Remove(id)\n", ""),
	without("a load does not undo a gateway's own change", "internal/chain/lifecycle TestLoadDoesNotUndoALaterChange",
		viewsFile, "found && cached == before", "found || cached == before"),
	without("a merge copies by the latest head", "tier2 TestMergeCopiesNothingByACachedHead",
		"storageledger/merge.go", "beyondAnyStart = ToEnd", "beyondAnyStart = 0"),
	without("a live holder's tail is not fenced for a failed question", "tier2 TestFailedQuestionToALiveHolderFencesNothing",
		"internal/chain/tails/tails.go", "if isFinal(err) ||", "if true || isFinal(err) ||"),
	without("a refusal of combined transactions is not each one's own", "internal/journal TestCombinedTransactionsEachGetTheirOwnOutcome",
		combiner, "ok && len(parts) > 1", "ok && false"),
	without("combined transactions change different paths", "internal/journal TestCombinedTransactionsEachGetTheirOwnOutcome",
		combiner, "(conflicts || size", "(size"),
	without("each question of a shared fence check gets its own answer", "ledger TestWritersThatShareACallGetTheirOwnAnswers",
		"ledger/fencequestions.go", "unfenced[i])", "unfenced[i*0])"),
	without("a batch of creations succeeds only with its commit", "internal/chain/catalog TestCreationsThatWait.*",
		catalogCreate, "headOps)) != nil {", "headOps)) == context.Canceled {"),
	without("a batch of creations sees its own names", "internal/chain/catalog TestCreationsThatWait.*",
		"internal/chain/nameindex/batch.go", "\t\ts.nodes[op.Path] = metadata.Node{Data: op.Data, Version: op.Version}\n", ""),

	without("checker: a fence check needs an ack quorum", "test/sim TestLedger -ledger-seeds=60000",
		fenceCheck, "c.Suffices(c.unfenced)", "c.unfenced != 0"),
	without("checker: no fence check counts once a close has begun", "test/sim TestLedger -ledger-seeds=60000",
		fenceCheck, "w.closing || ", ""),
	without("checker: no fence check counts during an ensemble change", "test/sim TestLedger -ledger-seeds=60000",
		fenceCheck, " || r.proposal != nil", ""),
	without("checker: another incarnation answers no fence check", "test/sim TestLedger -ledger-seeds=60000",
		"internal/engine/admission/admission.go", anyIncarnation...),
	without("checker: the end of a cached tail needs a fence check", "test/sim TestSegment -tier-seeds=3000",
		"internal/chain/tails/held.go", noFenceCheck...),
	without("checker: the end of a cached head without a tail needs the metadata", "test/sim TestLog -tier-seeds=3000",
		"internal/chain/lifecycle/load.go", noConfirmation...),
}
