package main

const (
	catalogFile   = "internal/chain/catalog/catalog.go"
	catalogUpdate = "internal/chain/catalog/update.go"
	catalogCreate = "internal/chain/catalog/create.go"
	catalogNames  = "internal/chain/catalog/names.go"
	tailStart     = "internal/chain/lifecycle/start.go"
	tailEnd       = "internal/chain/lifecycle/end.go"
	segmentOpen   = "storageledger/open.go"
	logOpen       = "internal/gateway/logs/open.go"
	logAppender   = "internal/gateway/logs/appender.go"
)

// These edits serve two mutants each: one with a test of its own, and one for the simulation or the other tier.
var (
	noBarrier = []string{
		"c.store.Sync(ctx); err != nil {\n\t\treturn Head[R]{}, err\n\t}\n\th, err := c.Peek",
		"ctx.Err(); err != nil {\nreturn Head[R]{}, err\n}\nh, err := c.Peek",
	}
	noCheckLatest     = []string{"latest.Version != h.Version", "latest.Version < 0"}
	noJournalWait     = []string{"return h, reads.AwaitJournal(ctx)", "_ = reads\nreturn h, nil"}
	noSegmentFence    = []string{"_, _, err = s.chains.FenceTail(ctx, h)", ""}
	noEpochCheck      = []string{"epochOf(latest) != t.epoch || ", ""}
	noReceiptReplay   = []string{"table.Add(header.WriterId, header.Receipt)", ""}
	noLogFence        = []string{"if h.Record.Tail != nil {", "if false {"}
	noAppenderCheck   = []string{"h.Record.Appenders != a.number", "false"}
	noIntentCheck     = []string{"c.giveUpOrphan(ctx, id)\n\t\tif err != nil", "c.giveUpOrphan(ctx, id)\n\t\tif false"}
	noBaseAtTheStart  = []string{"extended.End() < extended.Start", "false"}
	noFormatOfLinks   = []string{"chain.Format(c.Links, c.Tail)", "0"}
	noEpochForSalvage = []string{"h, err = nextEpoch(h)", "err = nil"}
)

// chainRules are the rules that segments and logs keep.
var chainRules = []mutant{
	without("a truncation fences nothing on the word of a stale head", "tier2 TestFencedTruncationLeavesTheOwnersTailAlone",
		catalogFile, noCheckLatest...),
	without("a log's truncation fences nothing on the word of a stale head", "tier1 TestFencedTruncationLeavesTheOwnersTailAlone",
		catalogFile, noCheckLatest...),
	without("a change is not refused on the word of a stale head", "tier2 TestStaleHeadDecidesNoChange",
		catalogUpdate, "return h, errors.Is(err, ErrNotYet), err", "return h, true, err"),
	without("a head is never read stale", "tier2 TestStaleMetadataHidesNothing", catalogFile, noBarrier...),
	without("an owning open fences the older epoch's tail", "tier2 TestOpenAtAnEqualEpochFinishesAnInterruptedTakeover",
		segmentOpen, noSegmentFence...),
	without("an old owner cannot link a ledger", "tier2 TestOldOwnerCannotLinkALedger", "storageledger/rollover.go", noEpochCheck...),
	without("a write cut short is no part of the segment", "tier2 TestWriteCutShortByACrashLeavesNothing",
		"storageledger/headers.go", "= last.CompleteLength", "= last.CompleteLength + 1"),
	without("a write sent again is stored once", "tier2 TestPipelinedWritesSurviveTheGatewaysDeathOnce",
		"storageledger/headers.go", noReceiptReplay...),
	without("a write cannot link a ledger past a seal", "tier2 TestWriteCannotLinkALedgerPastASealOrAConcat",
		"storageledger/rollover.go", " || latest.Record.Sealed", ""),
	without("a write cannot link a ledger past a concat", "tier2 TestWriteCannotLinkALedgerPastASealOrAConcat",
		tailStart, " || current.End() != t.Base", ""),
	without("a merge costs no redundancy", "tier2 TestMergeCostsNoRedundancy",
		"storageledger/merge.go", "len(info.Gaps) > 0", "len(info.Gaps) > 9"),

	without("opening a log fences its tail", "tier1 TestOldOwnerChangesNothing", logOpen, noLogFence...),
	without("a log's old owner cannot link a ledger", "tier1 TestOldOwnerCannotLinkALedger",
		tailStart, "err := options.MayLink(latest); err != nil", "err := options.MayLink(latest); false"),
	without("an abandoned stream cannot link a ledger", "tier1 TestAbandonedStreamCannotLinkALedger", logAppender, noAppenderCheck...),
	without("a log's epochs ascend across a deletion", "tier1 TestOpenCreatesOrTakesOverAtAHigherEpoch", logOpen, "floor + 1", "floor*0 + 1"),

	without("a collected ledger is never linked", "tier2 TestLedgerCollectedBeforeItIsLinkedIsNeverLinked",
		tailStart, "return []metadata.Op{intents.Link(writer.Ref().ID)}, nil", "return nil, nil"),
	without("a linked ledger is never collected", "tier2 TestLedgerCollectedBeforeItIsLinkedIsNeverLinked",
		"internal/chain/intents/collector.go", noIntentCheck...),
	without("an intent goes after its ledgers", "tier2 TestEveryMetadataStepLeavesTheOldStateOrTheNew/Collect//Embedded",
		"internal/chain/intents/collector.go", "deleteErr := c.delete(", "_ = c.remove(ctx, path)\ndeleteErr := c.delete("),

	without("audit: a missing head counts only if its name stays", "internal/repair/damage TestADeletionAfterTheNameWasReadIsNoDamage",
		"internal/chain/nameindex/damage.go", "return indexed == id, err", "return indexed == id || true, err"),
	without("audit: the walk goes on past a damaged index page", "internal/repair/damage TestADamagedIndexPageCutsOffOnlyItsOwnNames",
		"internal/chain/nameindex/damage.go", "case len(pages) == 0:", "case true:"),

	without("identity: readers are cached by it", "tier2 TestCachedReaderIsNotUsedForAnotherLedgerWithItsID",
		"internal/chain/tails/readers.go",
		"closed.Get(ledger)", "closed.Get(ledgerref.Ref{ID: ledger.ID})", "Add(ledger,", "Add(ledgerref.Ref{ID: ledger.ID},"),
	without("identity: readers of tails are cached by it", "tier2 TestHeldTailDoesNotSpeakForAnotherLedgerWithItsID",
		"internal/chain/tails/readers.go", "Get(tail)", "Get(ledgerref.Ref{ID: tail.ID})", "Add(tail,", "Add(ledgerref.Ref{ID: tail.ID},",
		"Add(writer.Ref(),", "Add(ledgerref.Ref{ID: writer.Ref().ID},"),
	without("followers: a batch is kept under its ledger and its offset", "tier2 TestFollowerGoesOnThroughEveryChange",
		"internal/chain/lifecycle/followers.go", "batchKey{at.Ledger, at.Offset}", "batchKey{offset: at.Offset}"),
	without("followers: a shared batch ends with the follower's own range", "tier2 TestFollowersOfDifferentRangesShareABatch",
		"internal/chain/lifecycle/cursor.go", "batch = chains.prefix(batch, at.Remaining)", ""),
	without("reads: a cached reader of a tail is told how far it may read", "tier2 TestFollowerSeesAnIdleWritersLastByteWithoutFencing/Embedded",
		"internal/chain/tails/readers.go", "reader.Advance(state.LastEntry)", ""),
	without("reads: the cursor moves only past what is sent", "internal/gateway TestStuckReadsHoldOneFrameEachAndGoOnLater",
		"internal/gateway/reads.go", "r.most = taken", "r.cursor.Take(pieces)"),
	without("identity: tails are held by it", "tier2 TestHeldTailDoesNotSpeakForAnotherLedgerWithItsID",
		"internal/chain/tails/held.go",
		"t.held[writer.Ref()] = h", "t.held[ledgerref.Ref{ID: writer.Ref().ID}] = h",
		"ledgerref.In(ledger)", "ledgerref.Ref{ID: ledger.GetLedgerId()}"),
	without("identity: pages are told apart by it", "internal/chain TestPageIsNotTakenForAnotherWithItsID",
		"internal/chain/chain.go", "page.GetPageId(), page.GetIdentity()", "page.GetPageId(), 0"),
	without("identity: a segment's head that names one has format 2", "tier2 TestHeadHasFormat2OnceItNamesAnIdentity",
		"storageledger/head.go", noFormatOfLinks...),
	without("identity: a log's head that names one has format 2", "tier1 TestHeadHasFormat2OnceItNamesAnIdentity",
		"internal/gateway/logs/head.go", noFormatOfLinks...),

	without("salvage: a segment's owner is ended", "tier2 TestASalvageThatEndsBeforeTheStartOffsetHidesNoNewWriteAndEndsTheOwner",
		"internal/chain/lifecycle/salvage.go", noEpochForSalvage...),
	without("salvage: a log's owner is ended", "tier1 TestASalvageThatEndsBeforeTheTruncationPointHidesNoNewRecordAndEndsTheOwner",
		"internal/chain/lifecycle/salvage.go", noEpochForSalvage...),
	without("salvage: a segment does not end before its start", "tier2 TestASalvageThatEndsBeforeTheStartOffsetHidesNoNewWriteAndEndsTheOwner",
		tailEnd, noBaseAtTheStart...),
	without("salvage: a log does not end before its start", "tier1 TestASalvageThatEndsBeforeTheTruncationPointHidesNoNewRecordAndEndsTheOwner",
		tailEnd, noBaseAtTheStart...),

	without("repeat: a duplicate write has the same bytes", "tier2 TestOnlyTheSameWriteIsADuplicate",
		"storageledger/appender.go", "receipt.Digest != 0 && receipt.Digest != r.digest()", "false"),
	without("repeat: a duplicate write has the same offset", "tier2 TestOnlyTheSameWriteIsADuplicate",
		"storageledger/appender.go", "return *r.Offset == receipt.Offset", "return true"),
	without("repeat: a repeated change asks for the same", "tier2 TestOnlyTheSameChangeIsARepeat",
		"internal/chain/receipts/changes.go", "return Reused", "return Duplicate"),

	without("journal: a repeated change waits for the first", "internal/backup TestChangeThatAnotherGatewayAcknowledgesIsRestored/seal",
		catalogUpdate, noJournalWait...),
	without("journal: a repeated creation waits for the first", "internal/backup TestChangeThatAnotherGatewayAcknowledgesIsRestored/create",
		catalogCreate, "journalErr := reads.AwaitJournal(ctx)", "_ = reads\nvar journalErr error"),
	without("journal: a repeated deletion waits for the first", "internal/backup TestChangeThatAnotherGatewayAcknowledgesIsRestored/delete",
		catalogNames, "if err := reads.AwaitJournal(ctx); err != nil", "if err := ctx.Err(); err != nil"),
	without("restore: without a journal, every handle and epoch ends", "internal/backup TestWithoutAJournalNothingFromBeforeIsUsedAgain",
		segmentOpen, "h.Record.Restoration.GetEra()", "0"),

	without("checker: an unchanged head waits for the journal", "test/sim TestSegmentThroughRestores -restore-seeds=300",
		catalogUpdate, noJournalWait...),
	without("checker: a takeover fences the tail", "test/sim TestSegment -tier-seeds=3000", segmentOpen, noSegmentFence...),
	without("checker: an old owner links no ledger", "test/sim TestSegment -tier-seeds=3000", "storageledger/rollover.go", noEpochCheck...),
	without("checker: an epoch has one owner", "test/sim TestSegment -tier-seeds=3000",
		segmentOpen, "options.Epoch == 0 && bytes.Equal(token,", "epoch == current || bytes.Equal(token,"),
	without("checker: a write is atomic", "test/sim TestSegment -tier-seeds=3000",
		"storageledger/headers.go", "= last.CompleteLength", "= last.CompleteLength + 4*int64(1-min(1, len(last.WriterId)))"),
	without("a page that was unlinked meanwhile is no damage", "tier2 TestChainPageThatIsUnlinkedDuringAnEditIsNoDamage",
		catalogFile, "cmp.Or(c.CheckLatest(ctx, h), err)", "cmp.Or(err)"),
	without("checker: a write that is sent again is stored once", "test/sim TestSegment -tier-seeds=3000",
		"storageledger/headers.go", noReceiptReplay...),
	without("checker: a head is never read stale", "test/sim TestSegment -tier-seeds=3000", catalogFile, noBarrier...),
	without("checker: a linked ledger is never collected", "test/sim TestSegment -tier-seeds=3000",
		"internal/chain/intents/collector.go", noIntentCheck...),
	without("checker: opening a log fences its tail", "test/sim TestLog -tier-seeds=3000", logOpen, noLogFence...),
	without("checker: an abandoned stream adds no record", "test/sim TestLog -tier-seeds=3000", logAppender, noAppenderCheck...),
}
