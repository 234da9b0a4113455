package ledger

import (
	"testing"

	"github.com/daybook-storage/daybook/internal/protocol"
	"github.com/daybook-storage/daybook/test/harness"
)

type idleMachine struct{ protocol.Machine }

func (idleMachine) Drain() protocol.Actions { return protocol.Actions{} }
func (idleMachine) NeedsTick() bool         { return false }

// An answer that arrives during AppendAsync's Drain gives an entry its outcome. Its callback may need the caller's locks.
func TestCallerLeavesAnEventThatArrivesDuringItsDrain(t *testing.T) {
	returned, calledBack := make(chan struct{}), make(chan struct{})
	d := &driver{machine: idleMachine{}}
	drains := 0
	d.drained = func(protocol.Actions) func() {
		if drains++; drains == 1 {
			return func() { d.do(func() {}) }
		}
		return func() {
			<-returned
			close(calledBack)
		}
	}
	go func() {
		d.doAndDrain(func() {})
		close(returned)
	}()
	harness.Receive(t, "the second Drain, after the caller has returned", calledBack)
}
