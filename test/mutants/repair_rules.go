package main

const (
	assess  = "internal/repair/assess.go"
	job     = "internal/repair/job.go"
	inspect = "internal/repair/inspect.go"
	share   = "internal/protocol/share.go"
	gap     = "internal/protocol/gap.go"
)

var repairRules = []mutant{
	without("a lost member is replaced even where it held no entries", "internal/repair TestReplacedDiskIsRefilledInPlace",
		assess, "if !share.Growing && (v.mustGo", "if !share.Growing && !share.IsEmpty() && (v.mustGo"),
	without("entries before the last fragment are confirmed, whatever the LAC", "internal/repair TestLiveWriterIsMovedBeforeItsLedgerIsRepaired",
		"ledger/reader.go", "last: last, patient: true", "last: min(last, r.LastConfirmed()-1)"),
	without("a copy comes before the swap", "internal/repair TestReplacedDiskIsRefilledInPlace",
		job, "\terr := j.fill(ctx, share, to)\n", "\tvar err error\n"),
	without("a bookie is lost only after the delay", "internal/repair TestLostBookieIsReplacedOnlyAfterTheDelay",
		"internal/repair/auditor.go", ">= delay", ">= 0"),
	without("a recovered ledger is inspected", "internal/repair TestAbandonedLedgerIsRecoveredAndItsUnrecordedGapFound",
		"internal/protocol/recovery.go", "r.quorum.Ack < r.quorum.Write", "false"),
	without("a writer that answers is not fenced", "internal/repair TestHealthyLedgerIsAbandonedOnlyAfterASummonsGoesUnanswered",
		"internal/repair/rollcall.go", "stored.Answered >= w.awaited", "false"),
	without("only what others vouch for is discarded", "internal/repair TestLastCopyIsNeverDiscarded",
		inspect, "unvouched(j.quorum(), findings) > 0", "unvouched(j.quorum(), findings) < 0"),
	without("nothing of an open ledger is discarded", "internal/repair TestNothingOfAnOpenLedgerIsDiscarded",
		inspect, "j.State != protocol.Closed", "j.State > protocol.Closed"),
	without("a late discard leaves good copies alone", "internal/repair TestDiscardThatComesLateLeavesGoodCopiesAlone",
		"internal/engine/inspect.go", "next, damaged := first, false", "next, damaged := first, true"),
	without("a copy short of lost entries is marked", "internal/repair TestOnlyCopyOnARestoredDiskIsKept",
		job, "copied.Member) && short {", "copied.Member) && false {"),
	without("tier-2 is refused before tier-1", "bookie TestFillingDiskRefusesTier2First",
		gate, "Tier1Only && !add.Tier1", "Tier1Only"),
	without("checker: repair leaves the last fragment of an unclosed ledger alone", "test/sim TestLedger",
		share, "copied.Growing || ", ""),
	without("repair clears only the gap that it has filled", "internal/protocol TestGapThatGrowsAgainIsNotCleared",
		gap, "stored == filled && ", "stored.Member == filled.Member && "),
	without("checker: a gap ends where its member resumes", "test/sim TestLedger",
		replicator, "End = r.confirmed + 1", "End = max(1, r.confirmed)"),
}
