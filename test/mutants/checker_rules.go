package main

// These have no test of their own: the random checkers must find the harm that their removal does.
const (
	ledgerSim  = "test/sim TestLedger -ledger-seeds=60000"
	segmentSim = "test/sim TestSegment -tier-seeds=3000"
	logSim     = "test/sim TestLog -tier-seeds=3000"
	powerLoss  = "internal/engine TestPowerLossAtEverySync"
)

var checkerRules = []mutant{
	without("checker: a recovery read fences", ledgerSim,
		"internal/protocol/wire.go", "Fence: true", "Fence: false"),
	without("checker: a fence covers every write set", ledgerSim,
		quorum, "q.everyWriteSetHas(q.veto(), slots)", "q.everyWriteSetHas(max(1, q.veto()-1), slots)"),
	without("checker: unknown is not absent", ledgerSim,
		quorum, "(writeSet & absent).Len()", "(writeSet & (absent | silent)).Len()"),
	without("checker: a damaged copy is not absent", ledgerSim,
		recoveryRead, "cmp.Or(err, damage); err == nil", "cmp.Or(err, damage); (err == nil || err == damage)"),
	without("checker: the end takes Qw-Qa+1 denials", ledgerSim,
		quorum, "(writeSet & absent).Len() >= q.veto()", "(writeSet & absent).Len() >= 1"),
	without("checker: an add is answered after its sync", ledgerSim,
		state, "op.Kind != AdvanceLAC && op.Kind != Fence ||", "op.Kind == Delete ||"),
	without("checker: a fence is answered after its sync", ledgerSim,
		state, " || op.State.Fenced != durable.Fenced", ""),
	without("checker: a replaced bookie's answers are cleared", ledgerSim,
		replicator, "r.pending[i].acked &^= fencing.Slot(position)", "_ = i"),
	without("checker: a replaced bookie's late replies are ignored", ledgerSim,
		replicator, "add.Generation != r.slots[add.Slot].generation", "false"),
	without("checker: nothing is confirmed during an ensemble change", ledgerSim,
		replicator, "r.urgentPick || r.proposal != nil", "r.urgentPick"),
	without("checker: a new incarnation refuses old adds", ledgerSim,
		gate, "!g.IsCurrent(add.Incarnation)", "false"),
	without("checker: a new incarnation denies no old entry", ledgerSim,
		gate, "\tif g.holdsAllOf(request.Incarnation) {", "\tif true {"),
	without("checker: a deletion leaves a tombstone", ledgerSim,
		state, "State{Fenced: true, Deleted: true, LAC: -1", "State{LAC: -1"),
	without("checker: recovery starts no earlier than its fragment", ledgerSim,
		recoveryRead, "max(r.lac+1, r.snapshot.FirstEntry)", "r.lac + 1", "max(r.start-1, r.snapshot.FirstEntry)", "max(r.start-1, 0)"),
	without("checker: recovery writes back to an ack quorum", ledgerSim,
		recoveryRead, "r.replicator.recovery = true", "r.replicator.recovery, r.replicator.quorum.Ack = true, 1"),
	without("checker: a writer gives up unless its ledger is open", ledgerSim,
		writer, "case record.State != Open:", "case record.State == Closed:"),
	without("checker: a replacement gets the pending entries", ledgerSim,
		replicator, "failure = r.confirmed+1, nil", "failure = r.next(), nil"),

	without("checker: a takeover fences the tail", segmentSim,
		"storageledger/open.go", "_, err = s.settleTail(ctx, h)", ""),
	without("checker: an old owner links no ledger", segmentSim,
		"storageledger/rollover.go", "latest.epoch() != judged.epoch(), ", ""),
	without("checker: an epoch has one owner", segmentSim,
		"storageledger/open.go", "options.Epoch == 0 && bytes.Equal(token, h.ClaimToken)", "epoch == h.epoch() || bytes.Equal(token, h.ClaimToken)"),
	without("checker: a write is atomic", segmentSim,
		"storageledger/settle.go", "= header.CompleteLength,", "= header.CompleteLength + 4*int64(1-min(1, len(header.WriterId))),"),
	without("checker: a write that is sent again is stored once", segmentSim,
		"storageledger/settle.go", "end.writers.Add(header.WriterId, header.Receipt)", ""),
	without("checker: a head is never read stale", segmentSim,
		"internal/catalog/catalog.go", staleHead...),
	without("checker: a linked ledger is never collected", segmentSim,
		"internal/intents/collector.go", "c.condemnOrphan(ctx, id); err != nil", "c.condemnOrphan(ctx, id); false"),
	without("checker: opening a log fences its tail", logSim,
		"tier1/open.go", "if h.Record.Tail != nil {", "if false {"),
	without("checker: an abandoned stream adds no record", logSim,
		"tier1/tail.go", "h.Record.Appenders == a.number", "true"),

	without("checker: a commit is synced", powerLoss,
		commit, "batch.Commit(pebble.Sync)", "batch.Commit(pebble.NoSync)"),
	without("checker: an ingested table is synced", powerLoss,
		"internal/engine/ingest.go", "t.file.Sync(), ", ""),
	without("checker: a store is held to its manifest mark", "metadata/embedded TestManifestThatIsCutShortIsRefused",
		"internal/pebbledir/manifest.go", "err = g.verify(path)", ""),
	without("checker: a store is held to its commit mark", "internal/engine TestDamagedFiles",
		"internal/engine/engine.go", " || mark.Commit > e.progress.commit", ""),
}
