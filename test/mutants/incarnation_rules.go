package main

const (
	returningDisks  = "test/sim TestReturningDisks"
	salvageSim      = "test/sim TestSalvage"
	incarnationFile = "internal/admission/incarnation.go"
	salvageFile     = "internal/protocol/salvage.go"
	segmentSalvage  = "tier2 TestASalvageThatEndsBeforeTheStartOffsetHidesNoNewWriteAndEndsTheOwner"
	logSalvage      = "tier1 TestASalvageThatEndsBeforeTheTruncationPointHidesNoNewRecordAndEndsTheOwner"
	sameWrite       = "tier2 TestOnlyTheSameWriteIsADuplicate"
)

var incarnationRules = []mutant{
	without("checker: a disk that returns takes no add for its old incarnation", returningDisks,
		gate, "!g.IsCurrent(add.Incarnation)", "!g.holdsAllOf(add.Incarnation)"),
	without("checker: a disk that returns answers for its old incarnation", returningDisks,
		gate, "slices.Contains(g.Former, incarnation)", "slices.Contains(g.Former, 0)"),
	without("checker: a disk that returns behind its mark denies nothing", returningDisks,
		incarnationFile, " && d.Commit >= retired.CommitMark", ""),
	without("checker: a retired incarnation's mark is kept", returningDisks,
		"internal/cluster/bookies.go", "record.CommitMark != 0 {", "false {"),
	without("checker: a salvage ends a ledger only where no survivor has the entry", salvageSim,
		salvageFile, "Ack: 1}", "Ack: r.quorum.Ack}"),
	without("checker: a salvage takes no confirmed entry on trust", salvageSim,
		recoveryRead, "r.start = r.snapshot.FirstEntry", ""),
	without("incarnation: a bookie that registers again checks its record", "bookie TestABookieWhoseRecordWasRewrittenMakesItTrueAgain",
		"bookie/registration.go", "own.record.Address != b.config.Address", "false"),
	without("incarnation: one that two directories have shared keeps no mark", "bookie TestABookieWhoseRecordWasRewrittenMakesItTrueAgain",
		"bookie/registration.go", "own.record.CommitMark = 0", ""),
	without("salvage: the missing bookies' incarnations are retired", segmentSalvage,
		"ledger/salvage.go", "return true", "return false"),
	without("salvage: a segment's owner is ended", segmentSalvage,
		"storageledger/salvage.go", "h, _, err = s.claim(ctx, h.Name, h.id, OpenOptions{})", "h, err = measured, nil"),
	without("salvage: a log's owner is ended", logSalvage,
		"tier1/salvage.go", "h.Record.Epoch+1, nil", "h.Record.Epoch, nil"),
	without("salvage: a segment does not end before its start", segmentSalvage,
		"storageledger/settle.go", "h.chainEnd() < h.StartOffset", "false"),
	without("salvage: a log does not end before its start", logSalvage,
		"tier1/head.go", "chainEnd(h) < h.Record.FirstAddress", "false"),
	without("repeat: a duplicate write has the same bytes", sameWrite,
		"storageledger/appender.go", " || receipt.Digest != 0 && receipt.Digest != r.digest", ""),
	without("repeat: a duplicate write has the same offset", sameWrite,
		"storageledger/appender.go", "return *r.Offset == receipt.Offset", "return true"),
	without("repeat: a repeated change asks for the same", "tier2 TestOnlyTheSameChangeIsARepeat",
		"internal/receipts/changes.go", "return Reused", "return Duplicate"),
	without("a session's lease counts what the leader has heard", "metadata/zookeeper TestALeaseCountsOnlyRequestsThatTheLeaderHasHeardOf",
		"metadata/zookeeper/lease.go", ">= l.timeout/4", ">= 0"),
}
