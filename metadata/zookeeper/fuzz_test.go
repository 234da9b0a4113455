package zookeeper

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/daybook-storage/daybook/metadata"
)

func FuzzURL(f *testing.F) {
	f.Add("zk://a:1, [::1]:2,b/day/book/")
	f.Add("zk://:/")
	f.Fuzz(func(t *testing.T, url string) {
		servers, root, err := parseURL(url)
		if err != nil {
			require.ErrorIs(t, err, metadata.ErrInvalid)
			return
		}
		serversAgain, rootAgain, err := parseURL("zk://" + strings.Join(servers, ",") + root)
		require.NoError(t, err)
		require.Equal(t, []any{servers, root}, []any{serversAgain, rootAgain})
	})
}
