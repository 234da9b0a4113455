// Package fencing decides who may write: when a fence has stopped a ledger's writer, where recovery may end a
// ledger (quorum.go), and which epoch owns a segment (epoch.go). It does no I/O and depends on nothing else in
// Daybook.
//
// Programs use Quorum to say how ledgers, logs and segments are replicated, and see Epoch in a segment's
// handle. The rest is the arithmetic on which the ledger protocol and repair rest.
package fencing

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
)

// MaxEnsemble is the largest ensemble.
const MaxEnsemble = 32

// ErrInvalidQuorum means that a quorum cannot be parsed, or fails Validate.
var ErrInvalidQuorum = errors.New("invalid quorum")

// Quorum says how a ledger is replicated: it is striped over Ensemble bookies,
// each entry goes to Write of them, and Ack must sync it.
type Quorum struct {
	Ensemble, Write, Ack int
}

// ParseQuorum reads the form that String writes, such as "3/3/2".
func ParseQuorum(text string) (Quorum, error) {
	var sizes [3]int
	parts := strings.Split(text, "/")
	valid := len(parts) == len(sizes)
	for i := 0; valid && i < len(sizes); i++ {
		var err error
		sizes[i], err = strconv.Atoi(strings.TrimSpace(parts[i]))
		valid = err == nil
	}
	if !valid {
		return Quorum{}, fmt.Errorf("%w %q: write it as ensemble/write/ack, such as 3/3/2", ErrInvalidQuorum, text)
	}
	q := Quorum{sizes[0], sizes[1], sizes[2]}
	return q, q.Validate()
}

func (q Quorum) String() string { return fmt.Sprintf("%d/%d/%d", q.Ensemble, q.Write, q.Ack) }

// Validate checks that MaxEnsemble ≥ Ensemble ≥ Write ≥ Ack ≥ 1.
func (q Quorum) Validate() error {
	if q.Ensemble > MaxEnsemble || q.Ensemble < q.Write || q.Write < q.Ack || q.Ack < 1 {
		return fmt.Errorf("%w %v: need %d >= ensemble >= write >= ack >= 1", ErrInvalidQuorum, q, MaxEnsemble)
	}
	return nil
}

// Slots is a set of slots, which are the positions in an ensemble. Bit i stands for position i.
type Slots uint64

// Slot returns the set that holds only position.
func Slot(position int) Slots { return 1 << position }

// Has reports whether position is in the set.
func (s Slots) Has(position int) bool { return s&Slot(position) != 0 }

// Len returns the size of the set.
func (s Slots) Len() int { return bits.OnesCount64(uint64(s)) }

// All returns every slot of the ensemble.
func (q Quorum) All() Slots { return Slot(q.Ensemble) - 1 }

// WriteSet returns the slots that store an entry: (entry+i) mod Ensemble for i < Write.
func (q Quorum) WriteSet(entry int64) Slots {
	unwrapped := (Slot(q.Write) - 1) << (entry % int64(q.Ensemble))
	return (unwrapped | unwrapped>>q.Ensemble) & q.All()
}

// NextEntry returns the first entry, at or after from, whose write set includes position.
func (q Quorum) NextEntry(position int, from int64) int64 {
	for from < math.MaxInt64 && !q.WriteSet(from).Has(position) {
		from++
	}
	return from
}

// coverage returns Write-Ack+1, BookKeeper's quorum coverage: if that many members of a write set refuse or lack
// an entry, the others are too few to acknowledge it.
func (q Quorum) coverage() int { return q.Write - q.Ack + 1 }

func (q Quorum) everyWriteSetHas(n int, slots Slots) bool {
	for entry := range int64(q.Ensemble) {
		if (q.WriteSet(entry) & slots).Len() < n {
			return false
		}
	}
	return true
}

// Writable reports whether every write set has an ack quorum among the live slots.
func (q Quorum) Writable(live Slots) bool { return q.everyWriteSetHas(q.Ack, live) }

// Covered reports whether every possible ack quorum includes at least one of slots. If so, fencing those slots
// stops the writer, which can get no further entry acknowledged.
func (q Quorum) Covered(slots Slots) bool { return q.everyWriteSetHas(q.coverage(), slots) }

// Verdict is what recovery knows about an entry.
type Verdict int

// The verdicts.
const (
	// Undecided means that more members of the entry's write set must answer.
	Undecided Verdict = iota
	// Present means that a valid copy exists, so the entry belongs to the ledger.
	Present
	// Absent means that the entry was never acknowledged and never will be, so the ledger ends before it.
	Absent
	// Unknown means that the whole write set has answered or failed, with no copy and too few denials. Recovery
	// must fail, and can be tried again later.
	Unknown
)

// Decide returns what the bookies' answers show about an entry. validCopy says whether any bookie returned the
// entry intact. absent has the slots that were fenced and then explicitly denied having it. silent has the slots
// that timed out, failed, lost their state or returned a damaged copy; these never count as denials.
func (q Quorum) Decide(entry int64, validCopy bool, absent, silent Slots) Verdict {
	writeSet := q.WriteSet(entry)
	switch {
	case validCopy:
		return Present
	case (writeSet & absent).Len() >= q.coverage():
		return Absent
	case writeSet&^(absent|silent) == 0:
		return Unknown
	}
	return Undecided
}
