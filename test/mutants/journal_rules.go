package main

const (
	journalStore    = "internal/journal/store.go"
	journalCheck    = "internal/journal/check.go"
	journalState    = "internal/journal/state.go"
	journalReplay   = "internal/journal/replay.go"
	journalEnsemble = "internal/journal/ensemble.go"
	catalogFile     = "internal/catalog/catalog.go"
	attendance      = "internal/backup/attendance.go"
	reconcile       = "internal/backup/reconcile.go"

	deadClient     = "internal/journal TestWhoeverReliesOnADeadClientsChangeJournalsIt"
	wholeReplay    = "internal/journal TestReplayTakesNothingThatIsNotWhole"
	anotherGateway = "internal/backup TestChangeThatAnotherGatewayAcknowledgesIsRestored"
	laterData      = "internal/backup TestWithoutAJournalLaterDataIsNeverDroppedInSilence"
)

// journalRules keep the bookies' copy of the metadata whole, and notice a rollback.
var journalRules = []mutant{
	without("journal: a change is on two bookies before it is acknowledged", "internal/journal TestAcknowledgedChangeOutlivesAnyOneBookie",
		journalEnsemble, "min(len(e.members), 2)", "min(len(e.members), 1)"),
	without("journal: so is every change before it", deadClient,
		"internal/journal/flush.go", "Position{request.Generation, completeBefore}",
		"Position{request.Generation, max(completeBefore, request.Entries[len(request.Entries)-1].Index+1)}"),
	without("journal: a refusal waits for what led to it", deadClient,
		journalStore, "return nil, s.afterJournal(ctx, err)", "return nil, err"),
	without("journal: a check waits for what it has checked", deadClient,
		journalStore, "return results, s.afterJournal(ctx, err)", "return results, err"),
	without("journal: a repeated change waits for the first", anotherGateway+"/seal",
		catalogFile, "return h, reads.AwaitJournal(ctx)", "_ = reads\nreturn h, nil"),
	without("journal: a repeated creation waits for the first", anotherGateway+"/create",
		catalogFile, "return h, cmp.Or(err, reads.AwaitJournal(ctx))", "_ = reads\nreturn h, err"),
	without("journal: a repeated deletion waits for the first", anotherGateway+"/delete",
		catalogFile, "cmp.Or(reads.AwaitJournal(ctx), outcome)", "outcome"),
	without("journal: nothing is vouched for across a reconnection", "internal/journal TestChangeThatWasReadBeforeARollbackIsNotVouchedFor",
		"internal/cluster/reads.go", "r.replaced, r.err = store.Checked(ctx)", "_, r.err = store.Checked(ctx)"),
	without("journal: changes do not pile up while it is away", "internal/journal TestReadsGoOnAndChangesDoNotPileUpWithoutAQuorum",
		journalStore, "if s.stalled.Load() {", "if false {"),
	without("journal: a member's new disk gets a snapshot", "internal/journal TestJournalOutlivesEachDiskInTurn",
		"internal/journal/keeper.go", " || !bookies.equal(ensembleOf(journal))", ""),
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
		journalEnsemble, "members < e.ackQuorum() &&", "members <= e.ackQuorum() &&"),
	without("rollback: a check needs one who stood in for the members", "internal/journal TestMembersThatTheStandbysStoodInForDoNotServeAlone",
		journalEnsemble, "members+standbys < e.standbyQuorum()", "members+standbys <= e.standbyQuorum()"),
	without("rollback: a directory that is ahead of its record keeps its incarnation", "internal/journal TestDiskThatWasReplacedKeepsItsIncarnationOnOlderMetadata",
		incarnationFile, "stored.ReplacedIncarnation == record.Incarnation", "false"),
	without("rollback: a member on a new disk is no witness", "internal/journal TestMemberOnANewDiskIsNoWitness",
		journalEnsemble, " || description.Incarnation != b.Incarnation", ""),
	without("rollback: a bookie refuses another change at a position", "internal/journal TestNothingIsAcknowledgedOnTopOfARollbackThatWentUnnoticed",
		"bookie/journal.go", "return nil, journal.ErrPositionTaken", "err = nil"),
	without("rollback: an empty directory makes no cluster beside halted bookies", "internal/journal TestWipeHaltsEveryServer",
		join, "len(halted) > 0", "len(halted) < 0"),
	without("rollback: embedded metadata needs its mark", "metadata/embedded TestStoreWithoutItsMarkIsRefused",
		"metadata/embedded/embedded.go", "found == nil && commit == 0 && neverMarked", "found == nil"),

	without("journal: a listing of the markers has no gap", "internal/journal TestMarkersThatAreDeletedDuringAListingAreNoRollback",
		"internal/journal/markers.go", "len(listed) > 0 && listed[0].Index > 0", "false"),
	without("restore: a snapshot counts only with its end", wholeReplay,
		journalReplay, " || parts[len(parts)-1].entry.SnapshotEnd == nil", ""),
	without("restore: a snapshot counts only with the changes made during it", wholeReplay,
		journalReplay, "replayed.End.Before(PositionOf(parts[len(parts)-1].entry.SnapshotEnd))", "false"),
	without("restore: of two histories, the one that went on the longest counts", wholeReplay,
		journalReplay, "cmp.Compare(a.wentOnUntil, b.wentOnUntil)", "cmp.Compare(a.entry.UnixMs, b.entry.UnixMs)"),
	without("restore: nothing counts that is built on an undone change", wholeReplay,
		journalReplay, " && v.entry.PreviousToken == last.Token", ""),
	without("journal: a bookie vouches only for what leads up to an entry", "internal/journal TestProgressVouchesOnlyForWhatLeadsUpToAnEntry",
		"internal/journal/progress.go", " && (p.last == 0 || next.previous == p.last)", ""),
	without("restore: a rival that cannot have been acknowledged loses", "internal/journal TestUndoneChangeOnAMemberAndAStandbyDoesNotHideItsRival",
		journalReplay, "slices.ContainsFunc(rivals, mayBeAcknowledged)", "false"),
	without("restore: an empty generation does not vouch for the one before", "internal/journal TestEmptyGenerationDoesNotVouchForTheOneBefore",
		journalReplay, "(covered || replayed.End.Generation == generation)", "true"),
	without("restore: a contested history is not complete", wholeReplay,
		journalReplay, "certain && !contested", "certain || contested"),
	without("restore: a bookie owns up to a generation that it has dropped", "internal/journal TestBookieThatHasDroppedAGenerationDoesNotCallItEmpty",
		"bookie/journal_service.go", "dropped && !part.Snapshot", "dropped && false"),
	without("journal: a change is not linked to what an earlier connection showed", "internal/journal TestCommitThatARollbackOvertakesIsNotLinkedToWhatItUndid",
		journalStore, "case isClosed(checked):", "case false:"),
	without("restore: a store that ends later than the journal is preferred", "internal/backup TestRolledBackStoreIsPreferredToAJournalThatEndsEarlier",
		"internal/backup/source.go", "newest.end.Before(replayed.End)", "true"),
	without("restore: a change from before it is refused afterwards", "internal/backup TestChangeFromBeforeARestoreIsRefusedAfterIt",
		"bookie/journal_service.go", "request.Generation < b.identity.Era", "false"),
	without("restore: it is complete only if the bookies cover the journal", "internal/backup TestLoneBookieThatHasLostStateVouchesForNothing",
		attendance, " || !a.replayed.Complete", ""),
	without("restore: metadata that is newer than the journal is kept", "internal/backup TestSurvivorKeepsMetadataThatIsNewerThanItsJournal",
		"internal/backup/source.go", "stored.inPlace = err == nil;", "stored.inPlace = false;"),
	without("restore: a file undoes nothing that the journal has", "internal/backup TestFileUndoesNothingThatTheJournalHas",
		"internal/backup/source.go", "if present.hasEveryChange() {", "if r.File == nil {", " && !r.File.Taken.Before(newest.ended)", ""),
	without("restore: nothing is freed until it is confirmed", "internal/backup TestNothingIsFreedUntilTheRestoreIsConfirmed",
		"internal/backup/write.go", "cluster.PermitPath(r.clusterID)", `"/nothing"`),
	without("restore: without a journal, later data is refused", laterData,
		reconcile, "len(findings) > 0 && !r.AcceptLoss", "false"),
	without("restore: without a journal, every handle and epoch ends", "internal/backup TestWithoutAJournalNothingFromBeforeIsUsedAgain",
		"storageledger/open.go", "h.Restoration.GetEra()", "0"),
	without("restore: at format 1 it fences open ledgers", "internal/backup TestAtFormat1LedgersOfProgramsAreFencedAndKept",
		"internal/backup/format1/census.go", "record.State == protocol.Closed ||", "true ||"),
	without("restore: at format 1 a bookie that it did not ask frees nothing", "internal/backup TestAtFormat1BookieThatWasNotAskedKeepsItsLedgersForTheNextRestore",
		"internal/cluster/ids.go", "ledgerID >= record.Era ||", "true ||"),
	without("backup: a change meanwhile leaves an image", "internal/cut TestCutIsOneMomentWhateverChangesDuringIt/Embedded",
		"internal/cut/cut.go", "seen.open && err == nil", "false"),
}
