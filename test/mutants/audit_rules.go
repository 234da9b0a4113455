package main

const (
	damageExamine = "internal/damage/examine.go"
	damageFollow  = "internal/damage/follow.go"
	damageLedgers = "internal/damage/ledgers.go"
	damageRemove  = "internal/damage/remove.go"
)

var auditRules = []mutant{
	without("audit: a flaw counts only if the head is unchanged", "internal/damage TestAChangeThatOvertakesTheAuditIsNoDamage",
		damageExamine, "err == nil && h.version == version {", "version >= 0 {"),
	without("audit: a missing head counts only if its name stays", "internal/damage TestADeletionAfterTheNameWasReadIsNoDamage",
		"internal/nameindex/damage.go", "return indexed == id, err", "return indexed == id || true, err"),
	without("audit: a busy head hides no damage", "internal/damage TestABusyHeadHidesNoDamage",
		damageExamine, "		earlier = found\n", ""),
	without("audit: a bookie that has just joined is not lost", "internal/damage TestABookieThatJoinsDuringTheAuditIsNotTakenForLost",
		"internal/repair/pass.go", "j.view = view\n", "_ = view\n"),
	without("audit: an unrecoverable ledger is not taken for sound", "internal/damage TestATailIsDamagedWhileItsBookieIsDown",
		"internal/repair/pass.go", "if !health.Unrecoverable {", "if true {"),
	without("audit: a ledger must hold all of its link", "internal/damage TestEachFlawOfALedgerIsListedWithItsRange",
		damageLedgers, " && needed.within(held) == needed", ""),
	without("audit: what is truncated of a ledger is no damage", "internal/damage TestOnlyTheFragmentsOfLostBookiesAreDamage",
		damageFollow, "position-link.GetExtent().GetStart()", "position"),
	without("audit: what is truncated of a tail is no damage", "internal/damage TestALogsDamageIsCountedInAddresses",
		damageFollow, "span{h.first, noEnd}", "span{0, noEnd}"),
	without("audit: the walk goes on past a damaged index page", "internal/damage TestADamagedIndexPageCutsOffOnlyItsOwnNames",
		"internal/nameindex/damage.go", "case len(pages) == 0:", "case true:"),
	without("audit: a record that can be decoded is not removed", "internal/damage TestOnlyAnUndecodableRecordIsRemoved",
		damageRemove, "case ok:\n", "case ok || readErr == nil:\n"),
	without("audit: a record of a newer format is not removed", "internal/damage TestOnlyAnUndecodableRecordIsRemoved",
		damageRemove, "case ok && undecodable.newer:", "case ok && undecodable.newer && false:"),
	without("audit: nothing is removed without confirmation", "internal/damage TestOnlyAnUndecodableRecordIsRemoved",
		"internal/admin/damage.go", "if request.Confirmed {", "if true {"),
	without("audit: a head's writer is fenced before the head goes", "internal/damage TestAHeadGoesWithItsNameAndMarkersAndItsWriterIsFenced",
		damageRemove, "return nil, r.Fencer.FenceMadeFor(ctx, t.noun, name)", "return nil, nil"),
	without("audit: a ledger's writer is fenced before its record goes", "internal/damage TestALedgersWriterIsFencedBeforeItsRecordGoes",
		damageRemove, "return r.giveUpLedger(ctx, id)", "return nil, nil"),
	without("audit: a ledger without a record is fenced on every bookie", "internal/damage TestALedgersWriterIsFencedBeforeItsRecordGoes",
		"internal/repair/fence.go", "if !b.IsUp() && !b.IsLeaving() {", "if false {"),
	without("audit: a removal leaves a backup its image", "internal/damage TestARemovalLeavesABackupItsImage",
		damageRemove, "err = committer.Commit(ctx, plan.ops...)", "_, err = committer.Store.Commit(ctx, plan.ops...)"),
}
