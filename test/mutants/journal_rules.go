package main

const (
	journalStore  = "internal/journal/store.go"
	journalCheck  = "internal/journal/check.go"
	journalState  = "internal/journal/state.go"
	journalReplay = "internal/journal/replay.go"
	catalogFile   = "internal/catalog/catalog.go"
	attendance    = "internal/backup/attendance.go"
	reconcile     = "internal/backup/reconcile.go"

	deadClient     = "internal/journal TestWhoeverReliesOnADeadClientsChangeJournalsIt"
	wholeReplay    = "internal/journal TestReplayTakesNothingThatIsNotWhole"
	anotherGateway = "internal/backup TestChangeThatAnotherGatewayAcknowledgesIsRestored"
	laterData      = "internal/backup TestWithoutAJournalLaterDataIsNeverDroppedInSilence"
)

// journalRules keep the bookies' copy of the metadata whole, and notice a rollback.
var journalRules = []mutant{
	without("journal: a change is on two bookies before it is acknowledged", "internal/journal TestAcknowledgedChangeOutlivesAnyOneBookie",
		"internal/journal/quorum.go", "min(members, 2)", "min(members, 1)"),
	without("journal: so is every change before it", deadClient,
		"internal/journal/flush.go", "Position{request.Generation, completeBefore}",
		"Position{request.Generation, max(completeBefore, request.Entries[len(request.Entries)-1].Index+1)}"),
	without("journal: a refusal waits for what led to it", deadClient,
		journalStore, "return nil, s.afterJournal(ctx, err)", "return nil, err"),
	without("journal: a check waits for what it has checked", deadClient,
		journalStore, "return results, s.afterJournal(ctx, err)", "return results, err"),
	without("journal: a repeated change waits for the first", anotherGateway+"/seal",
		catalogFile, "return h, cluster.AwaitJournal(ctx, c.store)", "return h, nil"),
	without("journal: a repeated creation waits for the first", anotherGateway+"/create",
		catalogFile, "cmp.Or(err, cluster.AwaitJournal(ctx, c.store))", "err"),
	without("journal: a repeated deletion waits for the first", anotherGateway+"/delete",
		catalogFile, "cmp.Or(cluster.AwaitJournal(ctx, c.store), outcome)", "outcome"),
	without("journal: nothing is vouched for across a reconnection", "internal/journal TestChangeThatWasReadBeforeARollbackIsNotVouchedFor",
		journalStore, "len(ops) == 0 && before != nil", "false && before != nil"),
	without("journal: changes do not pile up while it is away", "internal/journal TestReadsGoOnAndChangesDoNotPileUpWithoutAQuorum",
		journalStore, "s.stalled.Load() &&", "false &&"),
	without("journal: a member's new disk gets a snapshot", "internal/journal TestJournalOutlivesEachDiskInTurn",
		"internal/journal/keeper.go", " || !slices.Equal(members, membersOf(journal.Members))", ""),
	without("journal: the format waits for every bookie", "internal/journal TestFormatMovesUpOnceEveryBookieAllowsIt",
		"internal/journal/format.go", "record.MaxFormat < cluster.Format2", "false"),

	without("rollback: a reconnection ends a check", "internal/journal TestRollbackOfOneSealHaltsEveryServer",
		journalCheck, "checked != nil && !isClosed(*checked)", "checked != nil"),
	without("rollback: an answer over a new connection is not used", "internal/journal TestAnswerFromANewConnectionIsCheckedBeforeItIsUsed",
		journalStore, "err := read(ctx, path); !isClosed(checked)", "err := read(ctx, path); checked != nil"),
	without("rollback: metadata behind a bookie halts", "internal/journal TestRollbackPastGenerationsThatAreDroppedIsNoticed",
		journalState, "case last.Before(held.Position):", "case false:"),
	without("rollback: another change at a bookie's position halts", "internal/journal TestCommitsThatRacedARollbackDoNotHideIt",
		journalState, "case rival >= 0 &&", "case rival < -1 &&"),
	without("rollback: a check needs enough members", "internal/journal TestMemberThatMissedTheChangeDoesNotServeAlone",
		journalCheck, "len(members)-ackQuorum(len(members))+1", "1"),
	without("rollback: a member on a new disk is no witness", "internal/journal TestMemberOnANewDiskIsNoWitness",
		journalCheck, "isWitness(members, answer.from, answer.value)", "true"),
	without("rollback: a bookie refuses another change at a position", "internal/journal TestNothingIsAcknowledgedOnTopOfARollbackThatWentUnnoticed",
		"bookie/journal.go", "return nil, journal.ErrPositionTaken", "err = nil"),
	without("rollback: an empty directory makes no cluster beside halted bookies", "internal/journal TestWipeHaltsEveryServer",
		join, "len(halted) > 0", "len(halted) < 0"),
	without("rollback: embedded metadata needs its mark", "metadata/embedded TestStoreWithoutItsMarkIsRefused",
		"metadata/embedded/embedded.go", "found == nil && commit == 0 && neverMarked", "found == nil"),

	without("restore: a snapshot counts only with its end", wholeReplay,
		journalReplay, " || parts[len(parts)-1].SnapshotEnd == nil", ""),
	without("restore: a snapshot counts only with the changes made during it", wholeReplay,
		journalReplay, "replayed.End.Before(PositionOf(parts[len(parts)-1].SnapshotEnd))", "false"),
	without("restore: of two changes at a position, the later counts", wholeReplay,
		journalReplay, "cmp.Compare(a.entry.UnixMs, b.entry.UnixMs)", "0"),
	without("restore: it does without one bookie, and not two", "internal/backup TestTwoAbsentBookiesMustBeNamed",
		attendance, "len(a.absent())+len(a.forgetful()) <= 1", "true"),
	without("restore: metadata that is newer than the journal is kept", "internal/backup TestSurvivorKeepsMetadataThatIsNewerThanItsJournal",
		"internal/backup/source.go", "err != nil || stored.inPlace", "err != nil"),
	without("restore: a file undoes nothing that the journal has", "internal/backup TestFileUndoesNothingThatTheJournalHas",
		"internal/backup/source.go", "if present.hasEveryChange() {", "if r.File == nil {", "r.File == nil || r.File.Taken.Before(present.replayed.Ended)", "r.File == nil"),
	without("restore: nothing is freed until it is confirmed", "internal/backup TestNothingIsFreedUntilTheRestoreIsConfirmed",
		"internal/backup/write.go", "cluster.PermitPath(r.clusterID)", `"/nothing"`),
	without("restore: without a journal, later data is refused", laterData,
		reconcile, "len(findings) > 0 && !r.AcceptLoss", "false"),
	without("restore: without a journal, every handle and epoch ends", "internal/backup TestWithoutAJournalNothingFromBeforeIsUsedAgain",
		"storageledger/open.go", "h.Restoration.GetEra()", "0"),
	without("restore: without a journal, unknown ledgers are kept", "internal/backup TestLedgersThatAFileLacksAreKept",
		"internal/cluster/ids.go", "ledgerID >= record.Era ||", "true ||"),
	without("backup: a change meanwhile leaves an image", "internal/cut TestCutIsOneMomentWhateverChangesDuringIt/Embedded",
		"internal/cut/cut.go", "seen.open && err == nil", "false"),
}
