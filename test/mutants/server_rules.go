package main

const (
	commit  = "internal/engine/commit.go"
	state   = "internal/engine/state.go"
	service = "bookie/service.go"
	gate    = "internal/admission/admission.go"
	join    = "bookie/join.go"
)

var bookieRules = []mutant{
	without("an add is answered after the sync", "internal/engine TestAnsweredAddSurvivesPowerLoss",
		commit, "batch.Commit(pebble.Sync)", "batch.Commit(pebble.NoSync)"),
	without("an ingested table is synced", "internal/engine TestAnsweredAddSurvivesPowerLoss",
		"internal/engine/ingest.go", "t.file.Sync(), ", ""),
	without("a duplicate add waits for the sync, though Pebble shows it", "internal/engine TestRepeatIsNotAnsweredBeforeTheOriginalIsSynced",
		"internal/engine/request.go", "\tfor i := range ops {\n", "\tif s, _ := loadState(e.dir.DB, ops[0].Ledger); ops[0].Kind == Add && s.LastEntry >= 0 {\n"+
			"close(request.done)\nreturn request, nil\n}\n\tfor i := range ops {\n"),
	without("a fence is answered after the sync, also for a ledger never seen", "internal/engine TestFenceOfAnUnseenLedgerSurvivesPowerLoss",
		state, " || op.State.Fenced != durable.Fenced", ""),
	without("a ledger never seen is fenced too", "internal/engine TestFenceOfAnUnseenLedgerSurvivesPowerLoss",
		state, "s.Fenced = true", "s.Fenced = s.LastEntry >= 0"),
	without("a write-back passes the fence", "internal/engine TestWriteBackPassesTheFence",
		state, "s.Fenced && op.Kind == Add", "s.Fenced"),
	without("a recovery read fences", "bookie TestRecoveryReadFences",
		gate, "}, request.Fence", "}, false"),
	without("a fencing read waits for the fence's sync and for earlier adds", "bookie TestFencingReadWaitsForEarlierAddsAndItsSync",
		service, "engine.Do(ctx, fence)", "engine.Submit(ctx, []engine.Op{fence})"),
	without("adds and fences are serialised", "internal/engine TestAddsAndFencesInOneGroupKeepTheirOrder",
		"internal/engine/sequencer.go", "\tc.ops = append(c.ops, op)", "c.after.Fenced = c.before.Fenced\nc.ops = append(c.ops, op)"),
	without("a fence waits for its ledger's bulk commit", "internal/engine TestBulkCommitHoldsUpItsLedgerAlone",
		"internal/engine/sequencer.go", "case busy:", "case busy && op.Kind != Fence:"),
	without("a table's last bytes are written before it is synced", "internal/engine TestAnsweredAddSurvivesPowerLoss",
		"internal/directio/writer.go", "Sync() error {\n\tif err := w.drain(); err != nil {", "Sync() error {\n\tif err := w.err; err != nil {"),
	without("damage in a blob file that is rewritten does not end the process", "internal/engine TestOnlyASoundBlobFileIsRewritten",
		"internal/engine/blobguard.go", "range columns.Rows()", "range 0"),
	without("damage in an ingested table's footer does not end the process", "internal/engine TestDamagedFilesWithAnIngestedFooter",
		"internal/engine/footerguard.go", "if width <= 0 || number > uint64(t.size)", "if width = max(width, 0); number == 1<<63"),
	without("damage is an error and not absence", "internal/engine TestDamagedRunIsAnErrorAndNotAbsence",
		"internal/engine/read.go", "\t\tif err != nil {\n\t\t\treturn result, err\n\t\t}\n\t}\n", "\t}\n"),
	without("deleting an open ledger fences it first", "ledger TestDeletingAnOpenLedgerFencesItFirst",
		"ledger/delete.go", "record, err = c.recoverFrom(ctx, record, version, true)", "_ = version"),
	without("deletion leaves a durable tombstone", "internal/engine TestTombstoneOutlivesTheLedger",
		commit, "\tif c.after == c.before {", "\tif c.after.Deleted {\nreturn batch.Delete(ledgerKey(statePrefix, c.ledger), nil)\n}\n\tif c.after == c.before {"),
	without("a wiped store is a new incarnation", "bookie TestLostState",
		incarnationFile, `renewed.Cause = "the directory is empty"`, "renewed.Incarnation = record.Incarnation"),
	without("a swapped store is a new incarnation", "internal/admission TestADiskAnswersOnlyForIncarnationsOfWhichItHasLostNothing",
		incarnationFile, "stored.Incarnation == record.Incarnation && d.Commit", "d.Commit"),
	without("a rolled-back store is a new incarnation", "bookie TestLostState",
		incarnationFile, " && d.Commit >= record.CommitMark", ""),
	without("a store behind its commit mark is a new incarnation", "bookie TestLostState",
		"internal/engine/engine.go", " || mark.Commit > e.progress.commit", ""),
	without("adds for an old incarnation are refused", "bookie TestLostState",
		gate, "!g.IsCurrent(add.Incarnation)", "false"),
	without("a new incarnation does not deny old entries", "ledger TestWipedBookieCannotEndALedger",
		gate, "\tif g.holdsAllOf(request.Incarnation) {", "\tif true {"),
	without("a new incarnation does not count as fenced", "bookie TestLostState",
		gate, "if !g.holdsAllOf(request.Incarnation) {", "if false {"),
	without("a bookie does not answer for another", "ledger TestBookieAtAnothersAddressIsNotTakenForIt",
		"ledger/peer.go", "rpc.ForBookie(ctx, p.id)", "ctx"),
	without("a directory of another cluster is refused", "bookie TestDirectoryOfAnotherClusterIsRefused",
		join, "found != nil && found.Id != stored.ClusterId", "false"),
	without("a nearly full disk turns the bookie read-only", "bookie TestNearlyFullDiskTurnsReadOnlyAndBack",
		gate, "readOnly && !add.Recovery", "readOnly && false"),
	without("a read-only bookie still takes part in recovery", "bookie TestNearlyFullDiskTurnsReadOnlyAndBack",
		gate, " && !add.Recovery", ""),
	without("a read-only bookie turns back by itself", "bookie TestNearlyFullDiskTurnsReadOnlyAndBack",
		"bookie/disk.go", "return free < watermark ||", "return free < watermark || before >= level ||"),
	without("losing ZooKeeper stops neither appends nor reads", "bookie TestLosingZooKeeperStopsNeitherAppendsNorReads",
		"ledger/peer.go", "if address == \"\" || unreachable {", "if true {", "} else if address == \"\" {", "} else {"),
	without("a session's lease is renewed only by answers", "metadata/zookeeper TestSessionEndsBeforeItsNodesThoughEventsKeepComing",
		"metadata/zookeeper/dial.go", "\tmissing := ", "\tif n > 0 && len(c.prefix) == handshakePrefix {\nc.lease.grant(time.Now(), c.lease.timeout)\n}\n\tmissing := "),
	without("a bookie registers again", "bookie TestLosingZooKeeperStopsNeitherAppendsNorReads",
		"bookie/bookie.go", "b.stayRegistered(ctx, registered)", "_ = registered"),
}

var staleHead = []string{
	"c.store.Sync(ctx); err != nil {\n\t\treturn h, err\n\t}\n\th, err = c.Peek", "ctx.Err(); err != nil {\nreturn h, err\n}\nh, err = c.Peek",
}

var segmentRules = []mutant{
	without("a truncation fences nothing on the word of a stale head", "tier2 TestFencedTruncationLeavesTheOwnersTailAlone",
		"internal/catalog/catalog.go", "latest.Version != version", "latest.Version < 0"),
	without("a change is not refused on the word of a stale head", "tier2 TestStaleHeadDecidesNoChange",
		"internal/catalog/catalog.go", "case errors.Is(err, ErrNotYet):", "default:"),
	without("an owning open fences the older epoch's tail", "tier2 TestOpenAtAnEqualEpochFinishesAnInterruptedTakeover",
		"storageledger/open.go", "_, err = s.settleTail(ctx, h)", ""),
	without("an old owner cannot link a ledger", "tier2 TestOldOwnerCannotLinkALedger",
		"storageledger/rollover.go", "latest.epoch() != judged.epoch(), ", ""),
	without("a head is never read stale", "tier2 TestStaleMetadataHidesNothing",
		"internal/catalog/catalog.go", staleHead...),
	without("a write cut short is no part of the segment", "tier2 TestWriteCutShortByACrashLeavesNothing",
		"storageledger/settle.go", "= header.CompleteLength,", "= header.CompleteLength + 1,"),
	without("a write sent again is stored once", "tier2 TestPipelinedWritesSurviveTheGatewaysDeathOnce",
		"storageledger/settle.go", "end.writers.Add(header.WriterId, header.Receipt)", ""),
	without("a write cannot link a ledger past a seal", "tier2 TestWriteCannotLinkALedgerPastASealOrAConcat",
		"storageledger/rollover.go", "latest.Sealed, ", ""),
	without("a merge costs no redundancy", "tier2 TestMergeCostsNoRedundancy",
		"storageledger/merge.go", "len(info.Gaps) > 0", "len(info.Gaps) > 9"),
}

var logRules = []mutant{
	without("a log's truncation fences nothing on the word of a stale head", "tier1 TestFencedTruncationLeavesTheOwnersTailAlone",
		"internal/catalog/catalog.go", "latest.Version != version", "latest.Version < 0"),
	without("opening a log fences its tail", "tier1 TestOldOwnerChangesNothing",
		"tier1/open.go", "if h.Record.Tail != nil {", "if false {"),
	without("a log's old owner cannot link a ledger", "tier1 TestOldOwnerCannotLinkALedger",
		"tier1/tail.go", "if err := a.check(h); err != nil {", "if false {"),
	without("an abandoned stream cannot link a ledger", "tier1 TestAbandonedStreamCannotLinkALedger",
		"tier1/tail.go", "h.Record.Appenders == a.number", "true"),
	without("a log's epochs ascend across a deletion", "tier1 TestOpenCreatesOrTakesOverAtAHigherEpoch",
		"tier1/open.go", "floor + 1", "floor*0 + 1"),
}

var collectionRules = []mutant{
	without("a bookie confirms by a transaction that a ledger is gone", "tier2 TestBookieTakesNoStaleReadForADeletion",
		"bookie/collect.go", "b.ClusterID(), exists); !errors.Is(err, metadata.ErrNotFound)", "b.ClusterID(), exists); false"),
	without("collection needs the cluster's permit", "tier2 TestNothingIsCollectedWithoutTheClustersPermit",
		"internal/cluster/identity.go", "Check(PermitPath(clusterID),", "Check(IdentityPath,"),
	without("a collected ledger is never linked", "tier2 TestLedgerCollectedBeforeItIsLinkedIsNeverLinked",
		"storageledger/rollover.go", "return []metadata.Op{intents.Link(writer.Ref().ID)}, nil", "return nil, nil"),
	without("a linked ledger is never collected", "tier2 TestLedgerCollectedBeforeItIsLinkedIsNeverLinked",
		"internal/intents/collector.go", "c.condemnOrphan(ctx, id); err != nil", "c.condemnOrphan(ctx, id); false"),
	without("an intent goes after its ledgers", "tier2 TestEveryMetadataStepLeavesTheOldStateOrTheNew/Collect//Embedded",
		"internal/intents/collector.go", "errors.Join(c.delete(", "errors.Join(c.remove(ctx, path), c.delete("),
}
