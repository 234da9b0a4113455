package reload

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnlyAFailedLoadKeepsTheOldValue(t *testing.T) {
	next, failure := new(1), error(nil)
	v, err := New(func() (*int, error) { return next, failure })
	require.NoError(t, err)
	later := func() int {
		v.loaded = time.Now().Add(-reloadInterval)
		return *v.Get()
	}
	next, failure = nil, errors.New("half written")
	require.Equal(t, 1, later())
	next = new(2)
	require.Equal(t, 2, later(), "the usable part of a file counts")
	_, err = New(v.load)
	require.ErrorIs(t, err, failure)
}
