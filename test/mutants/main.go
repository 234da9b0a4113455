// Command mutants shows that the tests guard the protocol. It removes one rule
// at a time, through a build overlay, and expects that rule's test to fail.
// An argument narrows it to the rules whose name or file matches that regular expression.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// testTimeout ends a test that waits for what the missing rule would have done. Such
// a timeout counts as catching the removal. A checker gets longer, and must not time out.
const testTimeout = "20s"

// violation matches the line in which a failing simulation gives its seed and what went wrong.
var violation = regexp.MustCompile(` +Seed \d+: .*\n`)

// mutant is a rule, the test that guards it, and the edits that remove it.
type mutant struct {
	rule string
	// test is a package directory, a test's name and its flags, separated by spaces.
	test  string
	file  string
	edits []string
}

// without returns the mutant that removes rule from file. edits are pairs: a text that
// occurs exactly once in file, and its replacement.
func without(rule, test, file string, edits ...string) mutant {
	return mutant{rule: rule, test: test, file: file, edits: edits}
}

func all() []mutant {
	return slices.Concat(ledgerRules, bookieRules, connectionRules, journalRules, chainRules, cacheRules, tableRules, repairRules, kafkaRules)
}

// isForChecker reports whether the rule has no test of its own. The simulation or the
// disk faults must then find the harm that its removal does.
func (m mutant) isForChecker() bool { return strings.HasPrefix(m.rule, "checker:") }

func (m mutant) apply(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, m.file))
	for edit := range slices.Chunk(m.edits, 2) {
		if n := bytes.Count(source, []byte(edit[0])); err == nil && n != 1 {
			err = fmt.Errorf("%s has %q %d times", m.file, edit[0], n)
		}
		source = bytes.Replace(source, []byte(edit[0]), []byte(edit[1]), 1)
	}
	return source, err
}

func (m mutant) runTest(flags ...string) (output string, err error) {
	test, timeout := strings.Fields(m.test), testTimeout
	if m.isForChecker() {
		timeout = "3m"
	}
	args := slices.Concat([]string{"test", "-vet=off", "-v", "-timeout", timeout, "-run", "^" + test[1] + "$"}, flags, []string{"./" + test[0]}, test[2:])
	printed, err := exec.CommandContext(context.Background(), "go", args...).CombinedOutput()
	if !bytes.Contains(printed, []byte("=== RUN")) {
		return "", fmt.Errorf("the test did not run:\n%s", printed)
	}
	return string(printed), err
}

// check returns nil if the rule's test passes with the rule and fails without it. passed
// has the tests that are already known to pass on the unchanged code.
func (m mutant) check(scratch string, passed map[string]bool) error {
	if !passed[m.test] {
		if output, err := m.runTest(); err != nil {
			return fmt.Errorf("with the rule in place: %w\n%s", err, output)
		}
		passed[m.test] = true
	}
	source, err := m.apply(".")
	if err != nil {
		return err
	}
	mutated, overlay := filepath.Join(scratch, "mutant.go"), filepath.Join(scratch, "overlay.json")
	replacement, err := json.Marshal(map[string]any{"Replace": map[string]string{m.file: mutated}})
	if err = errors.Join(err, os.WriteFile(mutated, source, 0o600), os.WriteFile(overlay, replacement, 0o600)); err != nil {
		return err
	}
	switch output, err := m.runTest("-overlay", overlay, "-count=1"); {
	case output == "":
		return err
	case err == nil:
		return errors.New("the test passes without the rule")
	case m.isForChecker() && strings.Contains(output, "test timed out"):
		return errors.New("the checker timed out")
	default:
		fmt.Print(violation.FindString(output))
	}
	return nil
}

func run(pattern string) error {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	mutants, caught := slices.DeleteFunc(all(), func(m mutant) bool { return !wanted.MatchString(m.rule) && !wanted.MatchString(m.file) }), 0
	passed := map[string]bool{}
	for _, m := range mutants {
		if err := m.check(scratch, passed); err != nil {
			fmt.Printf("MISSED  %s (%s): %v\n", m.rule, m.test, err)
			continue
		}
		caught++
		fmt.Printf("caught  %s (%s)\n", m.rule, m.test)
	}
	if fmt.Printf("%d of %d removals were caught\n", caught, len(mutants)); caught < max(1, len(mutants)) {
		return errors.New("failed")
	}
	return nil
}

func main() {
	log.SetFlags(0)
	if err := run(strings.Join(os.Args[1:], "|")); err != nil {
		log.Fatal(err)
	}
}
