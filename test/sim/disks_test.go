package sim

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	recordsv1 "github.com/daybook-storage/daybook/api/proto/daybook/records/v1"
	"github.com/daybook-storage/daybook/internal/cluster"
	"github.com/daybook-storage/daybook/internal/engine/admission"
	"github.com/daybook-storage/daybook/internal/protocol"
)

// directory is a bookie's disk while no bookie runs on it. The zero value is an empty disk.
type directory struct {
	durable disk
	admission.Disk
}

func (b *bookie) copyDirectory() directory {
	identity := &recordsv1.DirectoryIdentity{Incarnation: b.gate.Incarnation, FormerIncarnations: b.gate.Former, ReplacedIncarnation: b.replaced}
	return directory{maps.Clone(b.durable), admission.Disk{Identity: identity, Commit: b.commits}}
}

// startOn starts a crashed bookie on a directory. The real rules decide its incarnation. Unlike in
// production, the commit mark in the bookie's record is always up to date.
func (b *bookie) startOn(d directory) {
	record := proto.CloneOf(b.record)
	record.CommitMark = b.commits
	start := d.Start(record, record.Incarnation+1)
	cluster.RetireIncarnation(record, start.Incarnation)
	b.record, b.gate, b.replaced, b.commits = record, start.Gate, start.Replaced, d.Commit+1
	b.durable = disk{}
	maps.Copy(b.durable, d.durable)
	b.visible = maps.Clone(b.durable)
}

// returningDisks is a scenario in which bookies run on empty directories for a while, as when a disk is not
// mounted. Then each gets its disk back, or an older copy of it.
func returningDisks(w *world) {
	owner, length := w.newWriter(), w.milliseconds(5, 20, 100)
	var temporary []protocol.Member
	// The disks go and return either at different times, or all at once, as when hosts restart together.
	gone, back, apart := w.upTo(length), w.upTo(length), oneOf(w.random, 0, length)
	for _, b := range w.bookies {
		if w.chance(0.8) {
			b.mountLate(gone+w.upTo(apart), back+w.upTo(apart), &temporary)
		}
	}
	if w.chance(0.3) {
		// A deletion begins with such a fence, and a bookie on an empty directory counts towards it.
		deleter := w.spawn("deleter")
		deleter.later(gone+w.upTo(back), func() { deleter.recover(owner.ledger.ID, true, func(*recordsv1.Ledger, error) {}) })
	}
	w.contest(owner, length, 0)
	// Entries that a bookie acknowledged on its temporary directory are lost with it, so that counts as a
	// wipe.
	for _, member := range temporary {
		if slices.Contains(protocol.Ensemble(protocol.LastFragment(owner.history.record)), member) {
			w.wipes++
		}
	}
	if w.wipes == 0 && len(temporary) >= w.quorum.Ensemble && owner.history.record.State != protocol.Closed {
		w.reach("an unclosed ledger whose disks have all returned")
	}
	w.requireProgress(owner)
}

// mountLate restarts the bookie on an empty directory after goneAfter, and on its own disk backAfter later.
// It adds the member that the bookie is in between to temporary.
func (b *bookie) mountLate(goneAfter, backAfter time.Duration, temporary *[]protocol.Member) {
	w := b.world
	var older directory
	w.after(w.upTo(goneAfter), func() { older = b.copyDirectory() })
	w.after(goneAfter, func() {
		b.crash(false)
		own := b.copyDirectory()
		b.startOn(directory{})
		b.down, *temporary = false, append(*temporary, b.member())
		w.log("%s starts on an empty directory", b.id)
		if w.chance(0.3) && older.Commit < own.Commit {
			w.reach("a disk that returns rolled back")
			own, w.wipes = older, w.wipes+1
		}
		w.after(backAfter, func() {
			b.crash(false)
			b.startOn(own)
			b.down = false
			w.log("%s has a disk back, and answers for %v", b.id, b.gate.Former)
		})
	})
}

// salvaging is a scenario in which some bookies are lost for good, and an operator closes the ledger with the
// entries that the others have.
func salvaging(w *world) {
	owner, length := w.newWriter(), w.milliseconds(5, 20, 100)
	w.storm(length, 1, func(*process) {})
	for range 1 + w.random.IntN(24) {
		owner.later(w.upTo(length), func() { owner.appendRandom(func(int64, error) {}) })
	}
	w.run()
	owner.dead = true
	h := owner.history
	var gone []string
	for _, b := range w.bookies {
		if w.chance(0.4) {
			b.crash(true)
			gone = append(gone, b.id)
		}
	}
	surviving := protocol.LastFragment(h.record).FirstEntry - 1
	for slices.ContainsFunc(w.replicas(h.record, surviving+1), func(member protocol.Member) bool {
		_, held := w.bookie(member).durable.entries(h.ref())[surviving+1]
		return held
	}) {
		surviving++
	}
	if surviving < h.promised {
		w.reach("a salvage that loses an acknowledged entry")
	}
	h.promised = surviving
	outcome := errTimeout
	w.spawn("operator").salvage(h.id, gone, func(_ *recordsv1.Ledger, err error) { outcome = err })
	w.run()
	if left := len(w.bookies) - len(gone); left >= w.quorum.Ensemble || left >= w.quorum.Ack && w.quorum.Ensemble == w.quorum.Write {
		w.require(outcome == nil, "the ledger cannot be salvaged: %v", outcome)
	}
}
