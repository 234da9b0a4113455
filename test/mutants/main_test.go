package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daybook-storage/daybook/test/harness"
)

func TestEveryEditStillApplies(t *testing.T) {
	for _, m := range all() {
		_, err := m.apply(harness.Root())
		assert.NoError(t, err, m.rule)
	}
}
