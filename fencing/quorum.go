// Package fencing decides who may write: when a fence has stopped a ledger's
// writer, where recovery may end a ledger, and which epoch owns a segment.
// It does no I/O.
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

// ErrInvalidQuorum means that a Quorum breaks its ordering rule.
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

// Slots is a set of positions in an ensemble.
type Slots uint64

// Slot is the set of one position.
func Slot(position int) Slots { return 1 << position }

// Has reports whether position is in the set.
func (s Slots) Has(position int) bool { return s&Slot(position) != 0 }

// Len is the size of the set.
func (s Slots) Len() int { return bits.OnesCount64(uint64(s)) }

// All is every slot of the ensemble.
func (q Quorum) All() Slots { return Slot(q.Ensemble) - 1 }

// WriteSet is the slots that store an entry: (entry+i) mod Ensemble for i < Write.
func (q Quorum) WriteSet(entry int64) Slots {
	unwrapped := (Slot(q.Write) - 1) << (entry % int64(q.Ensemble))
	return (unwrapped | unwrapped>>q.Ensemble) & q.All()
}

// NextEntry is the first entry from one on that a slot stores.
func (q Quorum) NextEntry(position int, from int64) int64 {
	for from < math.MaxInt64 && !q.WriteSet(from).Has(position) {
		from++
	}
	return from
}

// veto is how many members of a write set leave the rest short of Ack.
func (q Quorum) veto() int { return q.Write - q.Ack + 1 }

func (q Quorum) everyWriteSetHas(n int, slots Slots) bool {
	for entry := range int64(q.Ensemble) {
		if (q.WriteSet(entry) & slots).Len() < n {
			return false
		}
	}
	return true
}

// Writable reports whether the live slots can acknowledge every entry.
func (q Quorum) Writable(live Slots) bool { return q.everyWriteSetHas(q.Ack, live) }

// Covered reports whether no entry can be acknowledged without one of slots.
// Once they are fenced, the writer is.
func (q Quorum) Covered(slots Slots) bool { return q.everyWriteSetHas(q.veto(), slots) }

// Verdict is what recovery knows about an entry.
type Verdict int

// The verdicts.
const (
	// Undecided needs more answers.
	Undecided Verdict = iota
	// Present entries belong to the ledger.
	Present
	// Absent entries were never acknowledged, and never will be.
	Absent
	// Unknown means that all have answered without settling it. Try again later.
	Unknown
)

// Judge weighs the answers about an entry. Absent holds the slots that were
// fenced and then explicitly denied having it; silent those that timed out,
// failed, lost their state or returned a damaged copy.
func (q Quorum) Judge(entry int64, validCopy bool, absent, silent Slots) Verdict {
	writeSet := q.WriteSet(entry)
	switch {
	case validCopy:
		return Present
	case (writeSet & absent).Len() >= q.veto():
		return Absent
	case writeSet&^(absent|silent) == 0:
		return Unknown
	}
	return Undecided
}
