package settings

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChangedFiresOnceForTheNextChange(t *testing.T) {
	isClosed := func(signal <-chan struct{}) bool {
		select {
		case <-signal:
			return true
		default:
			return false
		}
	}
	live := NewLive(Defaults)
	changed := live.Changed()
	require.False(t, isClosed(changed))
	require.NoError(t, live.apply("repair", "off"))
	require.True(t, isClosed(changed))
	require.False(t, isClosed(live.Changed()))
}
