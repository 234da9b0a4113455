package main

const (
	anotherIdentity = "internal/engine TestRequestForAnotherIdentityIsRefusedAndChangesNothing"
	reusedIDSim     = "test/sim TestReusedID"
	freedOnRecord   = "bookie TestLedgerIsFreedOnlyOnARecordOfItsOwnDeletion"
	earlierLedger   = "ledger TestClientsOfAnEarlierLedgerLeaveTheNextWithItsIDAlone"
	notJournalled   = "ledger TestNothingIsConfirmedOrFreedOnARecordThatMayNotBeJournalled"
	chainedLedgers  = "ledger TestLedgersOfChainsAreNeitherDeletedNorTrimmed"

	repeats   = "internal/engine/repeats.go"
	collect   = "bookie/collect.go"
	chained   = "ledger/chained.go"
	chainFile = "internal/chain/chain.go"
	deletions = "internal/deletions/deletions.go"
)

// identityRules keep a metadata store that has gone back in time from doing harm.
var identityRules = []mutant{
	without("memory: a bookie in the process that timed out stores what was sent", "internal/shortcut TestBookieThatTimedOutStoresWhatWasSent",
		"internal/protocol/arenas.go", "(*as)[0].drops == drops", "true"),
	without("memory: an ended writer's memory is not used again", "internal/shortcut TestBookieStoresWhatAnEndedWriterSent",
		writer, "w.done, w.err = true, err", "w.done, w.err = true, err\nw.arenas.release(w.replicator.next(), w.replicator.drops)"),

	without("checker: identity: a bookie changes nothing for another ledger", reusedIDSim,
		state, "err := s.CheckIdentity(op.Identity); err != nil", "err := s.CheckIdentity(op.Identity); false"),
	without("checker: identity: a bookie shows nothing of another ledger", reusedIDSim,
		state, "err := s.CheckIdentity(identity)", "var err error"),
	without("checker: identity: a ledger of format 1 matches no other", reusedIDSim,
		state, "&& *s != unseen", "&& s.Identity != 0"),
	without("checker: identity: a mismatch is not stored", reusedIDSim,
		gate, "return bookiev1.AddResult_ADD_RESULT_OTHER_LEDGER", "return bookiev1.AddResult_ADD_RESULT_STORED"),
	without("identity: a request of format 1 matches no other ledger", anotherIdentity,
		state, "&& *s != unseen", "&& *s != unseen && identity != 0"),
	without("identity: a tombstone keeps it", anotherIdentity,
		"internal/engine/keys.go", "if s.Identity != 0 {", "if s.Identity != 0 && !s.Deleted {"),
	without("identity: a mismatch is not absent", anotherIdentity,
		"internal/engine/read.go", "state.CheckRead(q.Identity)", "state.CheckRead(state.Identity)"),
	without("identity: runs without a state are of format 1", "internal/engine TestRunsWithoutAStateAreOfFormat1",
		state, "state == unseen && identity != 0", "false"),
	without("identity: it is durable before a table is ingested", "internal/engine TestIdentityIsDurableBeforeATableIsIngested",
		commit, `c.table != "" || e.Format()`, "e.Format()"),
	without("identity: the first one moves the store to format 2", "internal/engine TestStoreHasFormat2FromItsFirstIdentityOn",
		commit, " || e.Format() < cluster.Format2", ""),
	without("identity: a mismatch is not fenced", "ledger TestReusedIDOnTheSameBookieIsNeitherWrittenReadNorRecovered",
		service, "codes.AlreadyExists", "codes.FailedPrecondition"),
	without("identity: none is given at format 1", "ledger TestIdentitiesBeginWhenTheClusterMovesToFormat2",
		"ledger/create.go", "format >= cluster.Format2", "format > 0"),
	without("identity: a client notices format 2", "ledger TestIdentitiesBeginWhenTheClusterMovesToFormat2",
		"ledger/client.go", "format >= cluster.Format2", "format > 0"),
	without("identity: a create takes no other's record for its own", "ledger TestCreateDoesNotTakeAnothersRecordForItsOwn",
		"ledger/create.go", "c.checkCreated(ctx, record)", "nil"),
	without("identity: a writer does not overwrite another ledger's record", earlierLedger,
		"internal/cluster/ledgers.go", " && stored.Identity == record.Identity", ""),
	without("identity: a reader does not follow another ledger's record", earlierLedger,
		"ledger/reader.go", "r.ledger.Pin(ctx)", "ctx"),
	without("identity: a chain's call reaches no other ledger", earlierLedger,
		"ledger/info.go", "pinned && wanted != ledgerref.Of(record)", "pinned && wanted.ID != id"),
	without("identity: repair copies from no other ledger", "internal/repair TestRepairCopiesNothingFromALedgerThatHasTakenTheID",
		"internal/repair/copy.go", "j.pin(ctx)", "ctx"),
	without("identity: readers are cached by it", "tier2 TestCachedReaderIsNotUsedForAnotherLedgerWithItsID",
		"internal/tails/readers.go", "Get(ledger)", "Get(ledgerref.Ref{ID: ledger.ID})", "Add(ledger,", "Add(ledgerref.Ref{ID: ledger.ID},"),
	without("identity: tails are held by it", "tier2 TestHeldTailDoesNotSpeakForAnotherLedgerWithItsID",
		"internal/tails/tails.go", "t.held[ledger] = h", "t.held[ledgerref.Ref{ID: ledger.ID}] = h", "ledgerref.In(ledger)", "ledgerref.Ref{ID: ledger.GetLedgerId()}"),
	without("identity: pages are told apart by it", "internal/chain TestPageIsNotTakenForAnotherWithItsID",
		chainFile, "page.GetPageId(), page.GetIdentity()", "page.GetPageId(), 0"),
	without("identity: a segment's head that names one has format 2", "tier2 TestHeadHasFormat2OnceItNamesAnIdentity",
		"storageledger/head.go", "chain.Format(h.Chain, h.Tail)", "0"),
	without("identity: a log's head that names one has format 2", "tier1 TestHeadHasFormat2OnceItNamesAnIdentity",
		"tier1/tail.go", "max(h.Record.FormatVersion, chain", "min(h.Record.FormatVersion, chain"),

	without("repeat: it must be the stored entry", "internal/engine TestRepeatIsAcknowledgedOnlyIfItIsTheStoredEntry",
		repeats, "if late == 0 {", "if late >= 0 {"),
	without("repeat: it must be the entry earlier in its group", "internal/engine TestConflictWithinAGroupRefusesThatOpAlone",
		repeats, "c.byID[entries[i].ID] = entries[i].Raw", "_ = i"),

	without("deletion: a missing record frees no ledger with an identity", freedOnRecord,
		collect, "missing && state.Identity == 0", "missing"),
	without("deletion: another ledger's deletion frees nothing", freedOnRecord,
		collect, " || record.Identity != deletion.Identity", ""),
	without("deletion: another ledger's trim frees nothing", freedOnRecord,
		collect, "missing || record.Identity != state.Identity", "missing"),
	without("deletion: it leaves a record", "internal/deletions TestRecordStaysUntilEveryBookieHasFreedItsCopy",
		"ledger/delete.go", "record.Identity != 0", "false"),
	without("deletion: its record waits for a bookie that is down", "internal/deletions TestRecordStaysUntilEveryBookieHasFreedItsCopy",
		deletions, "b.Mode == cluster.Decommissioned", "b.Registration == nil"),
	without("deletion: every bookie has a tombstone before its record goes", "internal/deletions TestCopyThatArrivesAfterTheRecordIsGoneIsRefused",
		deletions, "r.tell(ctx, b, requests)", "r.tell(ctx, b, nil)"),
	without("deletion: the sweep leaves the journal alone", "bookie TestJournalsLedgersAreNeitherSweptNorListed",
		collect, " || held.Ledger >= firstJournalLedger", ""),
	without("deletion: a chain's ledger is refused", chainedLedgers,
		chained, "tagged && record.Chained", "false"),
	without("deletion: a chain's ledger of format 1 is refused, also after a concat", chainedLedgers,
		chained, "header.Label != nil", "false"),

	without("awaiting the journal: a call that only read a ledger's record", notJournalled,
		"ledger/info.go", "err == nil || errors.Is(err, ErrNotFound)", "false"),
	without("awaiting the journal: a writer that read its record back", notJournalled,
		"ledger/driver.go", "readJournalled(", "readRecord("),
}
